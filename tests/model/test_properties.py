"""Invariances that hold for any data."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import gmm_accel as ga
from tests.helpers import KINDS, assert_same_fit, blobs, error, plain_em, start_for

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)


@st.composite
def problems(draw):
    """Rows, a start for them, and an estimator's covariance type and engine."""
    d, k, seed = draw(st.integers(1, 9)), draw(st.integers(1, 4)), draw(st.integers(0, 999))
    X, kind = blobs(draw(st.integers(300, 700)), d, k, seed=seed)[0], draw(st.sampled_from(KINDS))
    return X, start_for(X, k, kind, seed), kind, draw(st.sampled_from(["portable", "native"]))


@quick
@given(problems(), st.booleans())
def test_the_likelihood_never_falls(problem, accelerate):
    X, start, kind, engine = problem
    model = plain_em(start, kind, 12, engine=engine, accelerate=accelerate).fit(X)
    assert np.diff(model.lower_bounds_).min() > -1e-12


@quick
@given(problems(), st.floats(-1e5, 1e5), st.integers(-12, 12))
def test_shifting_rescaling_and_reordering_change_only_the_units(problem, shift, exponent):
    X, (weights, means, covariances), kind, engine = problem
    unit, order = 10.0**exponent, np.random.default_rng(0).permutation(len(X))
    options = {"engine": engine, "reg_covar": "auto", "accelerate": True}
    plain = plain_em((weights, means, covariances), kind, 7, **options).fit(X)
    moved = plain_em((weights, (means + shift) * unit, covariances * unit**2), kind, 7, **options)
    moved.fit((X[order] + shift) * unit)
    assert error(moved.covariances_ / unit**2, plain.covariances_) < 1e-7
    assert np.abs(moved.means_ / unit - shift - plain.means_).max() < 1e-7


@quick
@given(problems())
def test_integer_weights_equal_repeated_rows(problem):
    X, start, kind, engine = problem
    repeats = np.random.default_rng(0).integers(0, 4, len(X))
    weighted = plain_em(start, kind, engine=engine).fit(X, sample_weight=repeats)
    assert_same_fit(
        weighted, plain_em(start, kind, engine=engine).fit(np.repeat(X, repeats, axis=0)), 1e-10
    )


@quick
@given(
    problems(),
    st.sampled_from(["auto", "kmeans", "random", "random_from_data"]),
    st.sampled_from([1, 40]),
)
def test_weightless_rows_have_no_effect_even_on_the_start(problem, method, copies):
    X, start, kind, engine = problem
    X = np.concatenate(
        [X + 1e-3 * copy for copy in range(copies)]
    )  # forty are enough to be subsampled
    kept = np.arange(2 * len(X)) % 2 == 1
    padded = np.full((len(kept), X.shape[1]), 1e200)
    padded[kept] = X
    options = {
        "covariance_type": kind,
        "init_params": method,
        "n_init": 1,
        "max_iter": 2,
        "engine": engine,
    }
    fits = [
        ga.GaussianMixture(len(start[0]), random_state=0, **options).fit(
            rows, sample_weight=weights
        )
        for rows, weights in ((padded, kept), (X, None))
    ]
    assert_same_fit(*fits, 1e-9)
