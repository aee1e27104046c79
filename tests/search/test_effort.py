"""The search's effort follows the evidence: in one fit, in a sweep of models, and in a batch."""

import numpy as np
import pytest
from sklearn import mixture
from sklearn.datasets import load_breast_cancer, load_iris, load_wine

import gmm_accel as ga
from gmm_accel import GaussianMixture
from gmm_accel._data.dataset import Dataset, as_source
from gmm_accel._model.block import Block
from gmm_accel._model.covariance import covariance_type_named
from gmm_accel._model.families.gaussian import Gaussian
from gmm_accel._model.parameters import Parameters
from gmm_accel._search import search, starts, sweep
from gmm_accel._search.posing import pose
from gmm_accel._search.spec import FitOptions, ModelSpec
from tests.search.test_search import agreement, lattice, planted


@pytest.fixture
def effort(monkeypatch):
    """Counts of the starts that are made, and of the calls of split and merge."""
    counts = {"starts": 0, "split and merge": 0}
    make, split_and_merge = starts.Starter.make, search.split_and_merge

    def counted_make(starter, some):
        counts["starts"] += len(some) * starter.problem.n_sets
        return make(starter, some)

    def counted_moves(runner, run):
        counts["split and merge"] += 1
        return split_and_merge(runner, run)

    monkeypatch.setattr(starts.Starter, "make", counted_make)
    monkeypatch.setattr(search, "split_and_merge", counted_moves)
    return counts


def test_an_easy_table_gets_a_few_starts_and_nothing_more(effort):
    X, labels = planted([600] * 2, 12, 4)
    assert agreement(GaussianMixture(2, random_state=0).fit(X), X, labels) == 1
    assert effort["starts"] <= 5
    assert effort["split and merge"] == 0


def test_a_small_hard_table_gets_many_starts(effort):
    GaussianMixture(8, random_state=0).fit(load_iris().data)
    assert effort["starts"] > 30
    assert effort["split and merge"] == 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("haste", [{"max_iter": 10}, {"tol": 0.05}])
def test_a_user_in_a_hurry_gets_fewer(effort, haste):
    GaussianMixture(8, random_state=0, **haste).fit(load_iris().data)
    assert effort["starts"] <= 18


@pytest.mark.parametrize(("k", "mclusts"), [(2, 22974.8), (3, 24864.0), (4, 26197.1)])
def test_a_table_with_fewer_rows_than_parameters_reaches_mclusts_likelihood(k, mclusts):
    X = load_breast_cancer().data
    assert len(X) * GaussianMixture(k, random_state=0).fit(X).score(X) > mclusts - 1


def test_groups_that_overlap_in_twenty_columns_are_fitted_as_well_as_by_scikit_learn():
    X, _ = planted([500] * 6, 20, 1, seed=1)
    ours, theirs = (m.GaussianMixture(6, random_state=0).fit(X).score(X) for m in (ga, mixture))
    assert ours > theirs - 1e-3


