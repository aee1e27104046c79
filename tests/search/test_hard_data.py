"""Data that breaks mixtures, at default settings, on every backend and engine."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import adjusted_rand_score

import gmm_accel as ga
from tests.helpers import SKLEARN_KINDS, blobs, error, host


def pair(n=240, d=2, gap=9.0):
    """Two unit normals that are `gap` apart in each column, and their labels."""
    labels = np.arange(n) % 2
    return np.random.default_rng(7).normal(size=(n, d)) + gap * labels[:, None], labels


@pytest.fixture
def fit(where):
    def fit(X, k=2, kind="full", **settings):
        model = ga.GaussianMixture(
            k, covariance_type=kind, random_state=0, engine=where.engine, **settings
        )
        return model.fit(where(X))

    return fit


def spreads(model):
    """The covariances, with the components in the order of their means."""
    covariances = host(model.covariances_)
    return (
        covariances
        if model.covariance_type == "tied"
        else covariances[np.argsort(host(model.means_)[:, 0])]
    )


def separates(model, X, labels):
    return adjusted_rand_score(labels, model.set_params(engine="auto").predict(X)) > 0.99


@pytest.mark.parametrize("kind", SKLEARN_KINDS)
def test_offsets_units_and_distance_leave_the_covariances_alone(fit, kind):
    X, _ = pair()
    plain, far = spreads(fit(X, kind=kind)), pair(gap=1e4)[0]
    for rows in ((X + 1e4).astype("float32"), X + 1.7e9, far, far.astype("float32")):
        assert error(spreads(fit(rows, kind=kind)), plain) < 5e-3
    for unit in (1e-8, 1e8):
        assert error(spreads(fit(X * unit, kind=kind)) / unit**2, plain) < 1e-6


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_a_loud_noise_column_hides_nothing(fit, kind):
    X, labels = pair()
    X[:, 1] = 1e3 * np.random.default_rng(1).normal(size=len(X))
    assert separates(fit(X, kind=kind), X, labels)


def test_a_tight_group_on_a_wide_background(fit):
    X = pair(n=1000, gap=0)[0]
    X[:100] *= 1e4
    model = fit(X)
    assert error(host(model.covariances_)[host(model.weights_).argmax()], np.cov(X[100:].T)) < 0.01


@pytest.mark.parametrize(("n", "d"), [(60, 48), (300, 512)])
def test_float32_features_with_more_columns_than_rows_per_component(fit, where, n, d):
    if where.library == "array_api_strict" and d > 100:
        pytest.skip("the narrower case takes the same portable steps")
    X, labels = pair(n, d, gap=3)
    X = (10 * np.maximum(X, 0)).astype("float32")
    with pytest.warns(ga.DegenerateFitWarning, match="collapsed in components 0, 1"):
        model = fit(X)
    assert separates(model, X, labels)
    assert np.isfinite(model.score(X))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_constant_column_leaves_a_tied_covariance_alone(fit, dtype):
    X, _ = pair()
    padded = np.column_stack([X, np.full(len(X), 0.1)]).astype(dtype)
    wanted = spreads(fit(X, kind="tied", n_init=1))
    assert error(spreads(fit(padded, kind="tied", n_init=3))[:2, :2], wanted) < 1e-3


@pytest.mark.filterwarnings("error")
def test_repeated_and_constant_columns_leave_the_others_alone(fit):
    X, _ = pair()
    padded = np.column_stack([X, X[:, 0], np.full(len(X), 0.1)])
    for dtype in ("float32", "float64"):
        assert error(spreads(fit(padded.astype(dtype)))[:, :2, :2], spreads(fit(X))) < 1e-3


@pytest.mark.filterwarnings("ignore::gmm_accel.DegenerateFitWarning")
@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_one_wild_outlier_spoils_no_group(fit, kind, dtype):
    X, labels = pair()
    model = fit(np.vstack([X, [1e7, -1e7]]).astype(dtype), 3, kind)
    assert separates(model, X, labels)
    assert error(spreads(model)[:2], spreads(fit(X, kind=kind))) < 1e-3


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_binary_columns_do_not_capture_the_components(fit, kind):
    X, labels = pair()
    X = np.column_stack([X, np.random.default_rng(2).integers(0, 2, (len(X), 2))])
    assert separates(fit(X, kind=kind), X, labels)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fewer_distinct_rows_than_components(fit, dtype):
    X = np.repeat([[50, 60], [55, 61], [52, 70]], [5, 40, 17], axis=0).astype(dtype)
    with pytest.warns(ga.DegenerateFitWarning, match="only 3 distinct rows"):
        model = fit(X, 5)
    rows = host(model.sample(200)[0])
    assert rows.dtype == dtype
    assert np.abs(host(model.means_)[:, None] - X).max(axis=-1).min(axis=1).max() < 0.5
    assert len(set(model.set_params(engine="auto").predict(X))) == 3


@pytest.mark.parametrize("unit", [1e-6, 1e4])
def test_densities_beyond_the_float_range(fit, unit):
    X, labels = pair(n=400, d=80, gap=3)
    assert separates(fit(X * unit), X * unit, labels)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_far_rows_get_probabilities(fit, where, kind):
    far = where(np.array([[100, 100], [-1e4, 1e4], [1e30, -1e30]], "float32"))
    assert error(host(fit(pair()[0], kind=kind).predict_proba(far)).sum(axis=1), np.ones(3)) < 1e-6


def test_the_largest_float32_gets_probabilities_from_a_wide_diagonal_model(fit, where):
    model = fit(pair(d=128, gap=3)[0].astype("float32"), kind="diag")
    far = where(np.full((2, 128), [[3e38], [-3e38]], "float32"))
    assert error(host(model.predict_proba(far)).sum(axis=1), np.ones(2)) < 1e-6


def test_bytes_equal_their_float_copy(fit, where):
    pixels = (50 + 12 * pair(d=3)[0]).round().astype("uint8")
    model = fit(pixels)
    assert error(model.score_samples(where(pixels)), model.score_samples(where(pixels / 1))) < 1e-12


def test_overlapping_groups_run_to_convergence(fit):
    grids = [norm.ppf((np.arange(n) + 0.5) / n) for n in (850, 150)]
    model = fit(np.r_[grids[0], grids[1] + 2.5][:, None])
    assert np.sort(host(model.weights_)) == pytest.approx([0.15, 0.85], abs=0.01)


def test_an_empty_component_is_restarted_and_named(fit):
    X, labels = pair()
    start = {"weights_init": [0.5, 0.5], "precisions_init": np.ones((2, 1, 1)) * np.eye(2)}
    with pytest.warns(ga.DegenerateFitWarning, match="component 1.*restarted"):
        model = fit(X, means_init=[[4, 4], [900, 900]], **start)
    assert separates(model, X, labels)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_the_unit_of_the_weights_does_not_matter(where, unit):
    X, weights = where(pair()[0].astype("float32")), 1.0 + np.arange(240) % 3
    plain, scaled = (
        ga.GaussianMixture(2, random_state=0, engine=where.engine).fit(
            X, sample_weight=weights * factor
        )
        for factor in (1, unit)
    )
    assert error(spreads(scaled), spreads(plain)) < 1e-4


@pytest.mark.parametrize("engine", ["portable", "native"])
def test_a_reversed_strided_or_fortran_view_equals_its_copy(engine):
    X = pair(d=4)[0]
    for view in (X[::-1, ::2], np.asfortranarray(X)):
        fits = [
            ga.GaussianMixture(2, random_state=0, engine=engine).fit(rows)
            for rows in (view, view.copy())
        ]
        assert error(*map(spreads, fits)) < 1e-12


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("width", [3, 40])
def test_a_dead_unit_among_sound_columns_counts_as_constant(fit, width, background):
    dead, labels = pair(n=600, d=width)
    dead = (dead * np.where(np.arange(width) == 1, 1e-33, 1)).astype("float32")
    zeroed = np.where(np.arange(width) == 1, 0, dead)
    with pytest.warns(UserWarning, match="Column 1 varies by only .* counts as constant"):
        model = fit(dead, kind="diag", background=background)
    wanted = fit(zeroed, kind="diag", background=background)
    assert float(model.lower_bound_) == pytest.approx(float(wanted.lower_bound_), abs=1e-4)
    assert separates(model, dead, labels)


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_given_means_far_from_their_rows_do_not_cancel_in_float32(where, kind):
    rows = blobs(n=400, k=1)[0].astype("float32")
    settings = {"covariance_type": kind, "reg_covar": 1e-3, "engine": where.engine}
    far, near = (
        ga.GaussianMixture(means_init=[[at] * 3], max_iter=0, **settings).fit(where(rows))
        for at in (1e4, 0.0)
    )
    assert error(far.covariances_, near.covariances_) < 1e-4


def test_a_label_on_a_component_without_weight_is_not_ignored(where):
    rows, groups = blobs(n=200, k=2)
    start = {"weights_init": [0.0, 1.0], "means_init": rows[:2]}
    model = ga.GaussianMixture(2, reg_covar=1e-3, engine=where.engine, **start)
    with pytest.raises(ValueError, match="label 0, but weights_init"):
        model.fit(where(rows), labels=where(groups))


def test_a_tensor_that_is_a_negated_view_is_read_as_its_values():
    torch, rows = pytest.importorskip("torch"), blobs()[0]
    model, view = ga.GaussianMixture().fit(rows), (1j * torch.tensor(rows)).conj().imag
    assert error(model.score_samples(view), model.score_samples(-rows)) == 0
