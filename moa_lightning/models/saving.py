"""A model's folder: `model.json` and the weights. Loading it runs no code from the folder."""

from importlib import import_module
from pathlib import Path
from typing import Any

from moa_lightning.errors import UserError, listing, not_among
from moa_lightning.files import read_json, whole, write_json
from moa_lightning.models.interface import Model

FORMAT_VERSION = 1
# Imported on first use: a table job never pays for torch.
KINDS = {"estimator": ("estimator", "Estimator"), "network": ("network", "Network")}


def model_class(kind: str) -> Any:
    if kind not in KINDS:
        raise not_among("model.kind", kind, "a kind of model", KINDS)
    module, name = KINDS[kind]
    return getattr(import_module(f"moa_lightning.models.{module}"), name)


def save_model(model: Any, folder: Path, about: dict[str, Any]) -> None:
    """Replace `folder` by the model. `about` is plain data that comes back from `load_model`."""
    with whole(folder) as partial:
        partial.mkdir()
        saved = {"format_version": FORMAT_VERSION, "kind": model.kind, "model": model.save(partial)}
        write_json(saved | {"about": about}, partial / "model.json")


def model_folder(path: Path | str) -> Path:
    """The folder of `model.json`, given that folder or the run's."""
    path = Path(path).expanduser()
    for folder in (path, path / "model"):
        if (folder / "model.json").is_file():
            return folder
    if folds := sorted(found.parents[1] for found in path.glob("folds/*/model/model.json")):
        raise UserError(
            f"{path} has a model for each of {len(folds)} folds. Name one of them ({listing(folds, 3)}), "
            "or train one on all the data with experiment=final."
        )
    raise UserError(f"{path} holds no trained model. Give the folder of a finished moa-train run.")


def load_model(path: Path | str) -> tuple[Model, dict[str, Any]]:
    folder = model_folder(path)
    try:
        saved = read_json(folder / "model.json")
        version, kind, state, about = (saved[key] for key in ("format_version", "kind", "model", "about"))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder / 'model.json'} is damaged. Copy the run again, or train anew.") from error
    if version > FORMAT_VERSION:
        raise UserError(f"{folder} has format {version}, from a newer moa_lightning. Upgrade to load it.")
    return model_class(kind).load(folder, state), about
