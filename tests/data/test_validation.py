"""Every source takes its rows as an array would: masks, column names and weights alike."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gmm_accel as ga
from tests.helpers import assert_same_fit, blobs, error, plain_em, start_for

X = blobs(n=240, gap=6)[0]
START = start_for(X, 3)
HIDDEN = np.random.default_rng(2).random(X.shape) < 0.1
WITH_NAN = np.where(HIDDEN, np.nan, X)
MASKED = np.ma.masked_array(np.where(HIDDEN, 1e6, X), HIDDEN)


def frame(rows=X, columns=("a", "b", "c")):
    return pytest.importorskip("pandas").DataFrame(rows, columns=list(columns))


def in_batches(rows):
    return ga.batches([rows[:50], rows[50:]])


def in_dask(rows):
    return pytest.importorskip("dask.array").from_array(rows, (70, 2), asarray=False)


def masked_tensor(rows):
    torch = pytest.importorskip("torch")
    return torch.masked.masked_tensor(torch.tensor(rows.data), torch.tensor(~rows.mask))


def nullable_frames(rows):
    return in_batches(frame(rows.filled(np.nan)).astype("Float64"))


@pytest.mark.filterwarnings("ignore:.*MaskedTensor")
@pytest.mark.parametrize(
    "source", [np.ma.asarray, in_batches, in_dask, masked_tensor, nullable_frames]
)
def test_a_masked_value_is_a_missing_one(source):
    wanted = plain_em(START, missing="marginalize").fit(WITH_NAN)
    model = plain_em(START, missing="marginalize").fit(source(MASKED))
    assert_same_fit(model, wanted, 1e-10)
    assert error(model.score_samples(source(MASKED)), wanted.score_samples(WITH_NAN)) < 1e-10
    assert error(model.impute(source(MASKED)), wanted.impute(WITH_NAN)) < 1e-10
    with pytest.raises(ValueError, match='missing="marginalize"'):
        plain_em(START).fit(source(MASKED))


@pytest.mark.parametrize("source", [np.ma.asarray, in_batches, in_dask])
def test_masked_integers_keep_their_mask(source):
    whole = np.ma.masked_array(np.round(10 * X).astype("int64"), HIDDEN)
    model = ga.GaussianMixture(missing="marginalize", covariance_type="diag", tol=1e-12)
    assert error(model.fit(source(whole)).means_[0], whole.mean(axis=0)) < 1e-5


@pytest.mark.parametrize("source", [np.asarray, in_batches, in_dask])
def test_complex_rows_are_refused_by_every_source(source):
    with pytest.raises(ValueError, match="Complex"):
        plain_em(START).fit(source(X + 1j))


def test_batches_of_frames_give_their_names_and_are_held_to_them():
    model = plain_em(START).fit(in_batches(frame()))
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    swapped = frame()[["c", "b", "a"]]
    for method in (model.predict, model.bic, model.partial_fit):
        with pytest.raises(ValueError, match="same order"):
            method(in_batches(swapped))
    with pytest.raises(ValueError, match=r"Batch 1 has the columns \['c', 'b', 'a'\]"):
        model.fit(ga.batches([frame(), swapped]))


def test_validation_rows_are_held_to_the_fitted_rows_names():
    with pytest.raises(ValueError, match=r"validation rows have the columns \['c', 'b', 'a'\]"):
        plain_em(START).fit(frame(), validation=frame()[["c", "b", "a"]])


@pytest.mark.parametrize(
    "name", ["nnz", "shape", "ndim", "columns", "isna", "device", "dtype", "__next__", "__array__"]
)
@pytest.mark.parametrize("source", [lambda rows: rows, in_batches], ids=["frame", "batches"])
def test_a_column_may_have_any_name(source, name):
    model = plain_em(START).fit(source(frame(columns=("a", name, "c"))))
    assert model.feature_names_in_[1] == name
    assert_same_fit(model, plain_em(START).fit(X), 1e-10)


@pytest.mark.parametrize("unit", [1e-60, 1e60])
@pytest.mark.parametrize("source", ["batches", "dask"])
def test_float32_rows_take_weights_beyond_their_range(source, unit):
    rows, weights = X.astype("float32"), 1.0 + np.arange(len(X)) % 3
    model = plain_em(START)
    if source == "dask":
        model.fit(in_dask(rows), sample_weight=unit * weights)
    else:
        items = [(rows[:50], unit * weights[:50]), (rows[50:], unit * weights[50:])]
        model.fit(ga.batches(items, rows=lambda item: item[0], weights=lambda item: item[1]))
    assert model.means_.dtype == np.float32
    assert_same_fit(model, plain_em(START).fit(X, sample_weight=weights), 1e-4)


def test_the_short_types_of_jax_are_read_as_float32():
    short = X.astype(pytest.importorskip("ml_dtypes").bfloat16)
    ours, plain = (plain_em(START).fit(rows) for rows in (short, short.astype("float32")))
    assert_same_fit(ours, plain, 0)


def test_an_array_without_values_gets_a_clear_error(monkeypatch):
    class ConversionError(TypeError):
        def __init__(self, array):
            super().__init__(array.reason)

    class Traced:
        reason = "it is traced"

        def __array__(self, *_, **__):
            raise ConversionError(self)

    with pytest.raises(TypeError, match="X must be a table of numbers: it is traced"):
        ga.GaussianMixture().fit(Traced())
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(core=SimpleNamespace(Tracer=Traced)))
    with pytest.raises(TypeError, match=r"X is a traced JAX array.*outside jit"):
        ga.GaussianMixture().fit(Traced())
