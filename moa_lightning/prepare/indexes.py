"""What a microscope's index file adds to the file names: the plate's name, channel names, pixel size."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from moa_lightning.errors import UserError

HARMONY_NAMES = ("index.idx.xml", "index.xml")


@dataclass(frozen=True)
class Index:
    plate: str | None = None
    acquisition: str | None = None
    pixel_size: float | None = None  # µm
    stains: dict[int, str] = field(default_factory=dict)  # by channel number, from 1


def is_index(name: str) -> bool:
    return name.lower() in HARMONY_NAMES or name.lower().endswith((".xdce", ".mrf"))


def indexed_files(path: Path) -> list[str]:
    """The file names in a Harmony index. Parsing all its 30 MB as XML would take a second for each plate."""
    if path.name.lower() not in HARMONY_NAMES:
        return []
    return [
        name.decode() for name in re.findall(rb"<URL>(?:[^<]*[/\\])?(r\d+c[\w.-]+)</URL>", path.read_bytes())
    ]


def read_index(path: Path, channels: set[int]) -> Index:
    """`channels` are those that the file names mention. Reading stops when all of them are described."""
    try:
        if path.suffix.lower() == ".xdce":
            return _in_cell(path)
        return _yokogawa(path) if path.suffix.lower() == ".mrf" else _harmony(path, channels)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise UserError(
            f"{path} cannot be read ({error}). Export it again, or move it away to go by the file names "
            "alone."
        ) from error


def _elements(path: Path) -> Iterator[tuple[str, ElementTree.Element]]:
    with path.open("rb") as stream:
        for _, element in ElementTree.iterparse(stream):
            yield element.tag.rpartition("}")[2], element


def _harmony(path: Path, channels: set[int]) -> Index:
    """Version 5 describes the channel with every image; later ones once, in an Entry."""
    plate, acquisition, pixel_size, stains = None, None, None, {}
    for tag, element in _elements(path):
        if tag == "Plate":
            plate = element.findtext("{*}PlateID") or element.findtext("{*}Name")
            acquisition = element.findtext("{*}MeasurementID")
        elif tag in ("Image", "Entry") and (stain := element.findtext("{*}ChannelName")):
            stains[int(element.get("ChannelID") or element.findtext("{*}ChannelID", ""))] = stain.strip()
            pixel_size = pixel_size or float(element.findtext("{*}ImageResolutionX", "0")) * 1e6
            if channels <= set(stains):
                break
    return Index(plate, acquisition, pixel_size or None, stains)


def _in_cell(path: Path) -> Index:
    root = ElementTree.parse(path).getroot()
    stains = {
        int(wave.attrib["index"]) + 1: " - ".join(
            wave.findall(side)[0].attrib["name"] for side in ("ExcitationFilter", "EmissionFilter")
        )
        for wave in root.iterfind(".//Wavelengths/Wavelength")
    }
    pixel_size = float(root.findall(".//ObjectiveCalibration")[0].attrib["pixel_width"])
    # The calibration is of the camera's own pixels.
    binning = [int(found.attrib["value"].split()[0]) for found in root.iterfind(".//Camera/Binning")]
    return Index(root.get("PlateID") or None, None, pixel_size * max(binning, default=1), stains)


def _yokogawa(path: Path) -> Index:
    sizes = [
        float(value)
        for _, element in _elements(path)
        for name, value in element.items()
        if name.endswith("HorizontalPixelDimension")
    ]
    return Index(pixel_size=sizes[0])
