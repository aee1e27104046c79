"""Data frames of every library give the same numbers, and keep their names."""

import numpy as np
import pytest

import gmm_accel as ga
from tests.helpers import blobs

pd, pl, pa = (pytest.importorskip(name) for name in ("pandas", "polars", "pyarrow"))

X = blobs(n=90)[0]
COLUMNS = dict(zip("abc", X.T.copy(), strict=True))


def backed_by_arrow(columns):
    return pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype)


each_library = pytest.mark.parametrize(
    "frame",
    [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch, backed_by_arrow],
    ids=["pandas", "polars", "lazy polars", "Arrow", "Arrow batch", "pandas on Arrow"],
)


@each_library
def test_reordered_columns_are_refused(frame):
    model = ga.GaussianMixture(2, random_state=0).fit(frame(COLUMNS))
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    assert model.score(frame(COLUMNS)) == ga.GaussianMixture(2, random_state=0).fit(X).score(X)
    reordered = frame(dict(reversed(COLUMNS.items())))
    with pytest.raises(ValueError, match="same order"):
        model.predict(reordered)
    with pytest.raises(ValueError, match="same order"):
        model.fit(ga.batches([frame(COLUMNS), reordered]))


@each_library
def test_nulls_are_missing_and_flags_are_numbers(frame):
    columns = {"a": [1, None, 3, 5], "b": [True, False, None, True], "c": [0.5, 1.0, 2.0, None]}
    model = ga.GaussianMixture(covariance_type="diag", missing="marginalize").fit(frame(columns))
    np.testing.assert_allclose(model.means_, [[3, 2 / 3, 7 / 6]], atol=1e-3)


@each_library
def test_text_is_refused_by_name(frame):
    with pytest.raises(ValueError, match="Column 'school' of X must hold numbers"):
        ga.GaussianMixture().fit(frame(COLUMNS | {"school": ["x", "y"] * 45}))


def test_categories_must_be_ordered_to_be_rows():
    codes = np.arange(90) % 3
    for table in (
        pd.DataFrame(COLUMNS | {"school": pd.Categorical(codes)}),
        pd.Series(pd.Categorical(codes), name="school"),
        pa.table(COLUMNS | {"school": pa.array(codes).dictionary_encode()}),
        pl.DataFrame(COLUMNS | {"school": pl.Series(codes.astype(str), dtype=pl.Categorical)}),
    ):
        with pytest.raises(ValueError, match="Column 'school' of X holds unordered categories"):
            ga.GaussianMixture().fit(table)
    ratings = pd.DataFrame({"rating": pd.Categorical(10 * codes, ordered=True)})
    assert ga.GaussianMixture().fit(ratings).means_.item() == pytest.approx(10)
    model = ga.GaussianMixture(3).fit(X, labels=pd.Series(pd.Categorical(codes)))
    np.testing.assert_allclose(model.means_[2], X[codes == 2].mean(axis=0))


def test_a_series_is_one_column_and_names_may_repeat():
    for series in pd.Series(X[:, 0]), pl.Series(X[:, 0]), pa.chunked_array([X[:, 0]]):
        assert ga.GaussianMixture().fit(series).means_.item() == pytest.approx(X[:, 0].mean())
    twice = pd.DataFrame(X.astype("float32"), columns=[0, 1, 0])
    assert ga.GaussianMixture().fit(twice).means_.dtype == np.float32
