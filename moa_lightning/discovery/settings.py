"""The choices that a screen's analysis leaves to the user."""

from dataclasses import dataclass

from moa_lightning.errors import UserError, not_among

NO_NETWORK = (
    "A screen's classifier works on features: give model=mlp, forest, svm, linear or gbt. For a network's "
    "view of the cells, give data.path= the embeddings.parquet that moa-predict writes."
)
CHOICES = {
    "reference": ["auto", "controls", "bulk"],
    "reduction": ["factors", "pca", "ica"],
    "missing": ["impute", "drop", "mcar"],
    "stop_after": ["A", "B", "C", "D"],
    "inputs": ["features", "pca", "ica"],
}


@dataclass(frozen=True)
class Settings:
    reference: str = "auto"
    reduction: str = "factors"
    components: int | None = None  # None: as many as stand out from noise
    missing: str = "impute"
    correct_position: bool = True
    fdr: float = 0.05
    min_effect: float = 2.0  # in standard deviations of the reference wells
    toxic_below: float = 0.3  # of the plate's usual cell count
    n_clusters: int | None = None  # None: by silhouette
    inputs: str = "features"  # what the classifier sees
    sample: int = 50_000  # cells to train and test on
    search: int = 3  # settings tried by the random search, the model's own among them
    use_labels: bool = True  # whether a label column takes the place of stage B's classes
    stop_after: str = "D"
    seed: int = 0

    def __post_init__(self) -> None:
        for key, choices in CHOICES.items():
            if getattr(self, key) not in choices:
                raise not_among(key, getattr(self, key), "a choice of that setting", choices)
        for key, least in {"components": 1, "n_clusters": 1, "sample": 100, "search": 1, "seed": 0}.items():
            value = getattr(self, key)
            automatic = value is None and key in ("components", "n_clusters")
            if not automatic and not (isinstance(value, int) and value >= least):
                raise UserError(f"{key}={value} should be a whole number, {least} or more.")
        for key, limit in {"fdr": 1, "toxic_below": 1, "min_effect": 1000}.items():
            value = getattr(self, key)
            if not (isinstance(value, int | float) and 0 <= value < limit):
                raise UserError(f"{key}={value} should be a number from 0 to below {limit}.")
        for key in ("correct_position", "use_labels"):
            if not isinstance(getattr(self, key), bool):
                raise UserError(f"{key}={getattr(self, key)} should be true or false.")
