"""The quick test that spares most tables the search for relations between their columns."""

from itertools import product

import numpy as np
import pytest

from gmm_accel._data.redundant_columns import _rounding, _rule_out_relations, _trimmed_regression


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_relations_are_ruled_out_only_where_the_regression_finds_none(dtype):
    rng, verdicts = np.random.default_rng(0), []
    for wrong, error, offset in product([0, 0.01, 0.1, 0.45, 1], [1e-7, 1e-3, 1], [0, 1e3, 1e7]):
        parts = offset + rng.normal(size=(200, 2))
        total = parts.sum(axis=1) + error * rng.normal(size=200) * (rng.random(200) < wrong)
        rows = np.c_[parts, total].astype(dtype).astype(float)[None]
        verdicts.append(_rule_out_relations(rows))
        if verdicts[-1]:
            found = _trimmed_regression(rows, _rounding(dtype))
            assert not found.is_exact.any()
            np.testing.assert_allclose(found.means, rows.mean(axis=1))  # no row was left out
    assert any(verdicts)
    assert not all(verdicts)
