"""What a squared distance looks like when nothing has happened.

For controls it is a scaled F: a chi-square whose scale varies from well to well. A few hundred wells leave
the tail uncertain, so p-values are averaged over all the F distributions that fit, not taken from the best.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import stats
from scipy.special import fdtrc, fdtri, softmax
from sklearn.preprocessing import normalize

MOST_EVIDENCE = 3000  # real wells follow no law exactly: more than this many must not make the tail certain
FEWEST_BY_CHANCE = 12
SMALLEST_P = 1e-300


@dataclass(frozen=True)
class Null:
    shapes: np.ndarray  # candidates × (scale, numerator and denominator degrees of freedom)
    weights: np.ndarray
    median: float
    # Where the fit is too light, as with bubbles and hairs: a squared distance, the share of wells beyond it,
    # and the power by which that share falls.
    tails: tuple[tuple[float, float, float], ...] = ()
    floor: "tuple[float, Null] | None" = None  # no p is below this share of another null's
    body: np.ndarray | None = None  # samples, in order; where p is large, their own ranks give it

    def p(self, squared: np.ndarray, doubt: np.ndarray | float = 1.0) -> np.ndarray:
        """`doubt` weighs the floor."""
        squared = np.maximum(squared, 1e-30)
        p = np.exp(np.interp(np.log(squared), *self._curve, left=0))
        for start, share, power in self.tails:
            p = np.maximum(p, share * (start / np.maximum(squared, start)) ** power)
        if self.floor:
            p = np.maximum(p, doubt * self.floor[0] * self.floor[1].p(squared))
        if self.body is not None:
            ranked = 1 - np.interp(squared, self.body, (np.arange(len(self.body)) + 0.5) / len(self.body))
            p += np.clip(np.log10(p / 0.02), 0, 1) * (np.maximum(ranked, p / 2) - p)
        return np.minimum(p, 1)

    def beyond(self, share: float) -> float:
        """The squared distance that the fit expects this share to exceed."""
        grid, fitted = self._curve
        return float(np.exp(np.interp(-np.log(share), -fitted, grid)))

    def floored(self, chance: np.ndarray, trials: float) -> "Null":
        """With a tail at least as heavy as that of these values, which chance gave in so many trials."""
        if len(chance) < FEWEST_BY_CHANCE:
            return self.checked_on(chance, trials)
        own = fit_null(chance, with_hits=False)
        return replace(self, floor=(min(1, len(chance) / trials), own.checked_on(chance)))

    def checked_on(self, unseen: np.ndarray, trials: float = 0) -> "Null":
        """With a heavier tail if these values, where nothing has happened either, lie far out too often."""
        tails, n = list(self.tails), max(round(trials), len(unseen))
        for share in (0.005, 0.05 / max(n, 20)):
            start = self.beyond(share)
            far = unseen[unseen > start]
            if len(far) > 1 and stats.binom.sf(len(far) - 1, n, share) < 0.1:
                tails.append((start, len(far) / n, max(1, (len(far) - 1) / np.log(far / start).sum())))
        return replace(self, tails=tuple(tails))

    @cached_property
    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Logarithms of squared distances, and of their fitted p-values."""
        steps = np.sinh(np.linspace(-3.2, 3.6, 161)) / 8
        grid = np.log(self.median) + steps * np.interp(np.abs(steps), [0, 0.5, 2.3], [1, 2, 8])
        return grid, np.log(np.maximum(self.weights @ _survival(self.shapes, np.exp(grid)), SMALLEST_P))


