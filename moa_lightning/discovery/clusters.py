"""Groups of alike profiles: Ward's hierarchy, cut and then refined by k-means."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances, silhouette_score
from sklearn.preprocessing import normalize

MOST_LEAVES = 4000  # the hierarchy's memory goes as their square; k-means places the rest
MOST_CLUSTERS = 30
FEWEST_MEMBERS = 5  # on average, when the number of clusters is chosen
NEARLY_BEST = 0.9  # of the best silhouette


@dataclass(frozen=True)
class Clustering:
    labels: pd.Series  # by the profiles' index, from 1 in the order of the dendrogram
    linkage: np.ndarray  # SciPy's, over the first MOST_LEAVES profiles

    @property
    def tree(self) -> pd.DataFrame:
        return pd.DataFrame(self.linkage, columns=["left", "right", "height", "size"])


def cluster_profiles(profiles: pd.DataFrame, n_clusters: int | None = None, seed: int = 0) -> Clustering:
    """By direction, so that a weak and a strong knockdown of one pathway fall together."""
    if len(profiles) < 2:
        return Clustering(pd.Series(1, profiles.index, name="cluster"), np.empty((0, 4)))
    points = normalize(np.nan_to_num(profiles.to_numpy(float)))
    leaves = points[:MOST_LEAVES]
    linkage = hierarchy.linkage(leaves, "ward")
    cut = hierarchy.fcluster(linkage, n_clusters or _count_clusters(leaves, linkage), "maxclust")
    centres = pd.DataFrame(leaves).groupby(cut).mean().to_numpy()
    labels = KMeans(len(centres), init=centres, n_init=1, random_state=seed).fit_predict(points)
    place = pd.Series(np.argsort(hierarchy.leaves_list(linkage))).reindex(range(len(points)))
    number = place.groupby(labels).median().rank(method="first", na_option="bottom").astype(int)
    return Clustering(pd.Series(number[labels].to_numpy(), profiles.index, name="cluster"), linkage)


def defining_features(z: pd.DataFrame, labels: pd.Series) -> pd.DataFrame:
    """For each cluster, every feature's median z-score and that of the other hits, the most telling first."""
    tables = [pd.DataFrame(columns=["cluster", "size", "feature", "z", "z_others"])]
    for number in np.sort(labels.unique()):
        own = (labels == number).to_numpy()
        table = pd.DataFrame({"z": z[own].median(), "z_others": z[~own].median()}).reset_index(
            names="feature"
        )
        telling = table["z"].abs() + (table["z"] - table["z_others"].fillna(0)).abs()
        tables.append(table.assign(cluster=number, size=own.sum()).iloc[np.argsort(-telling, kind="stable")])
    return pd.concat(tables, ignore_index=True).infer_objects()


def _count_clusters(points: np.ndarray, linkage: np.ndarray) -> int:
    """The most that are nearly as well separated as the best: stage B can merge them, but not split."""
    # Silhouettes favour two halves of any large set, and half of all hits names no one pathway.
    fewest = int(np.clip(round(np.sqrt(len(points) / 10)), 2, MOST_CLUSTERS))
    counts = np.arange(fewest, min(MOST_CLUSTERS, len(points) // FEWEST_MEMBERS) + 1)
    step = 1 + len(points) // 1500
    distances, scores = pairwise_distances(points[::step]), np.zeros(len(counts))
    for at, count in enumerate(counts):
        cut = hierarchy.fcluster(linkage, count, "maxclust")[::step]
        if len(np.unique(cut)) > 1:
            scores[at] = silhouette_score(distances, cut, metric="precomputed")
    return int(counts[scores >= NEARLY_BEST * scores.max()].max()) if (scores > 0).any() else 1
