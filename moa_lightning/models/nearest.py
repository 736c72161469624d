"""A classifier that answers with the class of the most similar training row."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import pairwise_distances_chunked

SHARPNESS = 10  # logits per unit of cosine similarity, before calibration


class NearestProfile(ClassifierMixin, BaseEstimator):
    """Unlike a vote of one neighbour, it scores every class, so that its answers can be calibrated."""

    def fit(self, values: np.ndarray, y: np.ndarray) -> Self:
        order = np.argsort(y, kind="stable")
        self.classes_, self.starts_ = np.unique(np.asarray(y)[order], return_index=True)
        self.profiles_ = np.asarray(values)[order]
        return self

    def decision_function(self, values: np.ndarray) -> np.ndarray:
        """Rows × classes, from the cosine similarity to each class's nearest row."""
        chunks = pairwise_distances_chunked(values, self.profiles_, metric="cosine", working_memory=128)
        return SHARPNESS * (
            1 - np.vstack([np.minimum.reduceat(chunk, self.starts_, axis=1) for chunk in chunks])
        )

    def predict(self, values: np.ndarray) -> np.ndarray:
        return self.classes_[self.decision_function(values).argmax(1)]
