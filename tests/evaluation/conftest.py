import numpy as np
import pandas as pd
import pytest

from moa_lightning import Design, Screen

N_FEATURES = 30
EFFECTS = dict(zip("abcx", np.random.default_rng(7).normal(0, 3, (4, N_FEATURES)), strict=True))
LIBRARY = [
    (f"{moa}{number}", dose, moa, strength)
    for moa in "abc"
    for number in range(3)
    for dose, strength in [(0.1, 0), (1, 0.7), (10, 1)]
]


def _plates(treatments=LIBRARY, plates=3, controls=16, line="L", seed=0, sites=1):
    """A table of raw features. A treatment is (compound, dose, which of EFFECTS, strength)."""
    random = np.random.default_rng(seed)
    wells = [("DMSO", np.nan, None, 0)] * controls + list(treatments)
    rows, values = [], []
    for plate in range(plates):
        gain = random.normal(0, 1, N_FEATURES)
        for position, (compound, dose, moa, strength) in enumerate(wells):
            quirk = np.random.default_rng(list(compound.encode())).normal(0, 1, N_FEATURES)
            centre = gain + strength * (EFFECTS.get(moa, 0) + quirk) + random.normal(0, 0.8, N_FEATURES)
            for site in range(sites):
                well = f"{'ABCDEFGHIJKLMNOP'[position // 24]}{position % 24 + 1:02d}"
                rows.append(
                    (line, "1", f"{line}{seed}{plate}", well, str(site + 1), compound, dose, moa, 100)
                )
                values.append(np.exp(0.05 * (centre + random.normal(0, 0.6, N_FEATURES))))
    names = ["cell_line", "batch", "plate", "well", "site", "compound", "concentration", "moa", "n_cells"]
    return pd.DataFrame(rows, columns=names).join(pd.DataFrame(values).add_prefix("Cells_Intensity_"))


def _as_screen(table, level="well", **design):
    table = table.reset_index(drop=True)
    features = table.filter(like="Cells_")
    return Screen(table.drop(columns=list(features)), level, Design(**design), features.astype(np.float32))


@pytest.fixture(scope="session")
def plates():
    return _plates


@pytest.fixture(scope="session")
def as_screen():
    return _as_screen
