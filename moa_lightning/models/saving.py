"""A model's folder: `model.json` and the weights. Loading it runs no code from the folder."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from moa_lightning.errors import UserError, listing, not_among
from moa_lightning.files import read_json, whole, write_json
from moa_lightning.screen.design import Design

if TYPE_CHECKING:  # a missing run is reported before pandas is loaded
    from moa_lightning.models.interface import Model

FORMAT_VERSION = 1
PRETRAINED = "pretrained"  # in place of a run's folder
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


def load_model(path: Path | str) -> tuple["Model", dict[str, Any]]:
    folder = model_folder(path)
    kind, state, about = _read(folder)
    return model_class(kind).load(folder, state), about


def saved_design(run: Path | str) -> Design:
    """The `data.*` keys that a run was trained with."""
    if str(run) == PRETRAINED:
        return Design()
    saved = _read(model_folder(run))[2].get("design", {})
    return Design(**saved | {key: tuple(value) for key, value in saved.items() if isinstance(value, list)})


def _read(folder: Path) -> tuple[str, dict[str, Any], dict[str, Any]]:
    try:
        saved = read_json(folder / "model.json")
        if saved["format_version"] <= FORMAT_VERSION:
            return saved["kind"], saved["model"], saved["about"]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder / 'model.json'} is damaged. Copy the run again, or train anew.") from error
    raise UserError(f"{folder} is from a newer moa_lightning. Upgrade to load it.")
