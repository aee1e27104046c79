"""`reg_covar`, and the variances that end near the floor."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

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


def test_a_variance_far_under_its_columns_is_named_and_the_advice_works(recwarn):
    rows, groups = blobs(gap=12)
    rows[groups == 0, 1] *= 1e-4  # as silence does to an energy
    with pytest.warns(ga.DegenerateFitWarning, match="variance of column 1 is near the floor"):
        ga.GaussianMixture(3, covariance_type="diag", random_state=0).fit(rows)
    ridge = 0.01 * rows.var(axis=0)
    model = ga.GaussianMixture(3, covariance_type="diag", reg_covar=ridge, random_state=0).fit(rows)
    assert (host(model.covariances_) >= ridge).all()
    assert not recwarn


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_column_of_nearly_only_zeros_is_named_and_shrinkage_cures_it(kind, recwarn):
    rows, groups = blobs(n=1500, gap=12)
    rng = np.random.default_rng(0)
    rows = np.c_[rows, rng.exponential(size=len(rows)) * (rng.random(len(rows)) < 0.01)]
    with pytest.warns(ga.DegenerateFitWarning, match="nearly always the same in column 3") as said:
        ga.GaussianMixture(3, covariance_type=kind, random_state=0).fit(rows)
    assert len(said) == 1
    model = ga.GaussianMixture(3, covariance_type=kind, shrinkage="auto", random_state=0)
    assert adjusted_rand_score(groups, model.fit_predict(rows)) > 0.95
    assert not recwarn


def test_automatic_shrinkage_keeps_components_off_the_blank_pixels_of_digits(recwarn):
    pixels, digits = load_digits(return_X_y=True)
    model = ga.GaussianMixture(10, covariance_type="diag", shrinkage="auto", random_state=0)
    assert adjusted_rand_score(digits[1::2], model.fit(pixels[::2]).predict(pixels[1::2])) > 0.55
    assert not recwarn
