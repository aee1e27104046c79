"""Every model takes the textbook's steps, wherever its rows are, and can be used afterwards."""

import pickle
from copy import deepcopy
from functools import cache

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import gmm_accel as ga
from gmm_accel._mixture import density_of
from gmm_accel._model.families import attribute_names
from tests import textbook
from tests.helpers import KINDS, TOLERANCE, blobs, error, host

X, GROUPS = blobs(n=300, d=4, gap=4)
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(X)) / 2
LABELS = np.where(np.arange(len(X)) % 7 == 0, GROUPS, -1)
ERRORS = textbook.random_errors(*X.shape)
VARIANCES = np.linalg.diagonal(ERRORS)
FURTHER = ["VEI", "EVI", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV"]

# The settings of each model, and what its fit is given beside the rows.
WITH_A_TEXTBOOK_STEP = {
    "student": ({"dof": [3.0, 5.0, 9.0]}, {}),
    "background": ({"background": True}, {}),
    "labels": ({}, {"labels": LABELS}),
    "errors": ({}, {"error_covariance": ERRORS}),
    "variances": ({}, {"error_covariance": VARIANCES}),
    "one error": ({}, {"error_covariance": ERRORS[:1]}),
    "one variance": ({}, {"error_covariance": VARIANCES[:1]}),
    "student, all": ({"dof": 4.0, "background": -9.0}, {"labels": LABELS}),
    "errors, all": ({"background": True}, {"labels": LABELS, "error_covariance": ERRORS}),
}
MODELS = {
    **WITH_A_TEXTBOOK_STEP,
    **{name: ({"covariance_type": name}, {}) for name in FURTHER},
    "estimated dof": ({"dof": "auto"}, {}),
    "low rank": ({"covariance_type": "low_rank", "rank": 2}, {}),
    "low rank, all": (
        {"covariance_type": "low_rank", "rank": 1, "background": True},
        {"labels": LABELS},
    ),
    "prior": ({"prior": ga.Prior(mean=np.zeros(4))}, {}),
    "shrinkage": ({"shrinkage": 0.3}, {}),
    "fixed": ({"fixed": ("means",)}, {}),
}


def estimator(**settings):
    settings |= {"weighting": "counts"}
    return (ga.StudentMixture if "dof" in settings else ga.GaussianMixture)(3, **settings)


@cache
def _begun(name, kind):
    settings, given = MODELS[name]
    plain = {"n_init": 1, "max_iter": 2, "tol": 0, "reg_covar": 0.0, "accelerate": False}
    plain |= {"engine": "portable"}
    model = estimator(**{"covariance_type": kind} | plain | settings, random_state=0)
    return model.fit(X, sample_weight=WEIGHTS, **given).set_params(warm_start=True)


def begun(name, kind="full"):
    """A model after two plain steps, whose next fit takes two more."""
    return deepcopy(_begun(name, kind))


def engine_for(name, where):
    """The one of `where`, unless that has no kernel for the model."""
    lacking = {"native": ("low rank",), "triton": ("low rank", "errors", "variances")}
    return "auto" if name.startswith(lacking.get(where.engine, ())) else where.engine


def continued(name, where, dtype, kind="full"):
    given = {key: where(part) for key, part in MODELS[name][1].items()}
    model = begun(name, kind).set_params(engine=engine_for(name, where))
    return model.fit(where(X.astype(dtype)), sample_weight=where(WEIGHTS), **given)


def in_textbook_terms(model, given):
    errors = given.get("error_covariance")
    if errors is not None:
        errors = errors if errors.ndim == 3 else errors[..., None] * np.eye(4)
    return (model.weights_, model.means_, textbook.dense(model)), {
        "dof": getattr(model, "dof_", None),
        "background": getattr(model, "background_log_density_", None),
        "errors": errors,
    }


def assert_same(model, wanted, tolerance):
    names = "weights_", "means_", "covariances_", "scales_", "loadings_", "background_weight_"
    for name in vars(wanted).keys() & {*names, "residual_variances_"}:
        assert error(getattr(model, name), getattr(wanted, name)) < tolerance, name
    if hasattr(wanted, "dof_"):
        assert error(1 / host(model.dof_), 1 / wanted.dof_) < 10 * tolerance
    assert model.lower_bound_ == pytest.approx(wanted.lower_bound_, rel=tolerance)


@cache
def on_the_host(name, kind="full"):
    model = begun(name, kind).set_params(engine="portable")
    return model.fit(X, sample_weight=WEIGHTS, **MODELS[name][1])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", WITH_A_TEXTBOOK_STEP)
def test_steps_are_the_textbooks(name, kind):
    given = MODELS[name][1]
    (weights, means, matrices), more = in_textbook_terms(begun(name, kind), given)
    for _ in range(2):
        weights, means, matrices = textbook.em_step(
            X, weights, means, matrices, sample_weight=WEIGHTS, labels=given.get("labels"), **more
        )
        matrices = textbook.constrained(kind, weights, matrices)
    model = on_the_host(name, kind)
    assert error(model.weights_, weights) < 1e-9
    assert error(model.means_, means) < 1e-9
    assert error(textbook.dense(model), matrices) < 1e-9


@pytest.mark.parametrize("name", MODELS)
def test_every_backend_engine_and_dtype_agrees(where, name):
    for dtype, tolerance in TOLERANCE.items():
        model = continued(name, where, dtype)
        assert where.owns(model.means_)
        assert host(model.means_).dtype == dtype
        assert_same(model, on_the_host(name), tolerance)


@pytest.mark.parametrize("kind", ["tied", "diag"])
@pytest.mark.parametrize("name", ["student, all", "errors, all", "variances"])
def test_simpler_types_agree_too(where, name, kind):
    assert_same(continued(name, where, "float32", kind), on_the_host(name, kind), 1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_scores_are_the_textbooks(where, name):
    model, given = deepcopy(on_the_host(name)), MODELS[name][1]
    parts, more = in_textbook_terms(model, given)
    wanted = textbook.scores(X, *parts, **more)
    model.set_params(engine=engine_for(name, where))
    errors = {key: where(given[key]) for key in given.keys() - {"labels"}}
    assert error(model.score_samples(where(X), **errors), logsumexp(wanted, axis=1)) < 1e-9
    assert error(model.predict_proba(where(X), **errors), softmax(wanted, axis=1)) < 1e-9
    best = wanted.argmax(axis=1)
    assert np.array_equal(host(model.predict(where(X), **errors)), np.where(best < 3, best, -1))


@pytest.mark.parametrize("name", MODELS)
def test_a_default_start_works_on_every_backend(xp, name):
    settings, given = MODELS[name]
    settings = settings | {"n_init": 2, "max_iter": 3, "random_state": 0, "engine": "portable"}
    model = estimator(**settings).fit(xp(X), **{key: xp(part) for key, part in given.items()})
    assert_same(model, estimator(**settings).fit(X, **given), 1e-7)
    rows, labels = model.sample(5)
    assert xp.owns(rows)
    assert xp.owns(labels)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("source", ["batches", "dask", "repeats"])
def test_every_source_agrees(name, source):
    given = MODELS[name][1] | {"X": X, "sample_weight": WEIGHTS}
    each = {key: part for key, part in given.items() if len(part) > 1}
    if source == "dask":
        array = pytest.importorskip("dask.array")
        given |= {key: array.from_array(part, {0: 170}) for key, part in each.items()}
    elif source == "batches":
        names = {"X": "rows", "sample_weight": "weights"}
        pickers = {names.get(key, key): each[key].__getitem__ for key in each}
        given = {key: given[key] for key in given.keys() - each.keys()}
        given["X"] = ga.batches([slice(7), slice(7, 200), slice(200, None)], **pickers)
    else:
        given |= {key: np.repeat(part, (2 * WEIGHTS).astype(int), 0) for key, part in each.items()}
        given["sample_weight"] = np.full(len(given["X"]), 0.5)
    model = begun(name).set_params(engine="portable").fit(**given)
    assert_same(model, on_the_host(name), 1e-9 if name != "prior" else 1e-3)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "shrinkage"])
