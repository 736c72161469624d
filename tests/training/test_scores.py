import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics

from moa_lightning.evaluation.calibration import fit_temperatures
from moa_lightning.evaluation.metrics import score
from moa_lightning.evaluation.voting import pool, pool_logits


@pytest.mark.filterwarnings("ignore:y_pred contains")
@given(st.integers(0, 10_000))
def test_scores_are_scikit_learns(seed):
    truth, guess = np.random.default_rng(seed).choice(list("abc"), (2, 30))
    found = score(pd.Series(truth), pd.Series(guess), np.arange(30) // 3)
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(truth, guess))
    assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, guess))
    assert found["kappa"] == pytest.approx(metrics.cohen_kappa_score(truth, guess))
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(truth, guess, average="macro"))


def test_more_cells_in_the_same_wells_do_not_narrow_the_interval():
    truth, guess = pd.Series(list("ab") * 10), pd.Series(list("abb") * 6 + ["a", "b"])
    wells = np.arange(20)
    few, many = (score(truth.repeat(n), guess.repeat(n), wells.repeat(n))["ci95"] for n in (1, 100))
    assert many == pytest.approx(few) and few[1] - few[0] > 0.3


def test_the_vote_takes_the_most_common_class_and_breaks_ties_by_probability():
    probabilities = np.array([[0.51, 0.49], [0.51, 0.49], [0.01, 0.99], [0.6, 0.4], [0.1, 0.9]])
    images = np.array([0, 0, 0, 1, 1])
    assert pool_logits(np.log(probabilities), images, "vote")[1].tolist() == [0, 1]
    assert pool_logits(np.log(probabilities), images, "mean")[1].tolist() == [1, 1]


def test_every_cell_is_counted_at_every_level_though_controls_have_no_concentration(panel):
    screen = panel.take(np.arange(len(panel)))
    screen.metadata.loc[screen.is_control, "concentration"] = np.nan
    tables = pool(screen, np.zeros((len(screen), 2)), ["a", "b"])
    assert {level: table["n_cells"].sum() for level, table in tables.items()} == dict.fromkeys(
        ["cell", "image", "well", "treatment"], len(screen)
    )


def test_calibration_undoes_overconfidence(panel):
    classes, random = sorted(panel.labels.dropna().unique()), np.random.default_rng(0)
    screen = panel.take(~panel.is_control)
    logits = 2 * random.normal(size=(len(screen), len(classes)))
    screen.metadata["moa"] = [random.choice(classes, p=p) for p in softmax(logits, axis=1)]
    assert fit_temperatures(screen, 3 * logits, classes, "mean")["cell"] == pytest.approx(3, rel=0.15)
