import numpy as np
import pytest
import tifffile

from moa_lightning.prepare.nuclei import find_nuclei
from moa_lightning.prepare.reading import read_image


@pytest.fixture(scope="module")
def stain(real_data):
    return tifffile.imread(real_data / "cpjump1_fields/Images/r04c14f05p01-ch5sk1fk1fl1.tiff")


@pytest.mark.parametrize("radius", [3, 6, 15, 30])
def test_nuclei_are_found_at_any_magnification(microscope, radius):
    shape = (radius * 16, radius * 20)
    places = microscope.places(shape, radius * 5)
    found = find_nuclei(microscope.field(places, shape, radius)[0])
    assert len(found) == len(places)
    assert np.abs(found.centres[:, None] - places).max(axis=2).min(axis=0).max() < max(1, radius / 10)


def test_touching_nuclei_are_split_and_long_ones_are_not(microscope):
    pair, long = [(40, 50), (40, 67)], [(110, x) for x in range(60, 76)]
    found = find_nuclei(microscope.field([*pair, *long, (40, 140), (110, 150)], radius=10)[0])
    assert (found.centres[:, 0] < 80).sum() == 3
    assert (found.centres[:, 0] > 80).sum() == 2


@pytest.mark.parametrize(
    ("background", "noise", "dtype"),
    [
        (300, 10, "uint16"),
        (3000, 0, "uint16"),
        (0, 20, "uint16"),
        (2, 1, "uint8"),
        (0, 0, "uint8"),
        (0.1, 0.01, "f4"),
    ],
)
def test_an_empty_field_has_no_phantoms(background, noise, dtype):
    y, x = np.mgrid[-1:1:400j, -1:1:400j]
    image = background * (1 - 0.3 * (x**2 + y**2)) + np.random.default_rng(0).normal(0, noise, x.shape)
    image[50, 70] = 250  # a hot pixel
    assert len(find_nuclei(image.clip(0).astype(dtype))) == 0


def test_detection_does_not_depend_on_gain_or_bit_depth(stain):
    versions = [stain, stain // 64, stain * 2, (stain // 128).astype(np.uint8), stain / 65535]
    counts = [len(find_nuclei(image)) for image in versions]
    assert min(counts) >= 96
    assert max(counts) - min(counts) <= 3


def test_haze_in_a_real_empty_region_is_not_taken_for_nuclei(stain):
    usual = find_nuclei(stain)
    empty = find_nuclei(np.ascontiguousarray(stain[960:]))
    assert len(empty.without_dirt(np.median(usual.radii), np.median(usual.heights))) == 0


def test_f1_on_labelled_nuclei(real_data):
    hits = total = 0
    for path in sorted((real_data / "dsb2018_nuclei/images").iterdir()):
        labels = read_image(path.parents[1] / "labels" / path.name)
        y, x = np.rint(find_nuclei(read_image(path)).centres).astype(int).T
        hits += np.count_nonzero(np.unique(labels[y, x]))
        total += len(y) + np.count_nonzero(np.bincount(labels.ravel())[1:])
    assert 2 * hits / total >= 0.92
