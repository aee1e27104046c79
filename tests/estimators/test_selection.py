"""What `select_model` chooses, keeps and prints."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import entr
from sklearn.datasets import load_wine

import gmm_accel as ga
from tests.helpers import blobs

pytestmark = pytest.mark.filterwarnings("ignore:The largest n_components")
SAMPLES = np.random.default_rng(100).normal(size=(8, 25, 2))


def selected(rows):
    return ga.select_model(rows, range(1, 4), covariance_types="full", random_state=0)


def test_a_handful_of_rows_that_lie_close_by_chance_does_not_win():
    assert [selected(rows).best.n_components for rows in SAMPLES] == [1] * len(SAMPLES)


def test_a_small_group_that_is_far_away_wins():
    rows = np.random.default_rng(0).normal(size=(40, 2))
    rows[:5] += 20
    assert selected(rows).best.n_components == 2


def test_the_best_criterion_wins_where_no_component_is_tiny():
    selection = ga.select_model(load_wine().data, [2, 3], covariance_types="all", random_state=0)
    best = min(selection.table, key=lambda row: row["bic"])
    assert (selection.best.covariance_type, selection.best.n_components) == ("VVE", 3)
    assert (best["covariance_type"], best["n_components"]) == ("VVE", 3)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("width", [1, 3])
def test_every_model_is_kept_with_the_figures_of_its_row(width):
    rows = blobs(n=200, d=width, k=2)[0]
    selection = ga.select_model(rows, [1, 2], covariance_types="all", random_state=0)
    assert any(model is selection.best for model in selection.models.values())
    for row in selection.table:
        model = selection.models[row["covariance_type"], row["n_components"]]
        deviance, size = -400 * model.score(rows), row["n_parameters"]
        assert model.covariance_type == row["covariance_type"]
        assert model.bic(rows) == pytest.approx(row["bic"])
        assert row["sabic"] == pytest.approx(deviance + size * np.log(202 / 24))
        assert row["caic"] == pytest.approx(deviance + size * (np.log(200) + 1))
        entropy = entr(model.predict_proba(rows)).sum() / (200 * np.log(2))
        assert row["entropy"] == pytest.approx(1 - entropy, abs=1e-6)
        assert f"Entropy {row['entropy']:.3f}" in model.summary()


def test_a_series_is_one_column_with_mclusts_names_for_it():
    series = pd.Series(blobs(d=1, k=2, gap=30)[0][:, 0], name="acidity")
    selection = ga.select_model(series, [1, 2, 3], covariance_types=["E", "V"], random_state=0)
    for name, same in [("E", "tied"), ("V", "full")]:
        wanted = ga.GaussianMixture(2, covariance_type=same).fit(series.to_frame())
        assert selection.models[name, 2].bic(series) == pytest.approx(wanted.bic(series), abs=0.01)
    assert list(selection.best.feature_names_in_) == ["acidity"]
    with pytest.raises(ValueError, match=r"'V' is for one column, but there are 3\. Use 'VVV'"):
        ga.GaussianMixture(covariance_type="V").fit(blobs()[0])


def test_a_summary_shows_every_column_and_drops_an_outdated_entropy():
    model = ga.GaussianMixture(2, covariance_type="diag", random_state=0).fit(blobs(d=30)[0])
    assert "column 24" in model.summary()
    assert "max_columns=None shows all" in model.summary()
    assert "column 30" in model.summary(max_columns=None)
    assert "Entropy" in model.summary()
    model.means_ = model.means_ + 1
    assert "Entropy" not in model.summary()


@pytest.mark.filterwarnings("ignore:The largest rank")
def test_ranks_that_all_give_the_full_model_are_tried_once():
    rows = blobs(n=200, d=4, k=1)[0]
    selection = ga.select_model(rows, 1, covariance_types="low_rank", rank=range(1, 7))
    assert [row["rank"] for row in selection.table] == [1, 2]
    with pytest.raises(ValueError, match='Several ranks need "low_rank"'):
        ga.select_model(rows, 1, rank=[1, 2])
