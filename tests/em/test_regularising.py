"""Priors, shrinkage and fixed parts."""

import numpy as np
import pytest
from scipy import stats
from sklearn.covariance import LedoitWolf
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

import gmm_accel as ga
from gmm_accel import reference
from tests import textbook
from tests.helpers import KINDS, assert_same_fit, blobs, error, init_settings, plain_em, start_for

X, GROUPS = blobs(n=60, d=3)
MEAN, PRECISION, FREEDOM, SCALE = np.array([1.0, 0.0, -1.0]), 2.0, 7.0, 3.0


def log_posterior(kind, weights, means, matrices):
    """By SciPy's densities, under the prior of these four constants."""
    total = np.log(np.exp(textbook.scores(X, weights, means, matrices)).sum(axis=1)).sum()
    for mean, matrix in zip(means, matrices, strict=True):
        total += stats.multivariate_normal(MEAN, matrix / PRECISION).logpdf(mean)
    for matrix in matrices[: 1 if kind.startswith("tied") else None]:
        if kind in ("full", "tied"):
            total += stats.invwishart(FREEDOM, SCALE * np.eye(3)).logpdf(matrix)
        else:
            variances = np.diag(matrix)[: 1 if kind.endswith("spherical") else None]
            total += stats.invgamma(FREEDOM / 2, scale=SCALE / 2).logpdf(variances).sum()
    return total


@pytest.mark.parametrize("kind", KINDS)
def test_the_trace_is_the_log_posterior_and_the_fit_its_mode(kind):
    prior, start = ga.Prior(MEAN, PRECISION, FREEDOM, SCALE), start_for(X, 3, kind)
    first = plain_em(start, kind, 1, prior=prior).fit(X)
    model = plain_em(start, kind, 2000, prior=prior, tol=1e-14, accelerate=True).fit(X)
    early, best = ((m.weights_, m.means_, textbook.dense(m)) for m in (first, model))
    top, trace = log_posterior(kind, *best), len(X) * np.array(model.lower_bounds_)
    assert trace[-1] - trace[1] == pytest.approx(top - log_posterior(kind, *early), abs=1e-8)
    assert np.diff(trace).min() > -1e-10
    for change in (0.999, 1.001):
        assert log_posterior(kind, best[0], best[1] * change, best[2]) < top
        assert log_posterior(kind, best[0], best[1], best[2] * change) < top


