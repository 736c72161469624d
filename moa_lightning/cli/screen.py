"""moa-screen."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from moa_lightning.cli.data import as_tuple, check_files, data_arguments
from moa_lightning.cli.launch import launch
from moa_lightning.cli.output import in_sweep, output_folder, plain
from moa_lightning.cli.report import end_with_report
from moa_lightning.discovery.settings import NO_NETWORK, Settings
from moa_lightning.errors import UserError
from moa_lightning.progress import console

LISTS = ["gene_sets", "aliases", "clusters", "classes"]


def screen(cfg: DictConfig) -> None:
    keys, data = plain(cfg), data_arguments(cfg.data)
    settings = Settings(**{setting.name: keys[setting.name] for setting in fields(Settings)})
    _check(keys, data)

    from moa_lightning.discovery.analysis import analyse_screen
    from moa_lightning.discovery.results import check_unedited, compare_classifiers, write_results

    with output_folder(cfg) as out:
        check_unedited(out)
        classifier = keys["model"]["classifier"]
        analysis = analyse_screen(**_inputs(keys, data), settings=settings, model=classifier, scratch=out)
        summary = write_results(analysis, out)
        console.print("", *summary["findings"], sep="\n")
        if in_sweep() and analysis.classification:
            console.print(f"The sweep's classifiers so far are in {compare_classifiers(out.parent)}.")
        console.print(f"The tables are in {out}.")
        end_with_report(out)


def _inputs(keys: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
    """The small files first: a mistake in one shows before the screen is read."""
    from moa_lightning.discovery import gene_sets, lists
    from moa_lightning.discovery.simulate import SimulatedScreen
    from moa_lightning.screen.opening import iter_plates

    simulation = SimulatedScreen(seed=keys["seed"])
    design = data["design"] if data["path"] else simulation.design
    readers = {
        "gene_sets": lambda path: gene_sets.read_gene_sets(path, design),
        "aliases": gene_sets.read_aliases,
        "clusters": lambda path: lists.read_clusters(path, design),
        "classes": lambda path: lists.read_classes(path, design, data["columns"]),
    }
    found = {key: read(Path(keys[key]).expanduser()) for key, read in readers.items() if keys[key]}
    if not data["path"]:
        console.print("There is no data.path=, so a simulated screen is analysed.")
        return {"data": simulation.plates(), "gene_sets": simulation.gene_sets} | found
    if keys["cells"]:
        # What each well got may be written in the table of wells alone.
        of_cells: dict[str, Any] = data | {"path": list(as_tuple(keys["cells"])), "strict": False}
        found["cells"] = iter_plates(**of_cells)
    return {"data": iter_plates(**data)} | found


def _check(keys: dict[str, Any], data: dict[str, Any]) -> None:
    if "classifier" not in keys["model"]:
        raise UserError(NO_NETWORK)
    for key in LISTS:
        if not isinstance(keys[key], str | None):
            raise UserError(f"{key}= takes one file.")
    check_files(data, {key: keys[key] for key in ["cells", *LISTS]})
    if not data["path"] and (keys["cells"] or data["platemap"]):
        raise UserError("Give data.path=: a table of wells or cells, a store or embeddings.")


def main() -> None:
    launch("screen", screen, text=["cells", *LISTS])
