"""Whether values are missing completely at random (Little 1988)."""

import numpy as np
from scipy import stats

from moa_lightning.features.reference import rows_by_group


def little_mcar(values: np.ndarray) -> float:
    """The p-value of Little's test: small if rows that lack a feature differ in their other features."""
    values = values[np.isfinite(values).any(1)].astype(float)
    values = values[:, np.isfinite(values).any(0)]
    patterns, codes = np.unique(np.isfinite(values), axis=0, return_inverse=True)
    freedom = patterns.sum() - values.shape[1]
    if freedom <= 0:
        return 1.0
    values = (values - np.nanmean(values, 0)) / (np.nanstd(values, 0) + 1e-12)
    groups = list(zip(patterns, rows_by_group(codes), strict=True))
    mean, covariance = _normal_fit(values, groups)
    statistic = 0.0
    for seen, rows in groups:
        offset = values[np.ix_(rows, seen)].mean(0) - mean[seen]
        statistic += len(rows) * offset @ np.linalg.solve(covariance[np.ix_(seen, seen)], offset)
    return float(stats.chi2.sf(statistic, freedom))


def _normal_fit(
    values: np.ndarray, groups: list[tuple[np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """The most likely mean and covariance, by expectation and maximisation."""
    filled, identity = values.copy(), np.eye(values.shape[1])
    mean, covariance = np.zeros(values.shape[1]), identity
    for _ in range(50):
        precision, doubt = np.linalg.inv(covariance), np.zeros_like(identity)
        for seen, rows in groups:
            unknown = np.linalg.inv(precision[np.ix_(~seen, ~seen)])
            slope = -precision[np.ix_(seen, ~seen)] @ unknown
            filled[np.ix_(rows, ~seen)] = mean[~seen] + (values[np.ix_(rows, seen)] - mean[seen]) @ slope
            doubt[np.ix_(~seen, ~seen)] += len(rows) * unknown
        before, mean = covariance, filled.mean(0)
        covariance = ((filled - mean).T @ (filled - mean) + doubt) / len(filled) + 1e-6 * identity
        if np.abs(covariance - before).max() < 1e-4:
            break
    return mean, covariance
