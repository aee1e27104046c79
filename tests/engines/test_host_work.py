"""What the host does for a GPU, counted without one. On an H100 each operation took it 20 µs."""

import numpy as np
import pytest

import gmm_accel as ga
from gmm_accel._engines import cards as compiling
from gmm_accel._search import large

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from tests.stand_in import rows_for, standing_in  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def counted(model, X, **given):
    with standing_in() as card:
        model.fit(X, **given)
    return card


def of_one_pass(X, k, few=12, more=18, **settings):
    """The mean counts of a default fit's later passes."""
    settings |= {"means_init": np.nan_to_num(X[:k].numpy()), "random_state": 0}
    first, second = (
        counted(ga.GaussianMixture(k, tol=0, max_iter=passes, **settings), X)
        for passes in (few, more)
    )
    return {what: (n - first.counts[what]) / (more - few) for what, n in second.counts.items()}


@pytest.mark.parametrize(("d", "k", "kind"), [(32, 32, "full"), (40, 256, "diag"), (2, 8, "full")])
def test_a_pass_makes_few_operations_and_waits_once(d, k, kind):
    counts = of_one_pass(rows_for(100_000, d, k), k, covariance_type=kind)
    assert counts["launches"] >= 1
    assert counts["operations"] + counts["launches"] <= 60
    assert counts["waits"] <= 1.5


@pytest.mark.parametrize(("d", "k", "kind"), [(128, 16, "full"), (200, 200, "diag")])
def test_a_model_that_stays_on_the_card_is_updated_in_few_operations(d, k, kind):
    counts = of_one_pass(rows_for(5000, d, k), k, 6, 12, covariance_type=kind)
    assert counts["operations"] <= 40
    assert counts["launches"] <= 12
    assert counts["waits"] <= 0.5


@pytest.mark.parametrize("updated_on_the_card", [False, True])
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_large_fit_waits_once_for_each_block(monkeypatch, kind, updated_on_the_card):
    def step(*given):
        before = card.counts.copy()
        update = on_a_block(*given)
        each.append(card.counts - before)
        return update

    each, on_a_block = [], large.on_a_block
    monkeypatch.setattr(large, "on_a_block", step)
    monkeypatch.setattr(large, "_is_large", lambda problem: True)
    if updated_on_the_card:
        monkeypatch.setattr("gmm_accel._search.problem._SMALL_UPDATE", 0)
    with standing_in() as card:
        model = ga.GaussianMixture(4, covariance_type=kind, random_state=0)
        model.fit(rows_for(200_000, 9, 4, gap=1.5))
    assert len(each) > 20
    assert np.median([counts["waits"] for counts in each]) == 1
    assert np.median([counts["operations"] for counts in each]) <= 50  # with the drawing
    assert card.launched <= card.checked


def test_a_whole_default_fit_of_a_million_rows_keeps_to_its_budget():
    X, model = rows_for(1_000_000, 32, 32), ga.GaussianMixture(32, random_state=0)
    card = counted(model, X)
    assert model.engine_ == "triton"
    assert card.work <= 3000  # ten seeds take up to 2,600, and up to 50 waits
    assert card.counts["waits"] <= 55
    assert card.launched <= card.checked


def test_no_download_grows_with_the_rows():
    """The search keeps the worst 2% of the rows, up to a limit that both these sizes reach."""
    model = ga.GaussianMixture(8, random_state=0, max_iter=6)
    fewer, more = (counted(model, rows_for(n, 4, 4)) for n in (850_000, 1_700_000))
    assert 0 < more.largest_download <= 1.1 * fewer.largest_download


def punctured(X, fraction):
    return X.masked_fill(torch.tensor(np.random.default_rng(0).random(X.shape) < fraction), np.nan)


def test_missing_values_are_grouped_once_and_take_few_passes():
    X = punctured(rows_for(20_000, 32, 4), 0.02)
    counts = of_one_pass(X, 4, 2, 4, missing="marginalize", accelerate=False)
    assert counts["passes"] <= 6
    assert counts["bytes"] < X.shape[0] * 32


FITS = {
    "full": lambda X: ga.GaussianMixture(17, random_state=0).fit(X).predict_proba(X),
    "by column": lambda X: ga.GaussianMixture(3, random_state=0).fit(X.T.contiguous().T).score(X),
    "weights": lambda X: ga.StudentMixture(3, background=True, max_iter=5, n_init=2).fit(
        X[1:, :5], sample_weight=X[1:, 0].abs()
    ),
    "missing": lambda X: ga.GaussianMixture(3, missing="marginalize", max_iter=3, n_init=1).fit(
        punctured(X, 0.01)
    ),
    "sweep": lambda X: ga.select_model(X, n_components=range(2, 5), random_state=0),
    "batch": lambda X: ga.fit_batch(X[:, :3].reshape(10, -1, 3), 3, random_state=0),
}


@pytest.mark.parametrize("name", FITS)
def test_the_first_use_check_runs_every_binary_that_a_fit_launches(name):
    X = rows_for(3000, 11, 3)
    with standing_in() as card:
        FITS[name](X)
    assert card.launched
    assert card.launched <= card.checked


def test_a_fit_on_a_card_does_not_need_the_native_engine(monkeypatch):
    monkeypatch.setattr("gmm_accel._engines.selection._has_native", lambda: False)
    model = ga.GaussianMixture(3, random_state=0)
    counted(model, rows_for(3000, 11, 3))
    assert model.engine_ == "triton"
    assert np.allclose(model.weights_, 1 / 3, atol=0.03)


@pytest.mark.parametrize("verbose", [0, 1])
def test_the_wait_for_the_compiler_is_explained_once(verbose, monkeypatch, capsys):
    monkeypatch.setattr(compiling, "_launched", set())
    X = rows_for(500, 2, 2)
    for _ in range(2):
        counted(ga.GaussianMixture(2, verbose=verbose, random_state=0), X)
    assert capsys.readouterr().err.count("Compiling GPU kernels") == verbose
