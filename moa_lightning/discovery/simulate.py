"""A simulated siRNA screen with planted pathways, for trying the analysis where the truth is known."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from moa_lightning.screen.design import Design
from moa_lightning.screen.screen import Screen

ROWS, COLUMNS = 16, 24
WELLS = np.array([f"{chr(65 + row)}{column + 1:02d}" for row in range(ROWS) for column in range(COLUMNS)])
FACTORS = 5


@dataclass(frozen=True)
class SimulatedScreen:
    """384-well plates with correlated, skewed features, plate and edge effects and varying cell counts.

    A third of each pathway's genes are weak, and its gene set omits half of the strong and of the weak ones.
    As many strays as one pathway has genes move in directions of their own, and a few genes kill the cells.
    """

    genes: int = 700
    reagents: int = 1
    replicates: int = 2
    features: int = 41
    cells: int = 60  # in a well, on average
    controls: int = 16  # wells on each plate
    pathways: int = 3  # 0: a screen with no effects
    pathway_genes: int = 24
    effect: float = 10.0  # of a strong gene, in standard deviations of a well
    tails: float = np.inf  # degrees of freedom of each feature's noise
    edge: float = 1.5  # in standard deviations of a well
    off_target: float = 0.0  # each reagent's own shift, likewise; with it, the controls are tighter
    seed: int = 0

    @property
    def design(self) -> Design:
        return Design(perturbation="gene", reagent="sirna" if self.reagents > 1 else None, control=("neg",))

    @cached_property
    def truth(self) -> pd.DataFrame:
        """`gene`, `pathway` (a name, `stray`, `lethal` or missing), `strength`, and `listed` in its set."""
        size, planted = self.pathway_genes, []
        for number in range(self.pathways):
            planted += [(f"pathway {number + 1}", 1 if at % 3 else 0.4, at % 2 == 0) for at in range(size)]
        if self.pathways:
            planted += [("stray", 1, False)] * size + [("lethal", 0, False)] * 3
        table = pd.DataFrame(planted, columns=["pathway", "strength", "listed"])
        table = table.reindex(self._random(0).permutation(self.genes)).reset_index(drop=True)
        return table.assign(
            gene=[f"G{number:05d}" for number in range(self.genes)],
            strength=table["strength"].astype(float).fillna(0),
            listed=table["listed"].eq(True),
        )

    @property
    def gene_sets(self) -> dict[str, list[str]]:
        """The planted pathways' listed genes, and 50 sets drawn at random."""
        random, genes = self._random(1), self.truth["gene"].to_numpy()
        sets = {name: list(own["gene"]) for name, own in self.truth[self.truth["listed"]].groupby("pathway")}
        return sets | {f"decoy {n}": list(random.choice(genes, 20, replace=False)) for n in range(50)}

    def plates(self, level: str = "cell") -> Iterator[Screen]:
        """One at a time, as cells or as wells."""
        random = self._random(2)
        mixing = random.normal(size=(FACTORS, self.features)) * np.sqrt(0.6 / FACTORS)
        rim = random.normal(size=self.features) * self.edge
        own = random.normal(size=(self.genes, FACTORS + self.features))
        codes, _ = pd.factorize(self.truth["pathway"].where(self.truth["pathway"] != "stray"))
        directions = np.where(codes[:, None] >= 0, own[codes], own)
        directions[:, FACTORS:] *= np.sqrt(FACTORS / self.features)
        lengths = self.effect * self.truth["strength"].to_numpy() / np.linalg.norm(directions, axis=1)
        shifts = directions * lengths[:, None]
        control = np.isin(np.arange(len(WELLS)), random.permutation(len(WELLS))[: self.controls])
        room, number = (~control).sum(), 0
        for reagent in range(self.reagents):
            moved = shifts + self.off_target * random.normal(size=shifts.shape)
            for start in range(0, self.genes, room):
                gene = np.full(len(WELLS), -2)
                gene[control] = -1
                placed = np.arange(start, min(start + room, self.genes))
                gene[np.flatnonzero(~control)[: len(placed)]] = placed
                for _ in range(self.replicates):
                    number += 1
                    yield self._plate(number, gene, reagent, moved, mixing, rim, level)

    def wells(self) -> Screen:
        plates = list(self.plates("well"))
        metadata = pd.concat([plate.metadata for plate in plates], ignore_index=True)
        features = pd.concat([plate.features for plate in plates], ignore_index=True)
        return Screen(metadata, "well", self.design, features, name="the simulated screen", simulated=True)

    def _plate(
        self,
        number: int,
        gene: np.ndarray,
        reagent: int,
        shifts: np.ndarray,
        mixing: np.ndarray,
        rim: np.ndarray,
        level: str,
    ) -> Screen:
        """`gene` has each well's gene by number: -1 for a control, -2 for an empty well."""
        random, at = self._random(10 + number), np.flatnonzero(gene > -2)
        gene, (row, column) = gene[at], divmod(at, COLUMNS)
        treated = gene >= 0
        lethal = treated & self.truth["pathway"].isin(["lethal"]).to_numpy()[gene]
        counts = 1 + random.poisson(
            self.cells * random.lognormal(0, 0.2, len(at)) * np.where(lethal, 0.05, 1)
        )
        shape = (len(at), FACTORS + self.features)
        noise = random.normal(size=shape) if np.isinf(self.tails) else random.standard_t(self.tails, shape)
        causes = noise + shifts[gene] * treated[:, None]
        depth = np.minimum.reduce([row, ROWS - 1 - row, column, COLUMNS - 1 - column])
        means = causes[:, :FACTORS] @ mixing + causes[:, FACTORS:] * np.sqrt(0.4)
        means += np.exp(-depth)[:, None] * rim + 2 * random.normal(size=self.features)
        names = pd.Series(np.where(treated, self.truth["gene"].to_numpy()[gene], "neg"))
        metadata = pd.DataFrame(
            {"cell_line": "HeLa", "batch": "1", "plate": f"P{number:03d}", "well": WELLS[at], "site": "1"}
        ).assign(concentration=np.nan, moa=pd.Series(dtype="string"), gene=names, n_cells=counts)
        if self.reagents > 1:
            metadata["sirna"] = (names + f"-{reagent + 1}").where(treated)
        # A cell varies four times as much as a well's mean does.
        rows = np.repeat(np.arange(len(at)), counts if level == "cell" else 1)
        scatter = 4 * random.standard_normal((len(rows), self.features), np.float32)
        logs = means.astype(np.float32)[rows] + scatter / (1 if level == "cell" else np.sqrt(counts)[:, None])
        columns = [f"feature_{at + 1}" for at in range(self.features)]
        features = pd.DataFrame(100 * np.exp(0.05 * logs), columns=columns, dtype=np.float32)
        if level == "cell":
            metadata = metadata.drop(columns="n_cells").iloc[rows].reset_index(drop=True)
        return Screen(metadata, "cell" if level == "cell" else "well", self.design, features, simulated=True)

    def _random(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream])
