"""What the columns of a screen mean: the `data.*` keys that are not files."""

from dataclasses import dataclass

# Well A01 exists on every plate, and a plate's name may recur in another line: groups use the whole path.
PLATE = ["cell_line", "plate"]
WELL = [*PLATE, "well"]
IMAGE = [*WELL, "site"]


@dataclass(frozen=True)
class Design:
    label: str = "moa"
    perturbation: str = "compound"
    reagent: str | None = None
    control: tuple[str, ...] = ("DMSO",)
    positive: tuple[str, ...] = ()
    control_as_class: bool = False

    @property
    def treatment(self) -> list[str]:
        """The columns that name a treatment."""
        return ["cell_line", self.perturbation, "concentration"]
