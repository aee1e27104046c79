"""`select_model` sets a fit aside only if its lead rests on a handful of rows."""

import warnings

import numpy as np
import pytest
from sklearn.datasets import load_wine

import gmm_accel as ga

pytestmark = pytest.mark.filterwarnings("ignore:The largest n_components")
SAMPLES = np.random.default_rng(100).normal(size=(8, 25, 2))


def selected(rows, **more):
    return ga.select_model(rows, range(1, 4), covariance_types="full", random_state=0, **more)


def test_a_handful_of_rows_that_lie_close_by_chance_does_not_win(recwarn):
    warnings.simplefilter("always")
    changed = 0
    for rows in SAMPLES:
        allowed = selected(rows, allow_spurious=True).best.n_components
        recwarn.clear()
        selection = selected(rows)
        warned = any("spurious" in str(warning.message) for warning in recwarn)
        assert selection.best.n_components == 1
        assert warned == (allowed > 1) == ("spurious" in repr(selection))
        changed += warned
    assert changed


def test_a_small_group_that_is_far_away_wins():
    rows = np.random.default_rng(0).normal(size=(40, 2))
    rows[:5] += 20
    assert selected(rows).best.n_components == 2


def test_the_best_criterion_wins_where_no_component_is_tiny():
    selection = ga.select_model(load_wine().data, [2, 3], covariance_types="all", random_state=0)
    best = min(selection.table, key=lambda row: row["bic"])
    assert (selection.best.covariance_type, selection.best.n_components) == ("VVE", 3)
    assert (best["covariance_type"], best["n_components"]) == ("VVE", 3)
