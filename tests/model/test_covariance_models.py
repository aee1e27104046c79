"""mclust's 14 models, its prior and its background reach mclust's own results."""

import json

import numpy as np
import pytest
from sklearn.datasets import load_iris, load_wine

import gmm_accel as ga
from tests import textbook
from tests.helpers import blobs, error

MCLUST = [
    "EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"
]  # fmt: skip


@pytest.fixture(params=["iris", "wine"])
def beside_mclust(request, shared, table):
    """Fits from the known classes, and gives the rows, the model and mclust's record."""
    records = json.loads((shared / "families.json").read_text())
    names = np.loadtxt(shared / f"{request.param}.csv", str, delimiter=",", skiprows=1)[:, -1]
    X, labels = table(request.param), np.unique(names, return_inverse=True)[1]

    def fit(check, kind="VVV", **settings):
        key = {"data": request.param, "check": check, "model": kind}
        (wanted,) = [record for record in records if key.items() <= record.items()]
        model = ga.GaussianMixture(3, covariance_type=kind, reg_covar=0, tol=1e-14, **settings)
        model.fit(X, labels=labels).set_params(warm_start=True)
        if check == "background":
            model.background_weight_ = np.array(0.05)
        return X, model.fit(X), wanted

    return fit


@pytest.mark.parametrize("kind", MCLUST)
def test_each_model_reaches_mclusts_likelihood_with_its_parameter_count(beside_mclust, kind):
    X, model, wanted = beside_mclust("model", kind)
    lead = model.score(X) * len(X) - wanted["log_likelihood"]
    assert -1e-6 < lead < (np.inf if kind in ("EVE", "VVE") else 1e-6)
    assert (model.bic(X) - model.aic(X)) / (np.log(len(X)) - 2) == pytest.approx(
        wanted["n_parameters"]
    )


@pytest.mark.parametrize(("check", "value"), [("prior", ga.Prior()), ("background", True)])
def test_the_prior_and_the_background_are_mclusts(beside_mclust, check, value):
    X, model, wanted = beside_mclust(check, **{check: value})
    assert model.score(X) * len(X) == pytest.approx(wanted["log_likelihood"], rel=1e-7)
    assert error(model.means_, np.array(wanted["means"])) < 1e-6
    assert 1 - model.weights_.sum() == pytest.approx(wanted.get("background_weight", 0), abs=1e-8)


@pytest.mark.parametrize("kind", ["VEI", "EVI", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV"])
def test_an_accelerated_fit_keeps_what_its_name_says_is_equal(kind):
    X, groups = blobs(n=450, d=4)
    X *= np.random.default_rng(0).uniform(0.5, 2, (3, 4))[groups]
    model = ga.GaussianMixture(3, covariance_type=kind, n_init=1, random_state=0).fit(X)
    matrices = textbook.dense(model)
    volumes = np.linalg.det(matrices) ** (1 / 4)
    shapes = np.linalg.eigvalsh(matrices) / volumes[:, None]
    products = matrices @ np.roll(matrices, 1, axis=0)  # matrices with the same axes commute
    pairs = [(part, np.roll(part, 1, axis=0)) for part in (volumes, shapes)]
    equal = [error(*pair) < 1e-9 for pair in (*pairs, (products, products.mT))]
    assert equal == [letter != "V" for letter in kind]


@pytest.mark.parametrize(("load", "mclusts"), [(load_wine, 6849.4), (load_iris, 561.75)])
def test_selecting_among_all_is_no_worse_than_mclust(load, mclusts):
    X = load().data
    selection = ga.select_model(X, [1, 2, 3], covariance_types="all", random_state=0)
    assert [(row["covariance_type"], row["n_components"]) for row in selection.table] == [
        (kind, k) for kind in MCLUST for k in (1, 2, 3)
    ]
    assert selection.best.bic(X) == pytest.approx(min(row["bic"] for row in selection.table))
    assert selection.best.bic(X) < mclusts
    lightest = selection.best.weights_.min() * len(X)
    assert min(selection.table, key=lambda row: row["bic"])["smallest"] == pytest.approx(lightest)


@pytest.mark.parametrize("more", ["dof", "background", "missing", "labels", "errors"])
def test_types_that_share_a_search_keep_the_other_settings(xp, more):
    X, groups = blobs(n=200, k=2, gap=6)
    if more == "missing":
        X[::9, 0] = np.nan
    settings = {
        "dof": {"dof": 5.0},
        "background": {"background": True},
        "missing": {"missing": "marginalize"},
        "labels": {"labels": xp(np.where(np.arange(200) < 9, 1 - groups, -1))},
        "errors": {"error_covariance": xp(np.full(X.shape, 0.1))},
    }[more] | {"random_state": 0, "max_iter": 12}
    types = ["spherical", "diag", "tied", "full", "VEE"]
    shared = ga.select_model(xp(X), 2, covariance_types=types, **settings)
    alone = ga.select_model(X, 2, covariance_types="VEE", **settings)
    # With so few passes, the one that starts from the others' fits may get a little further.
    assert -3 < shared.table[-1]["bic"] - alone.table[0]["bic"] < 0.2
