"""`fixed`, for all components or for some."""

import pytest
from numpy.testing import assert_allclose

import gmm_accel as ga
from gmm_accel import reference
from tests.helpers import blobs, host, init_settings, plain_em, start_for

X = blobs(n=200)[0]


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_a_mapping_holds_only_the_components_that_it_names(where, kind):
    start = start_for(X, 3, kind)
    fixed = {"weights": [2], "means": [0], "covariances": [0, 1]}
    model = plain_em(start, kind, passes=1, fixed=fixed, engine=where.engine).fit(where(X))
    responsibilities = reference.e_step(X, *start, kind)[0]
    weights, means, covariances = reference.m_step(X, responsibilities, kind, reg_covar=0)
    free = (1 - start[0][2]) * weights[:2] / weights[:2].sum()
    assert_allclose(host(model.weights_), [*free, start[0][2]])
    assert_allclose(host(model.means_), [start[1][0], *means[1:]])
    assert_allclose(host(model.covariances_), [*start[2][:2], covariances[2]])


def test_a_free_covariance_lies_around_its_fixed_mean():
    model = ga.GaussianMixture(means_init=[[5.0, 0, 0]], fixed={"means": True}).fit(X)
    offsets = X - model.means_
    assert_allclose(model.covariances_[0], offsets.T @ offsets / len(X))


def test_the_criteria_count_only_the_free_components():
    start = init_settings(start_for(X, 3))
    model = ga.GaussianMixture(3, fixed={"means": [0], "covariances": [0]}, **start).fit(X)
    n_parameters = (model.aic(X) + 2 * len(X) * model.score(X)) / 2
    assert n_parameters == pytest.approx(2 + 2 * 3 + 2 * 6)


@pytest.mark.parametrize("fixed", [["covariances"], {"covariances": [0]}])
@pytest.mark.parametrize(
    "more", [{}, {"reg_covar": 0.1}, {"shrinkage": 0.5}, {"prior": ga.Prior()}]
)
@pytest.mark.filterwarnings("ignore::gmm_accel.DegenerateFitWarning")
def test_a_fixed_covariance_stays_even_under_the_floor(where, fixed, more):
    settings = {"covariance_type": "spherical", "precisions_init": [1e9, 1e9], **more}
    model = ga.GaussianMixture(2, fixed=fixed, random_state=0, **settings).fit(where(100 * X))
    assert host(model.precisions_)[0] == pytest.approx(1e9)


@pytest.mark.parametrize(
    ("fixed", "kind", "cause"),
    [
        ({"means": [3]}, "full", "from 0 to 2"),
        ({"means": [0.5]}, "full", "from 0 to 2"),
        ({"mean": [0]}, "full", "part of fixed"),
        ({"covariances": [0]}, "tied", "all of them or none"),
        ({"covariances": [0]}, "EEV", "all of them or none"),
    ],
)
def test_a_mapping_that_cannot_be_followed_is_refused(fixed, kind, cause):
    with pytest.raises(ValueError, match=cause):
        ga.GaussianMixture(3, covariance_type=kind, fixed=fixed).fit(X)
