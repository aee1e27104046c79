"""Bad input gets an error that names the cause, and nothing is lost."""

from importlib.util import find_spec

import numpy as np
import pytest
from scipy import sparse

import gmm_accel as ga
from tests.helpers import blobs, plain_em, start_for

X = blobs(n=200)[0]


def spoiled(value):
    rows = X.copy()
    rows[137, 1] = value
    return rows


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (X[:, 0], "reshape"),
        (X[None], r"shape \(rows, columns\)"),
        (X[:0], "0 sample"),
        (X[:, :0], "0 feature"),
        (X[:2], "n_components = 3, n_samples = 2"),
        (spoiled(np.nan), "NaN at row 137, column 1.*marginalize"),
        (spoiled(-np.inf), "infinity at row 137, column 1"),
        (spoiled(1e30).astype("float32"), "row 137, column 1.*too large for float32"),
        ((X * 1e-20).astype("float32"), "too small for float32"),
        (X + 1j, "Complex"),
    ],
)
def test_bad_rows(xp, rows, message):
    with pytest.raises(ValueError, match=message):
        ga.GaussianMixture(3).fit(xp(rows))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (sparse.csr_array(X), "sparse"),
        ([[1, 2], [3]], "table of numbers"),
        ([["a", "b"]], "table of numbers.*'a'"),
        (np.ma.masked_greater(spoiled(99), 90), "row 137"),
        (iter([X]), "batches"),
    ],
)
def test_things_that_are_no_table(rows, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ga.GaussianMixture().fit(rows)


def test_a_fault_in_a_later_block_is_named_by_its_row_in_the_whole():
    rows = np.zeros((2_200_000, 2), "float32")
    rows[2_150_000, 1] = np.nan
    with pytest.raises(ValueError, match="row 2150000, column 1"):
        ga.GaussianMixture().fit(rows)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.r_[np.ones(7), -2, np.ones(192)], "-2.0 at row 7"),
        (np.r_[np.nan, np.ones(199)], "nan at row 0"),
        (np.zeros(200), "zero for every row"),
        (np.ones(3), r"shape \(200,\)"),
    ],
)
def test_bad_weights(xp, weights, message):
    with pytest.raises(ValueError, match=message):
        ga.GaussianMixture().fit(xp(X), sample_weight=xp(weights))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", 0), ("n_components", 2.5), ("covariance_type", "round"), ("tol", -1),
        ("tol", "small"), ("reg_covar", np.nan), ("max_iter", -1), ("n_init", 0),
        ("init_params", "best"), ("engine", "fast"), ("backend", "jax"), ("missing", "drop"),
        ("n_jobs", 0), ("random_state", "a"), ("accelerate", "yes"), ("weights_init", [0.5, 0.6]),
        ("weights_init", [1.5, -0.5]), ("means_init", np.zeros((2, 2))),
        ("precisions_init", -np.ones((2, 1, 1)) * np.eye(3)),
    ],
)  # fmt: skip
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        ga.GaussianMixture(2).set_params(**{name: value}).fit(X)


def test_parameters_too_large_for_memory_are_refused():
    with pytest.raises(MemoryError, match=r"GiB.*diag"):
        ga.GaussianMixture(10).fit(np.broadcast_to(np.float32(0), (20, 500_000)))


@pytest.mark.skipif(find_spec("cupy") is not None, reason="CuPy is installed")
def test_a_missing_backend_says_what_to_install():
    with pytest.raises(ImportError, match=r"pip install 'cupy-cuda12x\[ctk\]'"):
        ga.GaussianMixture(backend="cupy").fit(X)


def test_a_missing_device_and_an_engine_that_cannot_run_raise(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(ValueError, match="'cuda' is not available to numpy"):
        ga.GaussianMixture(backend="numpy", device="cuda").fit(X)
    with pytest.raises(ValueError, match="engine='triton' cannot run on numpy"):
        ga.GaussianMixture(engine="triton").fit(X)


def test_rows_of_the_wrong_width_or_with_nan_are_not_scored(xp):
    model = ga.GaussianMixture().fit(X)
    with pytest.raises(ValueError, match=r"2 features.*expecting 3"):
        model.predict(xp(X[:, :2]))
    with pytest.raises(ValueError, match="row 137"):
        model.score(xp(spoiled(np.nan)))


@pytest.mark.parametrize("d", [3, 80])
def test_a_singular_covariance_without_a_floor_is_an_error(where, d):
    rows = blobs(n=400, d=d)[0]
    start = start_for(rows, 2)
    rows[:, 1] = start[1][:, 1] = 0
    with pytest.raises(ValueError, match=r"singular.*reg_covar"):
        plain_em(start, engine=where.engine).fit(where(rows))


def test_a_failed_or_interrupted_refit_leaves_the_earlier_model_whole():
    model = ga.GaussianMixture(3, random_state=0).fit(X)
    before, reads = model.predict_proba(X), iter(range(99))

    def interrupted():
        if next(reads) == 8:
            raise KeyboardInterrupt
        return iter([X[:, :2]])

    with pytest.raises(ValueError, match="NaN"):
        model.fit(spoiled(np.nan)[:, :2])
    with pytest.raises(KeyboardInterrupt):
        model.fit(ga.batches(interrupted))
    assert np.array_equal(model.predict_proba(X), before)
    assert model.n_features_in_ == 3
