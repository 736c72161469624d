"""The geometry that new plates have to match: their store's, or that of `like=`."""

from dataclasses import dataclass
from pathlib import Path

from moa_lightning.errors import UserError
from moa_lightning.files import read_json
from moa_lightning.screen.crops import Geometry
from moa_lightning.screen.store import Store, is_store


@dataclass(frozen=True)
class Template:
    geometry: Geometry
    name: str  # for messages


def find_template(like: Path | str | None, out: Path | None) -> Template | None:
    if like is not None:
        return Template(read_geometry(Path(like)), str(like))
    if out is not None and is_store(out):
        return Template(Store(out).geometry, str(out))
    return None


def read_geometry(path: Path) -> Geometry:
    """Of a store, or of the crops that a run's model was trained on."""
    if is_store(path):
        return Store(path).geometry
    places = ("model.json", "model/model.json", "folds/*/model/model.json")
    saved = [file for place in places for file in sorted(path.glob(place))]
    if not saved:
        raise UserError(f"like={path} is neither a store nor the folder of a finished moa-train run.")
    geometry = read_json(saved[0])["about"].get("geometry")
    if not geometry:
        raise UserError(f"like={path} was trained on a feature table, so it has no crops to be like.")
    return Geometry.from_json(geometry)
