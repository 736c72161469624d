"""A simulated panel with the design of Warchal et al. (2019). It proves nothing about biology."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

from moa_lightning.errors import UserError
from moa_lightning.files import cache_folder, digest
from moa_lightning.prepare.simulate_cells import CHANNELS, TRAITS, add_neighbours, draw_cells
from moa_lightning.progress import progress
from moa_lightning.screen.crops import Geometry
from moa_lightning.screen.store import Store

log = logging.getLogger(__name__)

VERSION = 1  # of the parameters here and in simulate_cells: part of the cache's key
LINES = ("HCC1569", "HCC1954", "KPL4", "MCF7", "MDA-MB-157", "MDA-MB-231", "SKBR3", "T47D")
DOSES = (0.1, 0.3, 1.0)  # µM
CONTROL_WELLS = 16  # of a plate's 88 filled wells
CROP_WIDTH = 96.0  # µm

# Each class's compounds, and its full effect in the units of TRAITS. Classes overlap on purpose.
CLASSES = {
    "actin disrupting": (
        ["cytochalasin D", "cytochalasin B", "jasplakinolide", "latrunculin B"],
        {"actin_clumps": 2.5, "ruffling": 2, "cortex": -1.5, "cell_size": -1},
    ),
    "aurora B inhibitor": (
        ["barasertib", "ZM447439"],
        {"nucleus_size": 2.5, "nucleus_lobes": 2, "cell_size": 2, "dna": 1},
    ),
    "DNA damaging": (
        ["camptothecin", "SN38"],
        {"dna_foci": 2.5, "nucleus_size": 1.5, "cell_size": 1.5, "nucleoli": -1.5},
    ),
    "kinase inhibitor": (
        ["dasatinib", "saracatinib"],
        {"cortex": 2, "elongation": -2, "cell_size": -1.5, "actin": 1.5},
    ),
    "microtubule disrupting": (
        ["paclitaxel", "epothilone B", "colchicine", "nocodazole", "monastrol", "ARQ621"],
        {"nucleus_lobes": 2, "golgi": 2, "elongation": -1.5, "mito_spread": 1.5, "dna": 1.5},
    ),
    "protein degradation": (
        ["MG132", "lactacystin", "ALLN", "ALLM"],
        {"vacuoles": 2.5, "er": 1.5, "mito_spread": -1.5, "cell_size": -1},
    ),
    "protein synthesis": (
        ["emetine", "cycloheximide"],
        {"rna": -2, "nucleoli": -2, "er": -1.5, "cell_size": -1, "mito_grain": -1},
    ),
    "statin": (
        ["lovastatin", "simvastatin"],
        {"elongation": 2.5, "cell_size": -1.5, "mito_grain": 1.5, "actin": -1.5, "ruffling": 1},
    ),
}

# Standard deviations, in the same units.
BETWEEN_LINES = 0.8
BETWEEN_LINES_MOST = 1.5  # in size, shape and brightness: as much as a treatment changes them
MOST_VARIED = ("cell_size", "elongation", "nucleus_size", "dna", "er", "rna", "actin", "mito")
BETWEEN_COMPOUNDS = 0.4
LINE_BY_CLASS = 0.3
BETWEEN_WELLS = 0.15
BETWEEN_CELLS = 0.6


@dataclass(frozen=True)
class Panel:
    seed: int = 0
    plates: int = 2  # for each cell line
    sites: int = 2
    cells: int = 5  # in a control image, on average
    size: int = 48  # pixels


def simulated_store(panel: Panel | None = None) -> Path:
    """The panel's store, generated on first use and then cached."""
    panel = panel or Panel()
    if min(panel.plates, panel.sites, panel.cells) < 1 or panel.size < 16 or panel.seed < 0:
        raise UserError("simulation.plates, sites and cells must be at least 1, size 16 and seed 0.")
    source = digest([VERSION, asdict(panel)])
    path = cache_folder() / "simulated" / f"panel-{source}.zarr"
    geometry = Geometry(CHANNELS, (panel.size, panel.size), "uint16", CROP_WIDTH / panel.size, "DNA")
    store = Store.create(path, geometry, simulated=True)
    with FileLock(path / ".simulating"):
        plates = [(line, copy, f"{line}_{copy + 1}") for line in LINES for copy in range(panel.plates)]
        missing = [
            (line, copy, name) for line, copy, name in plates if not store.has_plate(line, name, source)
        ]
        if missing:
            log.info(f"Simulating {len(missing)} plates, once, into {path}")
        for line, copy, name in progress(missing, "Simulating"):
            rng = np.random.default_rng([panel.seed, 1, LINES.index(line), copy])
            wells = _layout(rng).assign(cell_line=line, batch=f"batch{copy + 1}", plate=name)
            cells, units, fields = _populate(wells, _effects(panel.seed, LINES.index(line)), panel, rng)
            gain, background = np.exp(rng.normal(0, 0.25, (5, 1, 1))), rng.uniform(80, 240, (5, 1, 1))
            with store.add_plate(line, name, source) as writer:
                writer.fields = fields
                for start in range(0, len(cells), 512):
                    piece = cells.iloc[start : start + 512]
                    drawn = draw_cells(units[start : start + 512], panel.size, rng)
                    light = gain * 900 * add_neighbours(drawn, piece["well"].to_numpy(), rng) + background
                    noisy = light + 2 * np.sqrt(light) * rng.standard_normal(light.shape, np.float32)
                    writer.append(noisy.clip(0, 65535).astype(np.uint16), piece)
    return path