@pytest.mark.filterwarnings("error")
def test_under_a_prior_few_rows_do_not_collapse():
    rows = blobs(n=24, d=10, gap=12)[0]
    model = ga.GaussianMixture(3, prior=ga.Prior(), random_state=0).fit(rows)
    assert np.linalg.eigvalsh(model.covariances_).min() > 1e-3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prior": ga.Prior(mean=[0, 0])}, "prior's mean"),
        ({"prior": ga.Prior(mean_precision=0)}, "mean_precision must be greater than 0"),
        ({"prior": ga.Prior(degrees_of_freedom=1)}, "degrees_of_freedom"),
        ({"prior": ga.Prior(scale=-np.eye(3))}, "scale must be symmetric and positive definite"),
        ({"prior": True}, "gmm_accel.Prior"),
        ({"shrinkage": 1.5}, "at most 1"),
        ({"shrinkage": "oas"}, "shrinkage"),
        ({"fixed": ("mean",)}, "fixed"),
        ({"background": "yes"}, "background"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        ga.GaussianMixture(2, **settings).fit(X)


@pytest.mark.parametrize(("kind", "k"), [("full", 3), ("diag", 3), ("tied", 3), ("full", 1)])
def test_shrinkage_moves_each_covariance_by_its_share(kind, k):
    start = start_for(X, k, kind)
    plain, shrunk = (plain_em(start, kind, 1, shrinkage=share).fit(X) for share in (0, 0.3))
    own = textbook.dense(plain)
    target = own * np.eye(3) if kind == "tied" or k == 1 else np.average(own, 0, plain.weights_)
    assert error(textbook.dense(shrunk), 0.7 * own + 0.3 * target) < 1e-12
    assert shrunk.shrinkage_ == 0.3


def test_automatic_shrinkage_is_near_the_best_on_held_out_rows(xp):
    rows, groups = blobs(n=6000, d=20, gap=12)
    rows *= np.array([1.0, 1.3, 1.6])[groups, None]
    train, test = xp(rows[:180]), rows[180:]
    model = ga.GaussianMixture(3, n_init=1, random_state=0)
    fixed = [model.set_params(shrinkage=s).fit(rows[:180]).score(test) for s in (0, 0.3, 0.6, 1)]
    assert model.set_params(shrinkage="auto").fit(train).score(test) > max(fixed) - 0.2 > fixed[0]


def test_many_rows_need_little_shrinkage():
    rows, groups = blobs(n=6000, gap=12)
    model = ga.GaussianMixture(3, shrinkage="auto", n_init=1, random_state=0)
    assert model.fit(rows * (1 + groups[:, None])).shrinkage_ <= 0.02


@pytest.mark.filterwarnings("ignore::gmm_accel.DegenerateFitWarning")
@pytest.mark.parametrize("way", ["classifier", "labels", "each"])
def test_shrunk_gaussians_detect_new_digits_as_well_as_ledoit_wolf(way):
    pixels, digits = load_digits(return_X_y=True)
    known = (np.arange(len(digits)) % 2 == 0) & (digits < 5)
    rows, labels, test, usual = pixels[known], digits[known], pixels[1::2], digits[1::2] < 5
    classes = [rows[labels == label] for label in range(5)]
    others = [LedoitWolf().fit(own) for own in classes]
    theirs = [stats.multivariate_normal(o.location_, o.covariance_).logpdf(test) for o in others]
    if way == "classifier":
        models = [ga.MixtureClassifier(shrinkage="auto").fit(rows, labels)]
    elif way == "labels":
        models = [ga.GaussianMixture(5, shrinkage="auto").fit(rows, labels=labels)]
    else:
        models = [ga.GaussianMixture(shrinkage="auto").fit(own) for own in classes]
    ours = [model.score_samples(test) for model in models]
    areas = [roc_auc_score(usual, np.max(scores, axis=0)) for scores in (ours, theirs)]
    assert areas[0] > areas[1] - 0.01


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize("part", ["weights", "means", "covariances"])
def test_a_fixed_part_stays_and_the_others_are_best_given_it(part, kind):
    start = reference.m_step(X, 0.7 * np.eye(3)[GROUPS] + 0.1, kind, reg_covar=0)
    start = np.array([0.2, 0.3, 0.5]), start[1], start[2] / 2  # narrow enough for three groups
    settings = {"covariance_type": kind, "fixed": (part,), "tol": 1e-14, "reg_covar": 0}
    model = ga.GaussianMixture(3, **settings, **init_settings(start, kind)).fit(X)
    assert model.converged_
    responsibilities = model.predict_proba(X)
    weights, means, covariances = reference.m_step(X, responsibilities, kind, reg_covar=0)
    if part == "means":
        offsets = X[:, None] - start[1]
        around = np.einsum(
            "nk,nki,nkj->kij", responsibilities / responsibilities.sum(axis=0), offsets, offsets
        )
        covariances = textbook.constrained(kind, weights, around)
    wanted = {"weights": weights, "means": means, "covariances": covariances}
    wanted[part] = start[list(wanted).index(part)]
    for name, value in wanted.items():
        own = textbook.dense(model) if value.ndim == 3 else getattr(model, f"{name}_")
        assert error(own, value) < (1e-12 if name == part else 1e-5)
    fewer = {"weights": 2, "means": 9, "covariances": {"full": 18, "tied": 6, "diag": 9}[kind]}
    free = sum(fewer.values()) - fewer[part]
    assert model.aic(X) == pytest.approx(2 * free - 2 * len(X) * model.score(X))


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_shrinkage_applies_to_the_most_probable_covariances(kind):
    prior, start = ga.Prior(MEAN, PRECISION, FREEDOM, SCALE), start_for(X, 3, kind)
    plain, shrunk = (plain_em(start, kind, 1, prior=prior, shrinkage=s).fit(X) for s in (0, 0.3))
    own = textbook.dense(plain)
    target = own * np.eye(3) if kind == "tied" else np.average(own, 0, plain.weights_)
    assert error(textbook.dense(shrunk), 0.7 * own + 0.3 * target) < 1e-12
    assert error(shrunk.means_, plain.means_) < 1e-12


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "settings",
    [
        {"prior": ga.Prior(MEAN, 0.01, FREEDOM, SCALE)},
        {"shrinkage": 0.3},
        {"prior": ga.Prior(MEAN, 0.01, FREEDOM, SCALE), "shrinkage": 0.3, "reg_covar": 0.1},
    ],
    ids=["prior", "shrinkage", "both"],
)
def test_batches_of_separate_groups_end_at_the_fit_of_all_their_rows(xp, kind, settings):
    """Where every row's component is certain, steps of 1 / t make online EM exact."""
    rows, groups = blobs(n=600, d=3)
    rows += 200 * (groups[:, None] - 1)
    settings = settings | {"covariance_type": kind, "tol": 1e-9, "random_state": 0}
    whole, model = (ga.GaussianMixture(3, **settings) for _ in range(2))
    model.fit(xp(rows[:200]), labels=xp(groups[:200]))
    model.partial_fit(xp(rows[200:400]), step=1 / 2).partial_fit(xp(rows[400:]), step=1 / 3)
    assert_same_fit(model, whole.fit(rows, labels=groups), 1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_a_stream_of_small_batches_under_a_prior_keeps_every_group(seed):
    rows = blobs(n=2400, d=10, gap=12, seed=seed)[0]
    model = ga.GaussianMixture(3, prior=ga.Prior(), random_state=0)
    for batch in np.split(rows, 80):
        model.partial_fit(batch)
    assert model.score(rows) > ga.GaussianMixture(3, random_state=0).fit(rows).score(rows) - 0.2


def test_automatic_shrinkage_falls_as_a_stream_goes_on():
    rows, groups = blobs(n=6000, d=10, gap=12)
    rows *= np.array([1.0, 1.5, 2.0])[groups, None]
    model = ga.GaussianMixture(3, shrinkage="auto", random_state=0)
    used = [model.partial_fit(batch).shrinkage_ for batch in np.split(rows, 100)]
    assert used[0] > 0.2 > 0.1 > used[-1] > 0
    assert model.shrinkage == "auto"
    assert model.score(rows) > ga.GaussianMixture(3, random_state=0).fit(rows).score(rows) - 0.2
