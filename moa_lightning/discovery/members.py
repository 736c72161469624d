"""Whether the members of a group agree: a reagent's replicates, or a gene's reagents.

`profiles` is members × dimensions, and `codes` numbers each member's group from 0 with no gap.
"""

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.preprocessing import normalize

from moa_lightning.evaluation.voting import group_means
from moa_lightning.features.normalise import MAD_TO_SD
from moa_lightning.features.reference import rows_by_group

AGREES = 1.645  # standard deviations: one-sided p < 0.05
DRAWS = 40_000  # random groups
TAIL = 100  # of them, the most extreme: beyond these, p falls as the power that they show


def sum_of_others(profiles: np.ndarray, codes: np.ndarray) -> np.ndarray:
    sums = group_means(profiles, codes) * np.bincount(codes)[:, None]
    return np.where(np.bincount(codes)[codes, None] > 1, sums.astype(np.float32)[codes] - profiles, 0)


def along(profiles: np.ndarray, towards: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Each profile's length in its direction, in standard deviations of `noise` in that direction."""
    directions, some = normalize(towards), noise[:: 1 + len(noise) // 400].T
    blocks = np.array_split(directions, 1 + len(directions) // 2000)
    width = MAD_TO_SD * np.concatenate([np.sort(np.abs(own @ some))[:, some.shape[1] // 2] for own in blocks])
    return (profiles * directions).sum(1) / np.maximum(width, 0.1)


def p_without_strongest(
    profiles: np.ndarray, variance: np.ndarray, codes: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """For each group of several, whether its other members lean the way of the strongest."""
    top, others = _strongest((profiles**2).sum(1) / variance, codes), np.bincount(codes) - 1
    error = np.sqrt(group_means(variance, codes) * np.maximum(others, 1))
    lean = along(sum_of_others(profiles, codes)[top], profiles[top], noise) / error
    return np.where(others > 0, stats.t.sf(lean, 10), np.nan)  # heavier-tailed than normal, as wells are


def tempered(profiles: np.ndarray, variance: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """With each group's strongest member cut to the length of the next, so that it cannot carry the group."""
    strength = (profiles**2).sum(1) / variance + 1e-12
    n = np.bincount(codes)
    second = strength[np.lexsort([strength, codes])][np.cumsum(n) - np.minimum(n, 2)][codes]
    return profiles * np.sqrt(np.minimum(second / strength, 1)).astype(np.float32)[:, None]


def by_chance(profiles: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The squared length of each group's mean with its strongest member turned round; 0 if shorter.

    Chance gives a mean and its turned twin equally often. An effect that members share gives only the mean.
    """
    means = group_means(profiles, codes)
    top = profiles[_strongest((profiles**2).sum(1), codes)]
    plain, turned = ((own**2).sum(1) for own in (means, means - 2 * top / np.bincount(codes)[:, None]))
    return turned * ((turned > plain) & (np.bincount(codes) > 1))


def p_of_agreement(profiles: np.ndarray, codes: np.ndarray, library: np.ndarray) -> np.ndarray:
    """For each group, how often members of the `library` groups, dealt out at random, agree as strongly.

    Side effects of reagents are as large as real ones. Only their agreement speaks for the gene.
    """
    random, found, kept = np.random.default_rng(0), _agreement(profiles, codes), library
    for draws in (DRAWS // 8, DRAWS // 8, DRAWS):
        pool, own = profiles[kept[codes]], pd.factorize(codes[kept[codes]])[0]
        dealt = np.sort(
            np.concatenate(
                [_agreement(random.permutation(pool), own) for _ in range(1 + draws // kept.sum())]
            )
        )
        # A gene's reagents often share a place on their plates, and so agree a little for no reason.
        excess = found - max(0, np.median(found[kept]) - np.median(dealt))
        p = (len(dealt) - np.searchsorted(dealt, excess) + 1) / (len(dealt) + 1)
        kept = library & (p > 0.01)  # else the members of real hits would meet again, and hide them
        if kept.sum() < library.sum() / 2:
            kept = library
    start = max(dealt[-TAIL], 1e-9)
    power = 1 / (np.log(np.maximum(dealt[-TAIL:] / start, 1)).mean() + 1e-3)
    return np.where(excess > start, TAIL / len(dealt) * (start / np.maximum(excess, start)) ** power, p)


def correlation(profiles: np.ndarray, codes: np.ndarray) -> float:
    """Between two members of a group, from directions alone, so that hits count for no more than others."""
    pairs = [np.column_stack([rows[:-1], rows[1:]]) for rows in rows_by_group(codes)]
    left, right = np.concatenate([np.empty((0, 2), int), *pairs]).T
    if len(left) < 10:
        return 0.0
    cosine = (normalize(profiles[left]) * normalize(profiles[right])).sum(1).mean()
    return float(np.clip(np.sin(cosine * np.pi / 2) if profiles.shape[1] == 1 else cosine, 0, 1))


def _agreement(profiles: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The sum of the products of each group's pairs, over the root of their number."""
    profiles, n = tempered(profiles, np.ones(len(codes)), codes), np.bincount(codes)
    pairs = (group_means(profiles, codes) ** 2).sum(1) * n**2 - np.bincount(codes, (profiles**2).sum(1))
    return pairs / np.sqrt(np.maximum(n * (n - 1), 1))


def _strongest(strength: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return pd.Series(strength).groupby(codes).idxmax().to_numpy()
