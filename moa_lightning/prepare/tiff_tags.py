"""The pixel size and channel names that microscopes leave in a TIFF.

The standard resolution tags are passed over: they often hold 72 dots an inch, or the camera's own pitch.
"""

from dataclasses import dataclass
from xml.etree import ElementTree

import tifffile

HARMONY_TAG = 65500
MICROMETRES = {"um": 1.0, "µm": 1.0, "μm": 1.0, "\\u00b5m": 1.0, "nm": 1e-3, "mm": 1e3}
MICROMETRES |= {"micron": 1.0, "microns": 1.0, "micrometer": 1.0, "nanometer": 1e-3, "millimeter": 1e3}


@dataclass(frozen=True)
class Optics:
    pixel_size: float | None = None  # µm
    stains: tuple[str, ...] = ()  # the name of each channel in the file


def in_micrometres(length: object, unit: object) -> float | None:
    factor = MICROMETRES.get(str(unit).lower())
    return float(str(length)) * factor if factor and length else None


def tiff_optics(tiff: tifffile.TiffFile) -> Optics:
    try:
        if HARMONY_TAG in tiff.pages.first.tags:
            return _harmony(ElementTree.fromstring(tiff.pages.first.tags[HARMONY_TAG].value))
        if tiff.is_metaseries:
            return _metaxpress((tiff.metaseries_metadata or {})["PlaneInfo"])
        if tiff.is_ome:
            return _ome(ElementTree.fromstring(tiff.ome_metadata or "").findall(".//{*}Pixels")[0])
        if tiff.is_imagej:
            pixels, length = tiff.pages.first.tags["XResolution"].value
            return Optics(in_micrometres(length / pixels, (tiff.imagej_metadata or {}).get("unit")))
    except (LookupError, TypeError, ValueError, ZeroDivisionError, ElementTree.ParseError):
        pass  # another version of the vendor's software: the pixels are no less good
    return Optics()


def _harmony(root: ElementTree.Element) -> Optics:
    """The tag describes the whole instrument and experiment, and then says which record this image is."""

    def text(parent: ElementTree.Element, path: str) -> str:
        return parent.findall("/".join(f"{{*}}{step}" for step in path.split("/")))[0].text or ""

    def own(parent: ElementTree.Element, name: str) -> ElementTree.Element:
        return parent.findall(f".//{{*}}{name}")[int(text(root, f"Image/{name}ID")) - 1]

    exposure = own(root.findall("{*}DeviceExperiment")[0], "Exposure")
    channel = own(own(exposure, "Record"), "Channel")
    instrument = root.findall("{*}InstrumentDescription")[0]
    objectives = {text(lens, "ID"): lens for lens in instrument.findall(".//{*}Objective[{*}ID]")}
    magnification = float(text(objectives[text(exposure, "Objective")], "Magnification"))
    magnification *= float(text(instrument, "Magnification"))
    pitch = float(text(instrument.findall(".//*[{*}PixelSizeX]")[0], "PixelSizeX")) * 1e6
    binning = int(text(channel, "CameraSetting/BinningX"))
    return Optics(pitch * binning / magnification, (text(channel, "Name"),))


def _metaxpress(plane: dict[str, object]) -> Optics:
    size = in_micrometres(plane["spatial-calibration-x"], plane["spatial-calibration-units"])
    stain = plane.get("_IllumSetting_")
    return Optics(size if plane["spatial-calibration-state"] else None, (str(stain),) if stain else ())


def _ome(pixels: ElementTree.Element) -> Optics:
    names = [channel.get("Name", "") for channel in pixels.findall("{*}Channel")]
    size = in_micrometres(pixels.get("PhysicalSizeX"), pixels.get("PhysicalSizeXUnit", "µm"))
    return Optics(size, tuple(names) if all(names) else ())
