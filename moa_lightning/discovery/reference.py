"""What wells are compared with: the negative controls, the bulk of the samples, or both."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from moa_lightning.discovery.layout import is_library, reagent_columns
from moa_lightning.discovery.null import fit_null
from moa_lightning.discovery.position import position_effects
from moa_lightning.discovery.preprocess import mean_square, z_scores
from moa_lightning.errors import UserError
from moa_lightning.screen.screen import Screen, group_codes

FEWEST_CONTROLS = 6
MOST_ACTIVE = 0.25  # of a library whose bulk can still be the reference
MOST_SCATTER = 8  # likewise, in variances of the controls
FEWEST_A_PLATE = 24
FEWEST_REAGENTS = 48  # a smaller library is usually picked to be active, and has no inactive bulk


@dataclass(frozen=True)
class Choice:
    name: Literal["controls", "bulk", "pooled"]
    reason: str

    @property
    def with_hits(self) -> bool:
        return self.name != "controls"

    def wells(self, screen: Screen) -> np.ndarray:
        return (screen.is_control & (self.name != "bulk")) | (is_library(screen) & self.with_hits)


def choose_reference(wells: Screen, asked: str) -> Choice:
    """For the living wells of one cell line."""
    controls, library = wells.is_control, is_library(wells)
    n_controls = controls.sum()
    n_reagents = len(wells.metadata.loc[library, reagent_columns(wells.design)].drop_duplicates())
    have = f"{n_controls} negative control wells and {n_reagents} samples"
    possible = {"controls": n_controls >= FEWEST_CONTROLS, "bulk": n_reagents >= 2 * FEWEST_CONTROLS}
    if not possible.get(asked, any(possible.values())):
        raise UserError(
            f"Cell line {wells.metadata['cell_line'].iloc[0]} has {have}: too few for reference={asked}, "
            f"which needs {FEWEST_CONTROLS} controls or {2 * FEWEST_CONTROLS} samples. Check data.control=, "
            "data.perturbation= and the plate map."
        )
    if asked != "auto":
        return Choice("controls" if asked == "controls" else "bulk", f"It was asked for: reference={asked}.")
    if not possible["controls"]:
        return Choice("bulk", f"With {have}, the controls are too few to show what chance does.")
    if n_reagents < FEWEST_REAGENTS:
        return Choice("controls", f"With {have}, the library is too small to have an inactive bulk.")

    per_plate = np.median(np.bincount(group_codes(wells.metadata[library], ["plate"])))
    if per_plate < FEWEST_A_PLATE:
        return Choice("controls", f"A plate has about {per_plate:.0f} sample wells, too few to have a bulk.")

    z = z_scores(wells, controls, with_hits=False, correct_position=False).z
    # Samples on an edge must not pass for active ones. What all samples share is left in.
    centre = np.median(np.nan_to_num(z[library]), axis=0)
    z -= sum(position_effects(z - centre, wells, library).values())
    squared = mean_square(z)
    null = fit_null(squared[controls], with_hits=False)
    p = null.p(squared[library])
    beyond = f"{(p < 0.05).mean():.0%} of the sample wells lie beyond 95% of the controls"
    # Samples that are all a little off leave few wells as near as the controls; inactive ones leave many.
    wider = np.quantile(squared[library], 0.75) / np.quantile(squared[controls], 0.75)
    near, expected = (p > 0.5).mean(), (squared[controls] * wider < null.median).mean()
    mixed = max(0.1, 2 * expected) < near < 0.7 and n_controls >= 30
    # Controls set their own scale, so a few of them look tighter than they are.
    typical = 0.35 - 1 / np.sqrt(n_controls * 4) < np.median(p) < 0.8
    if typical or (mixed and (p < 0.05).mean() < MOST_ACTIVE):
        return Choice("pooled", "The typical sample looks like a negative control, so both are used.")
    if mixed:
        return Choice("controls", f"{beyond}, but many others look just like them: the library is active.")
    about_itself = mean_square(z[library] - centre)
    if np.median(about_itself) > MOST_SCATTER * null.median:
        return Choice("controls", f"{beyond}, and differ from each other far more than position explains.")
    return Choice(
        "bulk",
        f"The negative controls do not represent the samples: {beyond}, where 5% should. "
        "If most of the library really is active, give reference=controls.",
    )
