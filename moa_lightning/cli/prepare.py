"""moa-prepare."""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from moa_lightning.cli.data import as_tuple, check_files, data_arguments
from moa_lightning.cli.launch import launch
from moa_lightning.cli.output import in_sweep, new_folder, plain
from moa_lightning.cli.report import end_with_report
from moa_lightning.errors import UserError
from moa_lightning.progress import console

PATHS = ["images", "crops", "cells", "centres", "like"]
SHARED = ["channels", "nuclei", "pixel_size", "plate", "pattern", "like", "dry_run"]
ONLY_FOR_IMAGES: dict[str, Any] = {"illumination": True, "keep_flagged": False}  # and their defaults
ONLY_FOR_IMAGES |= dict.fromkeys(["time", "crop", "crop_width", "crop_size", "centres"])


def prepare(cfg: DictConfig) -> None:
    """Every job of a sweep adds to the one store at `out`."""
    keys = _checked(plain(cfg))
    out = new_folder("prepare").with_suffix(".zarr") if cfg.out is None else Path(cfg.out).expanduser()
    data = data_arguments(cfg.data)
    check_files(data, {key: keys[key] for key in PATHS})

    from moa_lightning.prepare.plates import PlateMaps

    shared = {key: keys[key] for key in SHARED}
    if in_sweep() and isinstance(keys["plate"], str):
        shared["plate"] = [keys["plate"]]  # picks, where one name alone might rename
    shared["platemaps"] = PlateMaps(
        data["platemap"], data["columns"], as_tuple(data["exclude"]), data["design"]
    )
    if keys["images"] is not None:
        from moa_lightning.prepare.images import prepare_images

        store = prepare_images(keys["images"], out, **shared, **{key: keys[key] for key in ONLY_FOR_IMAGES})
    else:
        from moa_lightning.prepare.precut import import_crops

        store = import_crops(keys["crops"], keys["cells"], out, **shared)
    if store is not None:
        plates = store.plates()
        console.print(
            f"{out} holds {sum(plate.n_cells for plate in plates):,} cells on {len(plates)} plate(s)."
        )
        end_with_report(out, data["design"])


def _checked(keys: dict[str, Any]) -> dict[str, Any]:
    if keys["data"]["path"] is not None:
        raise UserError(
            "moa-prepare reads images= or crops=, and writes the store at out=. Leave out data.path=."
        )
    for key in PATHS:
        if keys[key] is not None:
            if not isinstance(keys[key], str):
                raise UserError(f"{key}= takes one path. Run the command once for each, with the same out=.")
            keys[key] = Path(keys[key]).expanduser()
    if (keys["images"] is None) == (keys["crops"] is None and keys["cells"] is None):
        raise UserError(
            "Give either images=FOLDER (a microscope's export), or crops= and cells= (pre-cut crops). "
            "With images=, a table of your own nuclei is centres=."
        )
    for key in ("pixel_size", "crop_width", "crop_size"):
        if keys[key] is not None and not (type(keys[key]) in (int, float) and 0 < keys[key] < 1e5):
            raise UserError(
                f"{key}={keys[key]} should be a number above 0, with a decimal point and no unit."
            )
    for key in ("dry_run", "keep_flagged", "illumination"):
        if not isinstance(keys[key], bool):
            raise UserError(f"{key}={keys[key]} should be true or false.")
    for key, default in ONLY_FOR_IMAGES.items():
        if keys["images"] is None and keys[key] != default:
            raise UserError(f"{key}= applies to images=, not to pre-cut crops.")
    if isinstance(keys["channels"], str):
        keys["channels"] = [keys["channels"]]
    return keys


def main() -> None:
    launch("prepare", prepare, text=[*PATHS, "channels", "nuclei", "pattern", "plate", "time"])
