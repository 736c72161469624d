"""What a column of a feature table is, as far as its name says."""

import re
from collections.abc import Collection, Mapping
from enum import Enum
from functools import lru_cache

from moa_lightning.screen.columns import COLUMN, DOSE_UNIT, KNOWN, PREFIX, ROW, known_names, simple


class Role(Enum):
    METADATA = "metadata"  # kept as text
    PLACE = "object numbers and positions"  # kept as numbers while rows are cells
    IGNORED = "left out"
    OPEN = "features"  # if it holds numbers; metadata if it holds text


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


OBJECT = ["objectnumber", "objectno", "objectid", "cellid", "cellnumber", "cellindex", "objectlabel"]
OBJECT += [f"{kind}numberobjectnumber" for kind in ("cells", "nuclei", "cytoplasm", "")]
OBJECT += [f"objectnumber{kind}" for kind in ("cells", "nuclei", "cytoplasm")]
IMAGE_NUMBER = ["imagenumber", "imageid"]
TIME = ["timepoint", "t", "time", "timeindex"]

# These four match a name as `simple` leaves it.
_PLACE = _any(*OBJECT, "[xy]", "(?:nuclei|cells)?locationcenter[xy]")
FLAG = _any(r"(?:image)?(?:is)?(?:badimage|outoffocus|blurry|blurred|saturated|qcflag\w*|qcfail(?:ed)?)")
_COUNTS = [
    "ncells",
    "(?:image)?countcells?",
    r"\w*(?:cells|nuclei)selectednumberofobjects",
    r"(?:cells?|nuclei)\w*numberofobjects",
    r"(?:numberof|num|total|n)(?:cells|nuclei)(?:selected)?",
    "(?:cell|nuclei|nucleus|object)s?count",
    "(?:image)?countnuclei",
    r"(?!\w*spots)\w*numberofobjects",
]
_IDENTIFIER = _any(
    *(spelling for spellings in KNOWN.values() for spelling in spellings),
    *ROW,
    *COLUMN,
    *DOSE_UNIT,
    *IMAGE_NUMBER,
    *TIME,
    r"(?:plate|well|site|field|row|column|batch|screen|measurement|experiment|run|table|sample|compound|drug"
    r"|treatment|gene|sirna|guide|oligo|donor|patient|clone|class|group|cluster|label|condition|moa|dose|lot"
    r"|(?:bio|tech)?(?:logical|nical)?rep(?:licate|eat)?|passage|day|week|slide|scene|series|frame|plane|slice"
    r"|channel|fold|split|source|target|control|phenotype|genotype|library)s?"
    r"(?:id|no|nr|num|number|index|idx|name|code|rank|type)?",
    r"z|id|index|ncells|date|hours?|times|time(?:h|hr|hours|min)|(?:seeding|plating)density|pubchemcid|entrez\w*",
    r"numberofanaly[sz]edfields|heightμm|temperature|targettemperature|co2|targetco2|\w*timestamp|\w+date",
)

# These match the name in lower case, its words joined by _.
_NAMED_ID = _any(
    r"(?:^|_)(?:id|barcode|cid)$",
    r"^(?:[^_]+_)?(?:dose|dosage|conc|concentration|replicate|batch|passage)(?:_[^_]+)?$",
)
_BOOKKEEPING = _any(
    r"^unnamed(?:_\d+)?$|^index_level_\d",
    r"object_?(?:number|no|id)(?:_|$)|(?:^|_)parent_|(?:^|_)(?:image|table)_?number(?:_|$)",
    r"(?:^|_)location_(?:center|max|min|[xyz](?:_|$))",
    r"(?:^|_)(?:center|centre|centroid|position|pos|cg)_?[xyz](?:_|$)",
    r"(?:^|_)[xyz]_?(?:center|centre|centroid|position|pos|coord|coordinate|location)(?:_|$)",
    r"^centroid(?:_\d)?$",
    r"bounding_?box(?!_?(?:area|volume))|^bbox|(?:left|top)_border",
    r"^[xy]_?(?:min|max|μm|um|px)$|_[xy]_(?:μm|um)$",
    r"areashape_orientation|axis_angle|^orientation$|areashape_spatialmoment",  # how the cell lies
    r"(?:^|_)(?:executiontime|moduleerror|md5digest|pathname|url|imageset|imagequality)_",
)
_PIPELINE = re.compile(r"(?:Image_)?(?:Group|Channel|Frame|Series|Scaling|Height|Width|Threshold)_")
MEASUREMENT = re.compile(
    r"(?:^|_)(?:AreaShape|Intensity|Texture|Granularity|Correlation|RadialDistribution|Neighbors|Children)_"
)


def is_place(name: str) -> bool:
    return bool(_PLACE.fullmatch(simple(name)))


def count_column(names: Collection[str]) -> str | None:
    """The column that counts a row's cells."""
    likely = [name for name in names if re.search("count|num|cells$|nuclei$", name, re.IGNORECASE)]
    return next((name for count in _COUNTS for name in likely if re.fullmatch(count, simple(name))), None)


@lru_cache(maxsize=2**16)
def _by_name(name: str) -> Role:
    if is_place(name):
        return Role.PLACE
    if _IDENTIFIER.fullmatch(simple(name)) or FLAG.fullmatch(simple(name)):
        return Role.METADATA
    words = re.sub(r"[\W_]+", "_", name.casefold()).strip("_")
    if _BOOKKEEPING.search(words):
        return Role.IGNORED
    named = PREFIX.match(name) or _NAMED_ID.search(words) or re.search(r"[a-z]ID$|FileName_", name)
    return Role.METADATA if named else Role.OPEN


def roles_of(
    names: Collection[str], columns: Mapping[str, str], metadata: Collection[str]
) -> dict[str, Role]:
    """`columns` is {our name: the user's}. `metadata` are further names, such as a plate map's."""
    roles = {name: _by_name(name) for name in names}
    spellings = {simple(name) for name in names}
    measured = [name for name in names if MEASUREMENT.search(name) and roles[name] is Role.OPEN]
    of_objects = any(not name.startswith("Image_") for name in measured) and not spellings.isdisjoint(OBJECT)
    # In CellProfiler's tables, what people put in front of the measurements describes the well.
    in_front = len(measured) > len(names) / 2
    for name in names:
        in_front = in_front and not MEASUREMENT.search(name)
        if roles[name] is not Role.OPEN:
            continue
        if ("imagenumber" in spellings and _PIPELINE.match(name)) or (
            of_objects and name.startswith("Image_")
        ):
            roles[name] = Role.IGNORED
        elif in_front and not re.match(r"(?:Image_)?Count_", name):
            roles[name] = Role.METADATA
        elif name == "Cell Count" and "celltype" in spellings:
            roles[name] = Role.IGNORED  # Harmony's layout: the cells that were seeded
    given = set(map(simple, metadata))
    named = [*known_names(names, columns), *(name for name in names if simple(name) in given)]
    return roles | dict.fromkeys(named, Role.METADATA)
