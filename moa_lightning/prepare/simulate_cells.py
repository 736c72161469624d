"""Drawing simulated five-channel cells from their traits. A cartoon: it proves nothing about biology."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import expit

CHANNELS = ("DNA", "ER", "RNA", "AGP", "Mito")

# Each trait's typical value, and the natural logarithm of its change per unit. Lengths are in crop widths.
TRAITS = {
    "cell_size": (0.23, 0.12),
    "elongation": (0.35, 0.35),
    "ruffling": (0.07, 0.35),
    "nucleus_size": (0.10, 0.11),
    "nucleus_lobes": (0.05, 0.45),
    "dna": (1.0, 0.16),
    "dna_foci": (0.15, 0.40),
    "er": (1.0, 0.16),
    "vacuoles": (0.15, 0.40),
    "rna": (1.0, 0.16),
    "nucleoli": (0.022, 0.18),
    "actin": (1.0, 0.16),
    "actin_clumps": (0.20, 0.40),
    "cortex": (0.45, 0.30),
    "golgi": (0.035, 0.20),
    "mito": (1.0, 0.16),
    "mito_grain": (0.45, 0.25),
    "mito_spread": (0.16, 0.20),
}


def draw_cells(units: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Cells × traits, in units from the typical, to noise-free cells × channels × size × size near 0 to 1."""
    n = len(units)
    trait = {
        name: (typical * np.exp(step * column)).astype(np.float32)[:, None, None]
        for (name, (typical, step)), column in zip(TRAITS.items(), units.T, strict=True)
    }

    def each(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (n, 1, 1)).astype(np.float32)

    def grain(width: float) -> np.ndarray:
        field = gaussian_filter(rng.standard_normal((n, size, size), np.float32), width * size, axes=(1, 2))
        return field / field.std()

    def outline(angle: np.ndarray, waves: range) -> np.ndarray:
        ripples = sum((np.cos(k * angle + each(0, 2 * np.pi)) for k in waves), np.zeros_like(angle))
        return ripples / np.float32(len(waves) ** 0.5)

    def spot(away: np.ndarray, width: np.ndarray) -> np.ndarray:
        turn = each(0, 2 * np.pi)
        return np.exp(-((u - away * np.cos(turn)) ** 2 + (v - away * np.sin(turn)) ** 2) / (2 * width**2))

    axis = np.linspace(-0.5, 0.5, size, dtype=np.float32)
    y, x, turn = axis[:, None] + each(-0.02, 0.02), axis + each(-0.02, 0.02), each(0, np.pi)
    u, v = x * np.cos(turn) + y * np.sin(turn), y * np.cos(turn) - x * np.sin(turn)
    angle, radius, stretch = np.arctan2(v, u), np.hypot(u, v), np.sqrt(1 + trait["elongation"])

    nucleus_edge = trait["nucleus_size"] * np.exp(
        np.minimum(trait["nucleus_lobes"], 0.3) * outline(angle, range(2, 5))
    )
    nucleus = expit((nucleus_edge - np.hypot(u / stretch**0.4, v * stretch**0.4)) / 0.008)
    cell_edge = trait["cell_size"] * np.exp(np.minimum(trait["ruffling"], 0.3) * outline(angle, range(3, 8)))
    depth = np.maximum(cell_edge, 1.2 * trait["nucleus_size"]) - np.hypot(u / stretch, v * stretch)
    body = np.maximum(expit(depth / 0.01), nucleus)
    cytoplasm = body * (1 - 0.75 * nucleus)

    def specks(width: float) -> np.ndarray:
        return np.maximum(grain(width) - 0.8, 0)

    nucleoli = sum(spot(trait["nucleus_size"] * each(0.2, 0.6), trait["nucleoli"]) for _ in range(2))
    golgi = spot(trait["nucleus_size"] * 1.4, trait["golgi"])
    cortex = trait["cortex"] * np.exp(-((depth - 0.015) ** 2) / 0.0006)
    channels = [
        trait["dna"] * nucleus * (1 + 3 * trait["dna_foci"] * specks(0.015)),
        trait["er"] * cytoplasm * np.exp(-radius / 0.4 - 4 * trait["vacuoles"] * specks(0.03)),
        trait["rna"] * (0.4 * body + nucleus * (0.15 + 0.8 * nucleoli)),
        trait["actin"] * body * (0.4 + cortex + 0.6 * golgi + 2 * trait["actin_clumps"] * specks(0.02)),
        trait["mito"]
        * cytoplasm
        * np.exp(trait["mito_grain"] * grain(0.016) - radius**2 / (4 * trait["mito_spread"] ** 2)),
    ]
    return np.stack(channels, axis=1)


def add_neighbours(cells: np.ndarray, wells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Half of the crops show, at one edge, the side of the cell before them in the same well."""
    size, crowded = cells.shape[-1], cells.copy()
    for cell in np.flatnonzero((wells[1:] == wells[:-1]) & (rng.random(len(cells) - 1) < 0.5)) + 1:
        width = int(size * rng.uniform(0.35, 0.5))
        turned = np.rot90(crowded[cell], int(rng.integers(4)), axes=(1, 2))
        turned[:, :, :width] += cells[cell - 1, :, :, -width:]
    return crowded
