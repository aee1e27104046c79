"""The manual's table of which model works with which feature is true, cell by cell."""

import re
from pathlib import Path

import numpy as np
import pytest

import gmm_accel as ga
from tests import textbook
from tests.helpers import KINDS, blobs

X, GROUPS = blobs(n=150, k=2, gap=0)
X += 5 * GROUPS[:, None]
PAGE = (Path(__file__).parents[1] / "docs" / "choosing-a-model.md").read_text("utf-8")
LINES = re.findall(
    r"^\| (.*) \|$", PAGE.partition("## What works together")[2].split("\n## ")[0], re.M
)
(_, *COLUMNS), _, *ROWS = (line.split(" | ") for line in LINES)

FURTHER = ["VEI", "EVI", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV"]
MODELS = {
    "six plain types": [{"covariance_type": kind} for kind in KINDS],
    "eight further types": [{"covariance_type": kind} for kind in FURTHER],
    '`"low_rank"`': [{"covariance_type": "low_rank", "rank": 1}],
    "Student": [{"dof": "auto"}, {"dof": 5, "covariance_type": "VEV"}],
    "`background`": [{"background": True}],
}
QUICK = {"n_init": 1, "max_iter": 8, "random_state": 0}


def model(settings, **more):
    estimator = ga.StudentMixture if "dof" in settings else ga.GaussianMixture
    return estimator(2, **QUICK, **settings, **more)


def in_a_layer(settings):
    torch = pytest.importorskip("torch")
    from gmm_accel.torch import GaussianMixtureLayer

    layer = GaussianMixtureLayer.from_mixture(model(settings).fit(X).mixture_)
    return layer.mixture.responsibilities(torch.tensor(X)).detach().numpy()


def bayesian(settings):
    own = {name: value for name, value in settings.items() if name != "rank"}
    return ga.BayesianGaussianMixture(2, **QUICK, **own).fit(X).predict_proba(X)


def fitted(given=None, rows=X, **more):
    return lambda settings: model(settings, **more).fit(rows, **given or {}).predict_proba(X)


def conditioned(settings):
    return (
        model(settings)
        .fit(X)
        .mixture_.condition([0], X[:, :1])
        .responsibilities(X[:, None, 1:])[:, 0]
    )


# Each tries a feature with a model's settings, and gives the rows' probabilities.
FEATURES = {
    '`missing="marginalize"`': fitted(
        rows=np.where(np.eye(*X.shape), np.nan, X), missing="marginalize"
    ),
    "`error_covariance`": fitted({"error_covariance": textbook.random_errors(*X.shape)}),
    "`labels`": fitted({"labels": np.where(np.arange(len(X)) < 6, GROUPS, -1)}),
    "`prior`": fitted(prior=ga.Prior()),
    "`shrinkage`": fitted(shrinkage="auto"),
    "`fixed`": fitted(fixed=("weights", "covariances")),
    "`background`": lambda own: model(own | {"background": True}).fit(X).predict_proba(X),
    "`partial_fit`": lambda own: model(own).partial_fit(X).partial_fit(X).predict_proba(X),
    "`fit_batch`": lambda own: (
        ga.fit_batch([X, -X], 2, **QUICK, **own).mixture[0].responsibilities(X)
    ),
    "`MixtureClassifier`": lambda own: ga.MixtureClassifier(**own).fit(X, GROUPS).predict_proba(X),
    "`condition`": conditioned,
    "the torch layer": in_a_layer,
    "`BayesianGaussianMixture`": bayesian,
    "fused engines": fitted(engine="native"),
}


def test_the_table_has_every_model_and_feature():
    assert list(MODELS) == COLUMNS
    assert [row[0] for row in ROWS] == list(FEATURES)


@pytest.mark.parametrize(
    ("feature", "column", "cell"),
    [(name, *pair) for name, *cells in ROWS for pair in zip(COLUMNS, cells, strict=True)],
)
def test_a_cell_is_true(feature, column, cell):
    assert cell in ("yes", "no")
    for settings in MODELS[column]:
        if cell == "yes":
            agreement = np.mean(FEATURES[feature](settings).argmax(axis=1) == GROUPS)
            assert abs(agreement - 0.5) > 0.45
            continue
        causes = "Student|dof|low.rank|background|normal components|[EV]{2}[EVI]|mclust"
        with pytest.raises((ValueError, TypeError, AttributeError), match=causes):
            FEATURES[feature](settings)


@pytest.mark.parametrize(
    ("settings", "given", "message"),
    [
        ({"missing": "marginalize"}, {"error_covariance": X * X}, "does not work with missing"),
        ({"prior": ga.Prior(), "shrinkage": 0.1}, {}, "prior does not work with shrinkage"),
        ({"dof": 4, "covariance_type": "low_rank"}, {}, "does not work with StudentMixture"),
    ],
)
def test_features_that_exclude_each_other_say_so(settings, given, message):
    with pytest.raises(ValueError, match=message):
        model(settings).fit(X, **given)