def fit_bulk(squared: np.ndarray, profiles: np.ndarray, chance: np.ndarray, trials: float) -> Null:
    """From samples, and from the values, out of so many trials, that are known to be chance.

    A real library has effects of every size, which a fitted tail would explain away. So the samples give
    only a normal cloud: its size from their median, its dimensions from the angles between the nearer ones.
    """
    middle = max(float(np.median(squared)), 1e-12)
    near = profiles[squared <= np.quantile(squared, 0.75)]
    directions = normalize(near[:: 1 + len(near) // 500])
    cosines = (directions @ directions.T)[np.triu_indices(len(directions), 1)]
    top = float(np.clip(1 / ((cosines**2).mean() + 1e-9), 1, profiles.shape[1]))
    shapes = np.array([[middle / fdtri(top, 1e6, 0.5), top, 1e6]])
    null = Null(shapes, np.ones(1), middle).floored(chance, trials)
    return replace(null, body=np.sort(squared[null.p(squared) > 0.1 / len(squared)]))


def fit_null(squared: np.ndarray, *, with_hits: bool, freedom: float | None = None) -> Null:
    """From reference wells. If there are hits among them, only the body of the distribution is used.

    `freedom` fixes the numerator's degrees of freedom: 1 for a squared score.
    """
    squared = np.maximum(squared, 1e-12)
    cut = _end_of_body(squared, freedom) if with_hits else np.inf
    body = squared[squared <= cut]
    shares = [0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98, 0.993, 0.998]
    inner = np.unique(np.quantile(body, shares))
    edges = np.concatenate([[0], inner[inner < cut], [cut]])
    counts = np.histogram(body, edges)[0] * min(1, MOST_EVIDENCE / len(body))

    # A grid over the log median, the log of the variance of log distances, and the tail's share of it.
    centre = np.array([np.log(np.median(body)), np.log(np.log(body).var() + 1e-4)])
    reach = np.array([np.log(body).std() + 0.01, 2.0])
    fattest = 1 / 8 if with_hits else 1 / 3  # the body says little of the tail: `checked_on` sees to that
    for _ in range(4):
        axes = [middle + side * np.linspace(-1, 1, 11) for middle, side in zip(centre, reach, strict=True)]
        if freedom is None:
            points = np.stack(np.meshgrid(*axes, np.linspace(0.04, 0.96, 8)), -1).reshape(-1, 3)
            spread, tail = np.exp(points[:, 1]), points[:, 2]
            top, bottom = _freedom(spread * (1 - tail)), _freedom(spread * tail)
        else:
            points = np.stack(np.meshgrid(axes[0], 1 / np.linspace(0.005, fattest, 16)), -1).reshape(-1, 2)
            top, bottom = np.full(len(points), freedom), points[:, 1]
        shapes = np.column_stack([np.exp(points[:, 0]) / fdtri(top, bottom, 0.5), top, bottom])
        mass = np.maximum(-np.diff(_survival(shapes, edges), axis=1), 1e-30)
        weights = softmax(np.log(mass / mass.sum(1, keepdims=True)) @ counts)
        centre = weights @ points[:, :2]
        reach = np.maximum(3.5 * np.sqrt(weights @ (points[:, :2] - centre) ** 2), reach / 3)
    likely = weights > 1e-3 * weights.max()
    return Null(shapes[likely], weights[likely] / weights[likely].sum(), float(np.exp(centre[0])))


def upper_tail(
    scores: np.ndarray, reference: np.ndarray, *, with_hits: bool, unseen: np.ndarray
) -> np.ndarray:
    """One-sided p-values of signed scores. Each side of the reference's centre has a fit of its own.

    `unseen` are differences between replicates, on the scale of the scores, to check the fit on.
    """
    body = reference
    for _ in range(3 if with_hits else 0):
        width = stats.median_abs_deviation(body, scale="normal")
        body = reference[np.abs(reference - np.median(body)) <= 3.5 * width]
    offsets, known = scores - np.median(body), reference - np.median(body)
    p = np.full(len(scores), 0.5)
    for sign in (1, -1):
        side = known[sign * known > 0] if len(known) >= 40 else known[known != 0]
        if len(side) >= 2:
            half = fit_null(side**2, with_hits=with_hits, freedom=1).checked_on(unseen**2).p(offsets**2) / 2
            p = np.where(sign * offsets > 0, half if sign > 0 else 1 - half, p)
    return p


def in_body(squared: np.ndarray) -> np.ndarray:
    """Which of these distances belong with the rest, where up to a third may be hits."""
    return squared <= _end_of_body(np.maximum(squared, 1e-12), None)


def _end_of_body(squared: np.ndarray, freedom: float | None) -> float:
    if freedom is not None:
        body = squared
        for _ in range(3):
            cut = np.median(body) * stats.chi2.isf(0.001, freedom) / stats.chi2.median(freedom)
            body = squared[squared <= cut]
        return float(cut)
    # Hits lie above the median, so the width is read from below it.
    logs = body = np.log(squared)
    for _ in range(4):
        low, middle = np.quantile(body, [0.16, 0.5])
        cut = middle + 3.2 * (middle - low) + 1e-9
        body = logs[logs <= cut]
    return float(np.exp(cut))


def _freedom(variance: np.ndarray) -> np.ndarray:
    """Nearly the degrees of freedom of a chi-square whose logarithm has this variance."""
    return 2 / variance + 1 / (1 + np.sqrt(variance) / 6)


def _survival(shapes: np.ndarray, squared: np.ndarray) -> np.ndarray:
    scale, top, bottom = shapes.T[:, :, None]
    return fdtrc(top, bottom, squared / scale)
