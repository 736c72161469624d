"""Which cells each rank sees in each epoch: a pure function of the seed."""

import math
from collections.abc import Iterator

import numpy as np
from torch.utils.data import Sampler

from moa_lightning.features.reference import rows_by_group

Draw = tuple[np.ndarray, int]  # a batch's rows, and the seed of its augmentation


def balanced_once(rows: np.ndarray, classes: np.ndarray, lines: np.ndarray, seed: int) -> np.ndarray:
    """The paper's undersampling: in each cell line, as many cells of every class as its rarest has."""
    random, kept = np.random.default_rng(seed), []
    for of_line in rows_by_group(lines[rows]):
        groups = rows_by_group(classes[rows[of_line]])
        fewest = min(map(len, groups))
        kept += [rows[of_line[random.choice(group, fewest, replace=False)]] for group in groups]
    return np.sort(np.concatenate(kept))


class EpochSampler(Sampler[Draw]):
    """Every epoch takes the same number of cells from each group: as many as the median group has.

    A group is dealt out like a deck of cards, so a large one shows new cells in each epoch until all have had
    their turn, and a small one is shuffled and dealt again. The ranks get disjoint shares of each epoch.
    """

    def __init__(self, groups: list[np.ndarray], batch_size: int, seed: int, ranks: int = 1) -> None:
        self.groups, self.batch_size, self.seed, self.ranks = groups, batch_size, seed, ranks
        self.quota = max(int(np.median(list(map(len, groups)))), math.ceil(2 * ranks / len(groups)))
        self.rank = self.epoch = 0

    @property
    def cells_per_epoch(self) -> int:
        return self.quota * len(self.groups) // self.ranks * self.ranks

    def __len__(self) -> int:
        share = self.cells_per_epoch // self.ranks
        return min(math.ceil(share / self.batch_size), share // 2)  # BatchNorm needs two

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[Draw]:
        random = np.random.default_rng([self.seed, self.epoch])
        drawn = random.permutation(
            np.concatenate([self._dealt(number) for number in range(len(self.groups))])
        )
        share = drawn[self.rank : self.cells_per_epoch : self.ranks]
        seeds = random.integers(2**62, size=(self.ranks, len(self)))[self.rank]
        return zip(np.array_split(share, len(self)), seeds.tolist(), strict=True)

    def _dealt(self, number: int) -> np.ndarray:
        group = self.groups[number]
        first, start = divmod(self.epoch * self.quota, len(group))
        decks = range(first, first + math.ceil((start + self.quota) / len(group)))
        shuffles = [np.random.default_rng([self.seed, number, deck, 1]).permutation(group) for deck in decks]
        return np.concatenate(shuffles)[start : start + self.quota]