def test_the_objective_never_falls_under_acceleration(name):
    model = begun(name).set_params(accelerate=True, max_iter=45, engine="portable")
    assert np.diff(model.fit(X, **MODELS[name][1]).lower_bounds_).min() > -1e-12


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_or_pickled_model_is_the_same(name, tmp_path):
    model = on_the_host(name)
    model.save(tmp_path / "model")
    for again in ga.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert type(again) is type(model)
        assert again.bic(X) == model.bic(X)
        assert again.summary() == model.summary()
        assert np.array_equal(again.sample(9, 0)[0], model.sample(9, 0)[0])
    log_density = pickle.loads(pickle.dumps(model.mixture_)).log_prob(X)
    assert np.array_equal(log_density, model.mixture_.log_prob(X))
    assert error(log_density, model.score_samples(X)) < 1e-14


@pytest.mark.parametrize("name", ["background", "estimated dof", "low rank", "EVE", "VEI"])
def test_samples_have_the_mixtures_moments(name):
    model = deepcopy(on_the_host(name))
    if name == "estimated dof":
        model.dof_ = np.array([6.0, 9.0, 30.0])
    rows, labels = model.sample(100_000, random_state=0)
    assert error(rows.mean(axis=0), model.mixture_.mean()) < 0.03
    assert error(np.cov(rows.T), model.mixture_.covariance()) < 0.03
    assert np.mean(labels == -1) == pytest.approx(1 - model.weights_.sum(), abs=0.002)
    ratio = 6 / 4 if name == "estimated dof" else 1
    assert error(np.cov(rows[labels == 0].T), ratio * textbook.dense(model)[0]) < 0.05


@pytest.mark.parametrize("name", ["low rank", "EVV", "VEI"])
def test_conditionals_and_marginals_are_those_of_the_dense_model(xp, name):
    model = on_the_host(name)
    ours = model.mixture_
    full = ga.Mixture(model.weights_, model.means_, textbook.dense(model))
    given, wanted = ours.condition([3, 0], xp(X[:5, :2])), full.condition([3, 0], X[:5, :2])
    assert error(given.log_prob(xp(X[:, 1:3])), wanted.log_prob(X[:, 1:3])) < 1e-9
    margins = (mixture.marginal([2, 1]) for mixture in (ours, full))
    assert error(*(margin.log_prob(X[:, :2]) for margin in margins)) < 1e-9


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        ga.GaussianMixture(2),
        ga.GaussianMixture(2, covariance_type="low_rank", rank=1),
        ga.StudentMixture(2),
    ],
)
def test_the_registry_lists_every_attribute_that_a_family_publishes(model, background):
    model = deepcopy(model).set_params(background=background, n_init=1, random_state=0)
    density = density_of(model.fit(X).mixture_)
    published = density.family.to_arrays(density.parameters(density.place))
    assert set(published) <= set(attribute_names)
