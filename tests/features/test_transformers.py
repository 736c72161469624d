import logging

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from moa_lightning import Design, Screen, UserError
from moa_lightning.features.normalise import ControlRatio, ControlZScore, LogScale
from moa_lightning.features.reference import (
    control_means,
    control_medians,
    plate_references,
    references,
    report_borrowing,
)
from moa_lightning.features.select import DropCorrelated, DropUninformative
from moa_lightning.features.sphere import Sphere, whitening


def layout(controls, treated=4, sites=1, line="A", batches=None):
    """A plate for each number of control wells in `controls`."""
    rows = [
        (line, (batches or "1" * 9)[plate], f"P{plate}", f"A{well + 1:02d}", str(site), name)
        for plate, n in enumerate(controls)
        for well, name in enumerate(["DMSO"] * n + ["drug"] * treated)
        for site in range(sites)
    ]
    table = pd.DataFrame(rows, columns=["cell_line", "batch", "plate", "well", "site", "compound"])
    features = pd.DataFrame({"area": np.random.default_rng(ord(line)).random(len(table))})
    return Screen(table.assign(concentration=np.nan, moa=None), "image", Design(), features)


def noise(screen, features, seed=0):
    return np.random.default_rng(seed).normal(10, 1, (len(screen), features)).astype(np.float32)


def test_a_plate_with_under_three_controls_borrows_from_its_batch_then_its_line(caplog):
    screen = layout([3, 2, 0, 1], batches="1122")
    found = plate_references(screen.metadata, screen.is_control)
    assert [(plate.source, len(plate.controls)) for plate in found] == [
        ("plate", 3),
        ("batch", 5),
        ("line", 6),
        ("line", 6),
    ]
    with caplog.at_level(logging.WARNING):
        report_borrowing(screen.metadata, screen.is_control)
    assert "whole batch: P1" in caplog.text
    assert "whole cell line: P2, P3" in caplog.text


def test_a_line_never_borrows_another_lines_controls():
    table = pd.concat([layout([4]).metadata, layout([0], line="B").metadata], ignore_index=True)
    with pytest.raises(UserError, match="no negative control wells in cell line B"):
        plate_references(table, Screen(table, "image").is_control)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(st.lists(st.integers(0, 6), min_size=1, max_size=3).filter(any), st.integers(0, 99))
def test_control_centres_are_the_naive_ones_with_each_control_left_out(controls, seed):
    screen = layout(controls)
    values = noise(screen, 3, seed)
    values[np.random.default_rng(seed).random(len(values)) < 0.2, 0] = np.nan
    medians = control_medians(values, screen.metadata, screen.is_control)
    means = control_means(values, screen.metadata, screen.is_control, np.ones(len(values)))
    for reference in references(screen.metadata, screen.is_control):
        for found, naive in [(medians, np.nanmedian), (means, np.nanmean)]:
            expected = naive(values[reference.controls], axis=0)
            known = ~np.isnan(expected)
            np.testing.assert_allclose(found[reference.rows[0], known], expected[known], rtol=1e-5)


@pytest.mark.parametrize("robust", [False, True])
def test_controls_that_are_all_zero_give_sane_scores(robust):
    screen = layout([3], treated=1)
    values = np.array([[0], [0], [0], [1]], np.float32)
    scores = ControlZScore(robust).fit_transform(values, screen=screen)
    assert (scores[:3] == 0).all()
    assert 1 < scores[3, 0] < 100


def test_a_control_median_of_zero_divides_to_a_missing_value():
    screen = layout([3], treated=1)
    values = np.array([[0, 2], [0, 2], [0, 2], [1, 3]], np.float32)
    ratios = ControlRatio().fit_transform(values, screen=screen)
    assert np.isnan(ratios[:, 0]).all()
    assert ratios[3, 1] == 1.5


def test_a_missing_value_spoils_neither_its_row_nor_its_column():
    screen = layout([12])
    values = noise(screen, 4)
    clean = ControlZScore().fit_transform(values, screen=screen)
    values[[0, 13], 1] = np.nan
    scores = ControlZScore().fit_transform(values, screen=screen)
    assert scores[13, 1] == 0
    np.testing.assert_allclose(scores[:, [0, 2, 3]], clean[:, [0, 2, 3]], atol=1e-5)
    np.testing.assert_allclose(scores[14:, 1], clean[14:, 1], atol=0.5)