def _layout(rng: np.random.Generator) -> pd.DataFrame:
    """Every treatment once, and the controls, at random places on a 96-well plate."""
    rows = [(name, dose, moa) for moa, (names, _) in CLASSES.items() for name in names for dose in DOSES]
    wells = pd.DataFrame(
        rows + [("DMSO", 0.0, "DMSO")] * CONTROL_WELLS, columns=["compound", "concentration", "moa"]
    )
    row, column = np.divmod(rng.permutation(96)[: len(wells)], 12)
    wells.insert(0, "well", [f"{chr(65 + r)}{c + 1:02}" for r, c in zip(row, column, strict=True)])
    return wells.assign(row=row, column=column).sort_values("well", ignore_index=True)


@dataclass(frozen=True)
class _Effects:
    """What is the same on every plate of a line."""

    line: np.ndarray
    full: dict[str, np.ndarray]  # by compound
    half_dose: dict[str, float]
    killing: dict[str, float]  # the share of cells lost at full effect


def _effects(seed: int, line: int) -> _Effects:
    shared, own = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 2, line])
    spread = [BETWEEN_LINES_MOST if name in MOST_VARIED else BETWEEN_LINES for name in TRAITS]
    effects = _Effects(own.normal(0, spread), {"DMSO": np.zeros(len(TRAITS))}, {"DMSO": 1.0}, {"DMSO": 0.0})
    for names, signature in CLASSES.values():
        common = np.array([signature.get(name, 0.0) for name in TRAITS])
        in_line = common * own.lognormal(0, 0.2) + own.normal(0, LINE_BY_CLASS, len(TRAITS))
        for name in names:
            effects.full[name] = in_line + shared.normal(0, BETWEEN_COMPOUNDS, len(TRAITS))
            effects.half_dose[name] = 0.07 * shared.lognormal(0, 0.5) * own.lognormal(0, 0.3)
            effects.killing[name] = shared.uniform(0, 0.4)
    return effects


def _populate(
    wells: pd.DataFrame, effects: _Effects, panel: Panel, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame]:
    """A plate's cells, their traits, and its fields."""
    compound, dose = wells["compound"], wells["concentration"]
    response = (dose / (dose + compound.map(effects.half_dose))).to_numpy()
    treatment = response[:, None] * np.stack(compound.map(effects.full).tolist())
    across, down = wells["column"].to_numpy() / 11 - 0.5, wells["row"].to_numpy() / 7 - 0.5
    position = np.column_stack([across, down, 2 * np.maximum(abs(across), abs(down)) ** 2])
    well_units = position @ rng.normal(0, 0.3, (3, len(TRAITS))) + rng.normal(
        0, BETWEEN_WELLS, treatment.shape
    )

    well = np.repeat(np.arange(len(wells)), panel.sites)
    survival = 1 - response * compound.map(effects.killing).to_numpy()
    fields = wells.drop(columns=["row", "column"]).iloc[well].reset_index(drop=True)
    fields["site"] = np.tile(np.arange(1, panel.sites + 1), len(wells)).astype(str)
    counts = rng.poisson(panel.cells * survival[well])

    field = np.repeat(np.arange(len(fields)), counts)
    responding = rng.gamma(8, 1 / 8, len(field)) * (rng.random(len(field)) > 0.1)  # a tenth do not respond
    units = effects.line + well_units[well[field]] + responding[:, None] * treatment[well[field]]
    units += rng.normal(0, BETWEEN_CELLS, units.shape)
    return fields.iloc[field].reset_index(drop=True), units, fields.assign(n_cells=counts)
