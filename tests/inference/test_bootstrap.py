"""`bootstrap` against mclust's figures, textbook standard errors, and simulation."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import gmm_accel as ga
from gmm_accel._arrays import records
from gmm_accel._arrays.place import HOST
from gmm_accel._inference.bootstrapping import matched
from gmm_accel._mixture import density_of
from tests.helpers import blobs, error, host

GROUPS = np.arange(400) % 2
X = blobs(n=400, d=2, k=1)[0] + 8 * GROUPS[:, None]
pytestmark = pytest.mark.filterwarnings("error")

# Standard errors of the weights, means and covariances from mclust 6.0.0, with 999 resamples.
# MclustBootstrap stops its EEE refits early, so those are of `me` with a tolerance of 1e-10.
MCLUST = {
    ("faithful", 2, "VVV", "rows"): [
        [0.0286, 0.0286],
        [0.0293, 0.607, 0.0323, 0.462],
        [0.0144, 0.168, 0.168, 4.35, 0.0201, 0.268, 0.268, 4.35],
    ],
    ("faithful", 2, "VVV", "parametric"): [
        [0.0290, 0.0290],
        [0.0269, 0.574, 0.0314, 0.454],
        [0.0102, 0.158, 0.158, 4.95, 0.0188, 0.207, 0.207, 3.83],
    ],
    ("faithful", 2, "VVV", "weights"): [
        [0.0282, 0.0282],
        [0.0296, 0.596, 0.0318, 0.462],
        [0.0140, 0.172, 0.172, 4.25, 0.0199, 0.268, 0.268, 4.21],
    ],
    ("faithful", 3, "EEE", "rows"): [
        [0.0287, 0.0553, 0.0612],
        [0.0274, 0.602, 0.134, 2.56, 0.0528, 0.590],
    ],
    ("acidity", 2, "E", "rows"): [[0.0402, 0.0402], [0.0454, 0.0686], [0.0239]],
}


@pytest.mark.parametrize("case", MCLUST, ids=str)
def test_standard_errors_are_mclusts(table, case):
    name, k, kind, resampling = case
    model = ga.GaussianMixture(k, covariance_type=kind, random_state=0).fit(table(name))
    result = ga.bootstrap(model, table(name), kind=resampling, random_state=0)
    for found, wanted in zip(result.standard_errors.values(), MCLUST[case], strict=False):
        assert np.allclose(found.ravel(), wanted, rtol=0.1)


@pytest.mark.parametrize("kind", ["rows", "weights", "parametric"])
def test_separate_groups_have_the_textbooks_errors(where, kind):
    model = ga.GaussianMixture(2, engine=where.engine, random_state=0).fit(where(X))
    result = ga.bootstrap(model, where(X), n_resamples=300, kind=kind, random_state=0)
    errors, variances = result.standard_errors, np.linalg.diagonal(host(model.covariances_))
    assert np.allclose(host(errors["weights"]), np.sqrt(0.25 / 400), rtol=0.15)
    assert np.allclose(host(errors["means"]), np.sqrt(variances / 200), rtol=0.15)
    assert result.mixture.batch_shape == (300,)
    assert where.owns(errors["means"])
    assert where.owns(result.intervals()["means"])


def test_intervals_cover_the_truth_as_often_as_they_say():
    truth = ga.Mixture([0.4, 0.6], [[0.0], [4.0]], [[[1.0]], [[1.5]]])
    covered = []
    for seed in range(60):
        rows = truth.sample(300, random_state=seed)[0]
        model = ga.GaussianMixture(2, n_init=1, random_state=0).fit(rows)
        ends = ga.bootstrap(model, rows, n_resamples=99, random_state=seed).intervals(0.8)
        for part, (lower, upper) in ends.items():
            covered += list(
                np.ravel((lower < getattr(truth, part)) & (getattr(truth, part) < upper))
            )
    assert 0.7 < np.mean(covered) < 0.88


def _observed(name):
    rng = np.random.default_rng(1)
    return {
        "plain": (X, {}),
        "weights": (X, {"sample_weight": np.arange(400) % 3}),
        "missing": (np.where((rng.random(400) < 0.3)[:, None] & [True, False], np.nan, X), {}),
        "errors": (X, {"error_covariance": rng.uniform(0.1, 0.4, X.shape)}),
        "one error": (X, {"error_covariance": np.full((1, 2), 0.3)}),
        "censored": (X, {"censoring": (np.quantile(X, 0.15, axis=0), None)}),
        "labels": (X, {"labels": np.where(np.arange(400) < 50, GROUPS, -1)}),
        "redundant": (np.column_stack([X, X.sum(axis=1), np.ones(400)]), {}),
    }[name]


@pytest.mark.parametrize("kind", ["rows", "parametric"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("plain", {"covariance_type": "tied_spherical"}),
        ("plain", {"covariance_type": "VEV"}),
        ("plain", {"covariance_type": "low_rank", "rank": 1}),
        ("plain", {"prior": ga.Prior(mean_precision=5.0)}),
        ("plain", {"shrinkage": "auto"}),
        ("plain", {"background": True}),
        ("plain", {"dof": 4.0}),
        ("missing", {"missing": "marginalize"}),
        *[(name, {}) for name in ("weights", "errors", "one error", "censored", "labels")],
        ("redundant", {}),
    ],
    ids=str,
)
def test_refits_keep_the_settings_and_so_centre_on_the_model(name, settings, kind):
    rows, more = _observed(name)
    estimator = ga.StudentMixture if "dof" in settings else ga.GaussianMixture
    model = estimator(2, random_state=0, **settings).fit(rows, **more)
    result = ga.bootstrap(model, rows, n_resamples=40, kind=kind, random_state=0, **more)
    assert result.mixture.covariance_type == model.covariance_type
    assert "mean of column 2" in result.summary()
    if kind == "parametric" and "prior" in settings:  # the prior pulls a second time
        return
    for part, errors in result.standard_errors.items():
        assert np.allclose(errors, getattr(result.mixture, part).std(axis=0, ddof=1), atol=1e-9)
        offsets = getattr(result.mixture, part).mean(axis=0) - getattr(model.mixture_, part)
        assert (abs(offsets) <= 0.8 * errors + 1e-6).all()


def test_whole_weights_give_the_errors_of_repeated_rows():
    weights = 1 + np.arange(400) % 7
    model = ga.GaussianMixture(2, random_state=0).fit(X, sample_weight=weights)
    found = ga.bootstrap(model, X, sample_weight=weights, random_state=0)
    wanted = ga.bootstrap(model, np.repeat(X, weights, axis=0), random_state=0)
    assert error(found.standard_errors["means"], wanted.standard_errors["means"]) < 0.1


def test_fixed_parts_have_no_error():
    model = ga.GaussianMixture(2, weights_init=[0.5, 0.5], fixed=["weights"], random_state=0)
    errors = ga.bootstrap(model.fit(X), X, n_resamples=20).standard_errors
    assert not errors["weights"].any()
    assert errors["means"].all()


def test_a_chosen_shrinkage_keeps_its_allowance_for_rare_values():
    rows = load_digits().data[:400, :24]
    model = ga.GaussianMixture(2, shrinkage="auto", random_state=0).fit(rows)
    result = ga.bootstrap(model, rows, n_resamples=20, random_state=0)
    least = np.linalg.diagonal(result.mixture.covariances).min(axis=0)
    assert (least > 0.05 * np.linalg.diagonal(model.covariances_)).all()


def test_swapped_components_are_matched_back():
    fitted = ga.GaussianMixture(3, random_state=0).fit(blobs(gap=8)[0])
    model = density_of(fitted.mixture_).parameters(HOST)
    swapped = records.repeated(model, 2).of_components(np.array([[1, 2, 0], [2, 1, 0]]))
    assert np.array_equal(matched(swapped, model).means, records.repeated(model, 2).means)


def test_refits_that_collapse_are_counted_and_kept():
    rows = np.vstack([X[GROUPS == 0], X[GROUPS == 1][:5]])
    model = ga.GaussianMixture(2, random_state=0).fit(rows)
    result = ga.bootstrap(model, rows, n_resamples=100, random_state=0)
    counts = len(rows) * result.mixture.weights.min(axis=1)
    assert result.n_collapsed == np.sum(counts < rows.shape[1] + 0.5) > 10
    assert result.mixture.batch_shape == (100,)
    assert f"{result.n_collapsed} collapsed" in result.summary()


def test_it_repeats_shows_progress_and_leaves_the_model(capsys):
    frame = pd.DataFrame(X, columns=["height", "width"])
    model = ga.GaussianMixture(2, random_state=0).fit(frame)
    means = model.means_.copy()
    first = ga.bootstrap(model, frame, n_resamples=20, random_state=3)
    assert not capsys.readouterr().err
    second = ga.bootstrap(model, frame, n_resamples=20, random_state=3, verbose=True)
    assert "20/20" in capsys.readouterr().err
    assert np.array_equal(first.mixture.means, second.mixture.means)
    assert np.array_equal(model.means_, means)
    assert not model.warm_start
    assert "mean of height" in repr(first)


def test_bad_input_is_named():
    model = ga.GaussianMixture(2, random_state=0).fit(X, sample_weight=np.full(400, 2))
    with pytest.warns(UserWarning, match="same X, sample_weight"):
        result = ga.bootstrap(model, X, n_resamples=5)
    with pytest.raises(ValueError, match="level must lie between"):
        result.intervals(95)
    with pytest.raises(ValueError, match="kind"):
        ga.bootstrap(model, X, kind="jackknife")
    with pytest.raises(TypeError, match="in one array"):
        ga.bootstrap(model, ga.batches([X]))
    with pytest.raises(TypeError, match="got BayesianGaussianMixture"):
        ga.bootstrap(ga.BayesianGaussianMixture(), X)


@pytest.mark.parametrize("kind", ["rows", "weights", "parametric"])
@pytest.mark.parametrize("seeded", [int, np.random.default_rng])
def test_the_seed_that_made_the_rows_may_resample_them(kind, seeded):
    rng = np.random.default_rng(0)
    rows = 6 * (rng.random((400, 1)) < 0.5) + rng.normal(size=(400, 1))
    model = ga.GaussianMixture(2, random_state=0).fit(rows)
    result = ga.bootstrap(model, rows, kind=kind, n_resamples=20, random_state=seeded(0))
    assert abs(result.mixture.weights - model.weights_).max() < 0.1


def test_the_table_has_a_row_for_each_parameter():
    rows = pd.DataFrame(blobs(n=200, d=2, k=2, gap=9)[0], columns=["a", "b"])
    model = ga.GaussianMixture(2, random_state=0).fit(rows)
    result = ga.bootstrap(model, rows, n_resamples=20, random_state=0)
    table = pd.DataFrame(result.table)
    means = table[table.parameter == "mean"]
    assert len(table) == 10
    assert list(zip(means.component, means.column, strict=True))[1:3] == [(0, "b"), (1, "a")]
    assert np.allclose(means.estimate, model.means_.ravel())
    assert np.allclose(means.standard_error, result.standard_errors["means"].ravel())
    assert np.allclose(means[["lower", "upper"]].T, result.intervals()["means"].reshape(2, -1))