def test_one_spoiled_control_well_does_not_shift_its_plate():
    screen = layout([8, 8])
    values = noise(screen, 20)
    values[0] = 1e6
    scores = ControlZScore().fit_transform(values, screen=screen)[1:12]
    assert abs(scores.mean()) < 0.3
    assert 0.5 < scores.std() < 1.5


def test_a_gain_on_one_plate_changes_nothing():
    screen = layout([8, 8])
    values = noise(screen, 5)
    log = LogScale().fit(values)
    scale = ControlZScore().fit(log.transform(values), screen=screen)
    brighter = values * np.where(screen.metadata["plate"] == "P1", 3, 1)[:, None].astype(np.float32)
    before, after = (scale.transform(log.transform(each), screen) for each in (values, brighter))
    np.testing.assert_allclose(after, before, atol=0.02)


def test_the_logarithm_passes_signed_features_and_new_zeros():
    log = LogScale().fit(np.array([[1, -1], [4, 2]], np.float32))
    found = log.transform(np.array([[0, 5], [-3, -5]], np.float32))
    assert np.isfinite(found).all()
    assert found[:, 1].tolist() == [5, -5]


@pytest.mark.parametrize("sites", [1, 3])
def test_sphered_controls_lie_as_far_out_as_inactive_wells_that_were_not_fitted(sites):
    screen = layout([40 // sites], treated=200 // sites, sites=sites)
    values = noise(screen, 60) - 10
    lengths = np.linalg.norm(Sphere().fit_transform(values, screen=screen), axis=1)
    assert lengths[screen.is_control].mean() == pytest.approx(lengths[~screen.is_control].mean(), rel=0.08)


def test_training_controls_stray_towards_a_phenotype_as_far_as_inactive_wells_do():
    screen, ratios = layout([24], treated=70), []
    for seed in range(5):
        values = noise(screen, 200, seed) - 10
        values[-6:] += 3 * (noise(screen, 200, 99)[0] - 10)
        sphered = Sphere().fit_transform(values, screen=screen)
        towards = sphered @ sphered[-6:].mean(axis=0)
        ratios.append(towards[:24].std() / towards[24:-6].std())
    assert np.mean(ratios) == pytest.approx(1, abs=0.2)


def test_a_new_line_is_whitened_by_its_own_controls():
    old, new = layout([200]), layout([200], line="B")
    sphere = Sphere().fit(noise(old, 4) - 10, screen=old)
    mixed = (noise(new, 4, 1) - 10) @ np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32)
    covariance = np.cov(sphere.transform(mixed, new)[new.is_control].T)
    np.testing.assert_allclose(covariance, np.eye(4), atol=0.15)


def test_whitening_nothing_is_harmless():
    assert np.isfinite(whitening(np.zeros((3, 3)), 0.1)).all()


@pytest.mark.parametrize("missing", [0, 0.05])
def test_selection_leaves_no_constant_feature_and_no_correlated_pair(missing):
    random = np.random.default_rng(0)
    values = random.normal(size=(80, 4)) @ random.normal(size=(4, 30)) + 0.1 * random.normal(size=(80, 30))
    values[random.random(values.shape) < missing], values[:, 3] = np.nan, 7
    assert np.flatnonzero(~DropUninformative().fit(values).get_support()).tolist() == [3]
    values = np.delete(values, 3, axis=1)
    kept = DropCorrelated(0.9).fit(values).get_support()
    alike = (pd.DataFrame(values).corr().abs() > 0.9).to_numpy()
    assert 0 < kept.sum() < 29
    assert (alike[np.ix_(kept, kept)] == np.eye(kept.sum())).all()
    assert alike[np.ix_(~kept, kept)].any(axis=1).all()


def test_robust_scores_agree_with_pycytominer():
    from pycytominer import normalize

    screen = layout([301], treated=20)
    values = noise(screen, 6)
    table = (
        pd.DataFrame(values, dtype=float).add_prefix("Cells_").join(screen.metadata.add_prefix("Metadata_"))
    )
    theirs = normalize(table, samples="Metadata_compound == 'DMSO'", method="mad_robustize")
    theirs = theirs.filter(like="Cells_").to_numpy()[~screen.is_control]
    ours = ControlZScore(robust=True, squash=None).fit_transform(values, screen=screen)[~screen.is_control]
    # The centres are the same. Our MAD is of controls that were each left out of their own median.
    ratio = ours / theirs
    np.testing.assert_allclose(ratio, np.broadcast_to(np.median(ratio, axis=0), ratio.shape), rtol=2e-3)
    np.testing.assert_allclose(ratio, 1, atol=0.03)
