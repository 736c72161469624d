"""What can be predicted without looking at a single cell."""

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.preprocessing import OneHotEncoder

from moa_lightning.screen.design import PLATE, WELL
from moa_lightning.screen.screen import Screen, group_codes
from moa_lightning.screen.wells import well_position

MOST_WELLS = 4000  # to learn from; the trees' memory is wells × classes


def baseline_logits(
    screen: Screen, train: np.ndarray, test: np.ndarray, classes: list[str]
) -> dict[str, np.ndarray]:
    """Logits for the `test` rows from where a well lies, and from its cell count where that is known."""
    codes = group_codes(screen.metadata, WELL)
    first = np.unique(codes, return_index=True)[1]
    wells = screen.metadata.iloc[first].reset_index(drop=True)
    row, column = well_position(wells["well"])
    place = (
        wells[["cell_line", "batch", "well"]]
        .astype(str)
        .assign(plate=group_codes(wells, PLATE), row=row, column=column)
    )
    clues = {"metadata": (OneHotEncoder().fit_transform(place).tocsr(), 1)}

    if screen.level == "cell" or "n_cells" in screen.metadata:
        each = None if screen.level == "cell" else screen.metadata["n_cells"].astype(float).fillna(0)
        count = pd.Series(np.bincount(codes, each), dtype=float)
        usual = (
            count.where(screen.is_control[first]).groupby(wells["cell_line"].to_numpy()).transform("median")
        )
        clues["cell_count"] = ((count / usual.where(usual > 0, count.median() or 1)).to_numpy()[:, None], 5)

    known = pd.DataFrame({"well": codes[train], "label": screen.labels.array[train]}).drop_duplicates()
    known = known.sample(min(len(known), MOST_WELLS), random_state=0)
    asked, back = np.unique(codes[test], return_inverse=True)
    logits = {}
    for name, (clue, leaf) in clues.items():
        trees = ExtraTreesClassifier(40, min_samples_leaf=leaf, class_weight="balanced", random_state=0)
        trees.fit(clue[known["well"].to_numpy()], np.searchsorted(classes, known["label"].to_numpy(str)))
        probabilities = np.zeros((len(asked), len(classes)), np.float32)
        probabilities[:, trees.classes_] = trees.predict_proba(clue[asked])
        logits[name] = np.log(probabilities + 1e-6)[back]
    return logits
