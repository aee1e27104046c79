"""The manual's table of which model works with which feature comes from trying each pair.

`python -m tests.fit.test_combinations` writes it.
"""

import re
from pathlib import Path

import numpy as np
import pytest

import gmm_accel as ga
from tests import textbook
from tests.helpers import KINDS, blobs

X, GROUPS = blobs(n=150, k=2, gap=0)
X += 5 * GROUPS[:, None]
HOLED = np.where(np.eye(*X.shape), np.nan, X)
PAGE = Path(__file__).parents[2] / "docs" / "choosing-a-model.md"
TABLE = re.compile(r"(?<=<!-- combinations -->\n).*(?=\n<!-- /combinations -->)", re.S)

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


def streamed(**more):
    return lambda settings: model(settings, **more).partial_fit(X).partial_fit(X).predict_proba(X)


def conditioned(settings):
    return (
        model(settings)
        .fit(X)
        .mixture_.condition([0], X[:, :1])
        .responsibilities(X[:, None, 1:])[:, 0]
    )


# Each tries a feature with a model's settings, and gives the rows' probabilities.
FEATURES = {
    '`missing="marginalize"`': fitted(rows=HOLED, missing="marginalize"),
    "`error_covariance`": fitted({"error_covariance": textbook.random_errors(*X.shape)}),
    "missing values and errors": fitted(
        {"error_covariance": textbook.random_errors(*X.shape)}, HOLED, missing="marginalize"
    ),
    "`censoring`": fitted({"censoring": (np.quantile(X, 0.1, axis=0), None)}),
    "`labels`": fitted({"labels": np.where(np.arange(len(X)) < 6, GROUPS, -1)}),
    "`prior`": fitted(prior=ga.Prior()),
    "`shrinkage`": fitted(shrinkage="auto"),
    "a prior and shrinkage": fitted(prior=ga.Prior(), shrinkage="auto"),
    "`fixed`": fitted(fixed=("weights", "covariances")),
    "`background`": lambda own: model(own | {"background": True}).fit(X).predict_proba(X),
    "`partial_fit`": streamed(),
    "`partial_fit` with a prior": streamed(prior=ga.Prior()),
    "`partial_fit` with shrinkage": streamed(shrinkage="auto"),
    "`fit_batch`": lambda own: (
        ga.fit_batch([X, -X], 2, **QUICK, **own).mixture[0].responsibilities(X)
    ),
    "`MixtureClassifier`": lambda own: ga.MixtureClassifier(**own).fit(X, GROUPS).predict_proba(X),
    "`condition`": conditioned,
    "the torch layer": in_a_layer,
    "`BayesianGaussianMixture`": bayesian,
    "the native engine": fitted(engine="native"),
}


def works(feature, settings):
    """Whether it finds the groups, or else is refused for a cause that the error names."""
    try:
        probabilities = FEATURES[feature](settings)
    except (ValueError, TypeError, AttributeError) as error:
        causes = "Student|dof|low.rank|background|normal components|[EV]{2}[EVI]|mclust"
        if not re.search(causes, str(error)):
            raise
        return False
    assert abs(np.mean(probabilities.argmax(axis=1) == GROUPS) - 0.5) > 0.45
    return True


def line_for(feature):
    cells = []
    for column in MODELS.values():
        (answer,) = {works(feature, settings) for settings in column}
        cells.append("yes" if answer else "no")
    return line([feature, *cells])


def line(cells):
    return f"| {' | '.join(cells)} |"


HEAD = [line(["feature", *MODELS]), line(["---"] * (1 + len(MODELS)))]


def test_the_table_has_every_model_and_feature():
    lines = TABLE.search(PAGE.read_text("utf-8"))[0].splitlines()
    assert lines[:2] == HEAD
    assert [own[2:].partition(" | ")[0] for own in lines[2:]] == list(FEATURES)


@pytest.mark.parametrize("feature", FEATURES)
def test_a_line_of_the_table_is_true(feature):
    assert line_for(feature) in PAGE.read_text("utf-8").splitlines()


def test_students_of_low_rank_are_refused():
    with pytest.raises(ValueError, match="does not work with StudentMixture"):
        model({"dof": 4, "covariance_type": "low_rank"}).fit(X)


if __name__ == "__main__":
    table = "\n".join([*HEAD, *map(line_for, FEATURES)])
    PAGE.write_text(TABLE.sub(table, PAGE.read_text("utf-8")), "utf-8")
