"""One call for each compound and cell line, from the calls for its doses."""

import numpy as np
import pandas as pd

from moa_lightning.evaluation.calls import INACTIVE, REASONS, TOO_FEW, TOXIC, UNKNOWN
from moa_lightning.evaluation.voting import shared_metadata
from moa_lightning.screen.design import Design
from moa_lightning.screen.screen import group_codes


def compound_calls(treatments: pd.DataFrame, design: Design, classes: list[str]) -> pd.DataFrame:
    """The likeliest of the classes that its doses got, each dose weighing as its distance from the controls.

    With no class at any dose, a compound is unknown if any dose is, or else toxic, or else inactive.
    """
    keys = ["cell_line", design.perturbation]
    doses = treatments.dropna(subset=design.perturbation).reset_index(drop=True)
    codes, call = group_codes(doses, keys), doses["call"].astype(object)
    active = ~call.isin([INACTIVE, TOXIC, TOO_FEW])
    named = ~call.isin(REASONS)
    weight = doses["distance"].fillna(1).clip(lower=1e-6)

    def total(values: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
        return values.groupby(codes).sum()

    columns = [f"p_{name}" for name in classes]
    for_class = total(weight * named)
    probabilities = total(doses[columns].fillna(0).mul(weight * named, axis=0)).div(for_class, axis=0)
    offered = total(pd.DataFrame({name: call == name for name in classes})) > 0
    best = np.where(offered, probabilities.fillna(0), -1).argmax(axis=1)
    verdict = np.select(
        [
            for_class > 0,
            *((total(call == reason) > 0).to_numpy(bool) for reason in (UNKNOWN, TOXIC, INACTIVE)),
        ],
        [np.array(classes, dtype=object)[best], UNKNOWN, TOXIC, INACTIVE],
        TOO_FEW,
    )
    table = shared_metadata(doses[[*keys, "label"]], codes, [*keys, "label"]).assign(
        call=pd.Series(verdict, dtype="string"),
        q=doses["q"].groupby(codes).min(),
        lowest_active_concentration=doses["concentration"].where(active).groupby(codes).min(),
        lowest_toxic_concentration=doses["concentration"].where(call == TOXIC).groupby(codes).min(),
        n_doses=np.bincount(codes),
        n_active=total(active),
    )
    table["n_agreeing"] = total(call == verdict[codes])
    table["n_cells"] = doses["n_cells"].groupby(codes).sum(min_count=1)
    return pd.concat([table, probabilities], axis=1)
