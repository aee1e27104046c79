"""A numeric `reg_covar`."""

import numpy as np
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose

import gmm_accel as ga
from tests.helpers import blobs, host

X = blobs(gap=8)[0] * [1e-3, 1, 1e3]
RIDGE = 0.01 * X.var(axis=0)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "VEV", "spherical"])
def test_an_array_is_added_to_each_columns_variance(where, kind):
    plain, lifted = (
        ga.GaussianMixture(covariance_type=kind, reg_covar=ridge, engine=where.engine).fit(where(X))
        for ridge in (0.0, where(RIDGE))
    )
    added = np.diag(host(lifted.mixture_.covariance()) - host(plain.mixture_.covariance()))
    assert_allclose(added, RIDGE.mean() if kind == "spherical" else RIDGE, rtol=1e-6)


@pytest.mark.parametrize("estimator", [ga.StudentMixture, ga.BayesianGaussianMixture])
def test_an_array_of_one_number_is_that_number(estimator):
    one, each = (
        estimator(3, reg_covar=ridge, random_state=0).fit(X) for ridge in (0.5, [0.5, 0.5, 0.5])
    )
    assert_allclose(each.precisions_, one.precisions_, rtol=1e-6)


@pytest.mark.parametrize("ridge", [[1.0, 1.0], [1.0, -1.0, 1.0], [1.0, np.nan, 1.0], np.eye(3)])
def test_a_wrong_array_is_refused(ridge):
    with pytest.raises(ValueError, match="reg_covar"):
        ga.GaussianMixture(reg_covar=ridge).fit(X)


@pytest.mark.parametrize(
    ("name", "stride"),
    [("GaussianMixture", 1), ("GaussianMixture", 8), ("BayesianGaussianMixture", 1)],
)
def test_a_number_brings_no_floor_and_no_borrowing(name, stride):
    rows = np.c_[np.arange(6.0) ** 2, np.arange(6) == 0, np.arange(6) % 2].repeat(4, axis=0)
    ours, theirs = (
        getattr(library, name)(reg_covar=1e-4).fit(rows[::stride])
        for library in (ga, sklearn.mixture)
    )
    assert_allclose(ours.covariances_, theirs.covariances_, atol=1e-10)


def test_the_bayesian_default_does_not_swamp_a_column_of_a_small_scale():
    rows = blobs(k=1)[0]
    plain, small = (ga.BayesianGaussianMixture().fit(rows * unit) for unit in (1, 1e-5))
    assert_allclose(small.covariances_ * 1e10, plain.covariances_, atol=1e-3)