def test_two_rare_groups_under_one_component_are_parted():
    """No sample holds enough of their rows to show that they are two."""
    rng, sizes = np.random.default_rng(0), [60_000, 60_000, 60_000, 40, 60]
    centres = np.array([[0, 0, 0], [8, 0, 0], [0, 8, 0], [30, 30, 0], [30, 30, 8]])
    X = np.repeat(centres, sizes, axis=0) + rng.normal(size=(sum(sizes), 3))
    model = GaussianMixture(5, random_state=0).fit(X.astype("float32"))
    np.testing.assert_allclose(np.sort(model.weights_)[:2] * len(X), [40, 60], rtol=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_labels_for_some_groups_do_not_cost_the_others(seed):
    X, groups = lattice(7)
    labels = np.where((groups < 5) & (np.arange(len(X)) < 100), groups, -1)
    model = GaussianMixture(49, random_state=seed).fit(X, labels=labels)
    assert agreement(model, X, groups) > 0.995
    assert np.array_equal(model.predict(X[labels >= 0]), labels[labels >= 0])


@pytest.mark.parametrize("estimator", [GaussianMixture, ga.StudentMixture])
@pytest.mark.parametrize("n_init", ["auto", 1])
def test_a_labelled_group_too_rare_for_the_sample_is_kept(estimator, n_init):
    X, labels = np.random.default_rng(0).normal(size=(60_000, 2)), np.full(60_000, -1)
    X[30_000:30_006] += 20
    labels[30_000:30_006], labels[:10] = 1, 0
    model = estimator(2, n_init=n_init, random_state=0).fit(X, labels=labels)
    np.testing.assert_allclose(model.means_[1], X[30_000:30_006].mean(axis=0), atol=1)


def test_a_sweep_searches_only_the_cells_that_may_win(monkeypatch):
    searched, best_start = [], search.best_start

    def noted(problem):
        searched.append((problem.family.kind.name, problem.n_components))
        return best_start(problem)

    monkeypatch.setattr(search, "best_start", noted)
    X = load_iris().data
    selection = ga.select_model(X, covariance_types="all", random_state=0)
    assert len(selection.table) == 14 * 9
    assert {("VEV", 2), ("VEV", 3)} <= set(searched)
    assert len(searched) < 12
    assert selection.best.bic(X) == pytest.approx(561.7, abs=0.1)  # mclust's choice


def test_types_that_coincide_on_one_column_are_fitted_once(monkeypatch):
    fitted, fit = [], sweep.Sweep.fit
    monkeypatch.setattr(sweep.Sweep, "fit", lambda *given: fitted.append(1) or fit(*given))
    X = planted([80, 70], 1, 5)[0]
    table = ga.select_model(X, range(1, 5), covariance_types="all", random_state=0).table
    assert len(fitted) == 2 * 3
    for row in table[::5]:
        assert row["n_parameters"] == row["n_components"] * 2 + (
            row["n_components"] - 1 if row["covariance_type"][0] == "V" else 0
        )
    at_two = {row["covariance_type"]: row["bic"] for row in table if row["n_components"] == 2}
    for kind in ("EVV", "VEE"):
        alone = GaussianMixture(2, covariance_type=kind, random_state=0).fit(X)
        assert at_two[kind] == pytest.approx(alone.bic(X), abs=0.1)


@pytest.mark.parametrize("sizes", [range(30, 40), (18, 36, 40, 45, 50)])
def test_a_sweep_finds_the_number_of_many_groups(sizes):
    X, _ = lattice(6, 40)
    selection = ga.select_model(X, sizes, covariance_types="diag", random_state=0)
    assert selection.best.n_components == 36


def test_each_set_of_a_batch_is_fitted_about_as_well_as_alone():
    """The sets are corners of a room: three flat walls, with a little noise."""
    rng = np.random.default_rng(0)
    points = rng.random((30, 300, 3)) * (np.arange(3) != rng.integers(3, size=(30, 300, 1)))
    sets = points + 0.003 * rng.normal(size=points.shape)
    together = ga.fit_batch(sets, 3, random_state=0).mean_log_likelihood
    alone = [GaussianMixture(3, random_state=0).fit(X).score(X) for X in sets]
    np.testing.assert_allclose(together, alone, atol=0.01)


@pytest.mark.parametrize("background", [False, True])
def test_only_the_hard_sets_of_a_batch_get_more(effort, background):
    hard, groups = lattice(5, 20)
    easy = np.column_stack(np.divmod(groups, 5)) * 1e3 + hard
    sets = np.stack([easy] * 7 + [hard])
    fit = ga.fit_batch(sets, 25, covariance_type="diag", background=background, random_state=0)
    assert effort["starts"] < 8 * 12
    means = np.asarray(fit.mixture[7].means)
    assert len(np.unique(np.round(means / 9), axis=0)) == 25


def test_the_manuals_low_rank_example_converges_in_a_few_hundred_passes():
    model = GaussianMixture(3, covariance_type="low_rank", rank=2, random_state=0)
    assert model.fit(load_wine().data).converged_
    assert model.n_iter_ < 300


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_residual_variance_near_zero_does_not_stall_a_factor_analysis(dtype):
    """With one factor that is a column itself, the others' regressions on it are the optimum."""
    rng = np.random.default_rng(3)
    factor, noise, other, third = rng.normal(size=(4, 400, 1))
    X = factor + np.hstack([0 * noise, noise, 0.3 * other - noise, third])
    covariances = np.cov(X.T, bias=True)
    left = np.diag(covariances)[1:] - covariances[0, 1:] ** 2 / covariances[0, 0]
    best = -(np.log(covariances[0, 0]) + np.log(left).sum() + 4 * np.log(2 * np.pi * np.e)) / 2
    model = GaussianMixture(covariance_type="low_rank", rank=1).fit(X.astype(dtype))
    assert model.converged_
    assert model.n_iter_ < 150
    assert model.score(X) == pytest.approx(best, abs=1e-4)
    assert np.diff(model.lower_bounds_).min() > -1e-5


@pytest.mark.parametrize(("dtype", "tiny"), [("float64", 1e-9), ("float32", 1e-50)])
def test_rows_of_tiny_weight_do_not_crowd_the_others_out_of_the_starts(dtype, tiny):
    X = planted([1000] * 8, 3, 8)[0].astype(dtype)
    weights = np.where(np.arange(len(X)) < 200, 1, tiny)
    weighted = GaussianMixture(8, covariance_type="diag", random_state=0)
    alone = GaussianMixture(8, covariance_type="diag", random_state=0).fit(X[:200])
    assert weighted.fit(X, sample_weight=weights).score(X[:200]) > alone.score(X[:200]) - 0.01


def test_a_few_rows_beside_one_that_is_repeated_get_a_component():
    X = np.zeros((8000, 2))
    X[:20] = np.random.default_rng(1).normal(size=(20, 2)) + 5
    found = GaussianMixture(2, random_state=0).fit_predict(X)
    assert not found[20:].any()
    assert found[:20].mean() >= 0.9


@pytest.mark.parametrize("seed", range(3))
def test_a_refined_start_does_not_depend_on_the_others_in_its_batch(seed):
    spec = ModelSpec(4, Gaussian(covariance_type_named("full")))
    dataset = Dataset.of(as_source(Block(rows=load_wine().data)), 4)
    problem = pose(spec, dataset, FitOptions(random_state=seed))
    starter = starts.Starter(problem, Parameters(weights=None, means=None))
    alone, among = starter.make(range(1, 2)), starter.make(range(4))
    np.testing.assert_allclose(alone.parameters.means[0], among.parameters.means[1], rtol=1e-9)
