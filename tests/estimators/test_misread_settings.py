"""A setting or a subclass that cannot do what its author meant gets a message with the cause."""

import numpy as np
import pytest
from sklearn.datasets import load_iris

import gmm_accel as ga

X, Y = load_iris(return_X_y=True)


def test_a_label_that_no_row_has():
    with pytest.warns(ga.DegenerateFitWarning, match="none has label 0") as said:
        model = ga.GaussianMixture(4, random_state=0).fit(X, labels=Y + 1)
    assert model.weights_ == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3], abs=1e-6)
    assert [warning.filename for warning in said] == [__file__]


@pytest.mark.parametrize("flag", [0, 1, np.int64(1)])
def test_a_background_of_zero_or_one_is_a_flag(flag):
    with pytest.warns(UserWarning, match=f"background={flag} is taken as {bool(flag)}"):
        model = ga.GaussianMixture(2, background=flag, random_state=0).fit(X)
    wanted = ga.GaussianMixture(2, background=bool(flag), random_state=0).fit(X)
    assert model.score(X) == wanted.score(X)


@pytest.mark.filterwarnings("ignore:The fit has collapsed")
@pytest.mark.parametrize("n_init", [1, "auto"])
def test_a_background_that_takes_the_rows(n_init):
    model = ga.GaussianMixture(2, background=-5.0, n_init=n_init, random_state=0)
    with pytest.warns(ga.DegenerateFitWarning, match="background takes 100%"):
        model.fit(1000 * X)
    with pytest.raises(ValueError, match="background takes every row"):
        model.set_params(background=100.0).fit(X)


def test_tails_that_are_heavier_than_the_bound():
    rows = np.random.default_rng(0).standard_t(0.6, (2000, 1))
    with pytest.warns(ga.DegenerateFitWarning, match="lower bound, 1, in component 0"):
        estimated = ga.StudentMixture().fit(rows)
    assert ga.StudentMixture(dof=0.6).fit(rows).score(rows) > estimated.score(rows)


@pytest.mark.parametrize("step", ["_e_step", "_m_step"])
@pytest.mark.parametrize("base", [ga.GaussianMixture, ga.BayesianGaussianMixture])
def test_an_override_of_a_private_step_of_scikit_learns(base, step):
    subclass = type("Pinned", (base,), {step: lambda *_: None})
    with pytest.warns(UserWarning, match=f"Pinned defines {step}"):
        subclass().fit(X)


def test_a_subclass_whose_predict_takes_the_rows_alone_can_fit_predict():
    class FromOne(ga.GaussianMixture):
        def predict(self, X):
            return super().predict(X) + 1

    assert set(FromOne(2, random_state=0).fit_predict(X)) == {1, 2}


@pytest.mark.parametrize("name", ["GaussianMixture", "StudentMixture", "MixtureRegressor"])
def test_an_unknown_argument_is_refused_under_a_public_name(name):
    estimator = getattr(ga, name)
    with pytest.raises(TypeError, match=rf"^{name}.__init__\(\) got an unexpected keyword"):
        estimator(components=2)
    with pytest.raises(TypeError, match=rf"^{name}.predict\(\) got an unexpected keyword"):
        estimator().predict([[0.0]], rows=2)
