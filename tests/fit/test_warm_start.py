"""A warm start goes on to the optimum of its new rows and settings."""

import numpy as np
import pytest

import gmm_accel as ga
from tests.helpers import blobs

X = blobs(gap=8)[0]
SCATTERED = np.r_[X, np.random.default_rng(1).uniform(-40, 40, (60, 3))]


@pytest.mark.parametrize(
    ("estimator", "before", "after"),
    [
        (ga.StudentMixture, {"dof": 2}, {"dof": "auto"}),
        (ga.StudentMixture, {"dof": "auto"}, {"dof": 3}),
        (ga.GaussianMixture, {"fixed": ["means"]}, {"fixed": ()}),
        (ga.GaussianMixture, {"reg_covar": 0.1}, {"reg_covar": "auto"}),
        (ga.GaussianMixture, {"shrinkage": 0.9}, {"shrinkage": 0.0}),
        (ga.GaussianMixture, {"covariance_type": "EEV"}, {"covariance_type": "full"}),
        (ga.GaussianMixture, {"background": -30.0}, {"background": -12.0}),
        (ga.GaussianMixture, {"background": True}, {"background": False}),
        (ga.BayesianGaussianMixture, {"reg_covar": 2.0}, {"reg_covar": 1e-6}),
    ],
)
@pytest.mark.parametrize("engine", ["portable", "native"])
def test_after_a_setting_changes(estimator, before, after, engine):
    rows = np.r_[X, SCATTERED[-60:] / 4] if "background" in before else X
    model = estimator(3, warm_start=True, engine=engine, random_state=0, **before).fit(rows)
    model.set_params(**after).fit(rows)
    reached = model.score(rows)
    assert model.converged_
    model.set_params(tol=0, max_iter=100)
    with pytest.warns(UserWarning, match="converge"):
        assert model.fit(rows).score(rows) == pytest.approx(reached, abs=1e-3)


@pytest.mark.parametrize("first", [True, False])
def test_a_background_takes_the_box_of_the_new_rows(first):
    model = ga.GaussianMixture(3, background=first, warm_start=True, random_state=0).fit(X)
    model.set_params(background=True).fit(SCATTERED)
    assert model.background_bounds_.tolist() == [[*SCATTERED.min(0)], [*SCATTERED.max(0)]]
    assert model.background_weight_ == pytest.approx(60 / 660, abs=0.01)


def test_settings_replace_what_was_fitted():
    model = ga.StudentMixture(3, background=-9.0, warm_start=True, random_state=0).fit(SCATTERED)
    model.set_params(dof=3, background=-13.0).fit(SCATTERED)
    assert (model.dof_.tolist(), model.background_log_density_) == ([3, 3, 3], -13)
    assert not hasattr(model.set_params(background=False).fit(X), "background_weight_")


def test_another_shape_of_covariance_is_refused():
    model = ga.GaussianMixture(2, warm_start=True, random_state=0).fit(X)
    with pytest.raises(ValueError, match="fit afresh"):
        model.set_params(covariance_type="diag").fit(X)
