"""`MixtureClassifier` is a mixture for each class, joined by Bayes' rule."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import check_estimator

import gmm_accel as ga
from gmm_accel import reference
from tests import textbook
from tests.helpers import blobs, error, host

X, Y = load_wine(return_X_y=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["full", "tied"])
def test_it_passes_scikit_learns_checks(kind):
    check_estimator(ga.MixtureClassifier(covariance_type=kind))


def test_one_full_component_is_quadratic_discriminant_analysis(where):
    model = ga.MixtureClassifier(engine=where.engine).fit(where(X), where(Y))
    means = np.array([X[c == Y].mean(axis=0) for c in range(3)])
    matrices = np.array([np.cov(X[c == Y].T, ddof=0) for c in range(3)])
    joint = textbook.scores(X, np.bincount(Y) / len(Y), means, matrices)
    assert error(model.predict_log_proba(where(X)), log_softmax(joint, axis=1)) < 1e-9
    assert error(model.score_samples(where(X)), logsumexp(joint, axis=1)) < 1e-9
    assert where.owns(model.predict(where(X)))
    assert model.score(where(X), where(Y)) == np.mean(joint.argmax(axis=1) == Y)
    assert error(model.class_prior_, np.bincount(Y) / len(Y)) < 1e-12
    own = host(model.mixture_.log_prob(where(X))).T
    assert error(own + np.log(host(model.class_prior_)), joint) < 1e-9


@pytest.mark.parametrize(
    ("kind", "other"),
    [("tied", LinearDiscriminantAnalysis(solver="lsqr")), ("diag", GaussianNB(var_smoothing=0))],
)
def test_simpler_types_are_scikit_learns_classifiers(where, kind, other):
    model = ga.MixtureClassifier(covariance_type=kind, engine=where.engine).fit(where(X), Y)
    assert error(model.predict_proba(where(X)), other.fit(X, Y).predict_proba(X)) < 1e-8


def test_a_tied_covariance_of_several_components_is_the_most_likely_one():
    rows, groups = blobs(n=900, k=6, gap=6)
    classes = groups // 2
    model = ga.MixtureClassifier(2, covariance_type="tied", tol=1e-13, random_state=0)
    fit = model.fit(rows, classes).density_
    each = textbook.scores(rows, fit.weights_, fit.means_, textbook.dense(fit))
    responsibilities = softmax(
        np.where(classes[:, None] == np.arange(6) // 2, each, -np.inf), axis=1
    )
    again = reference.m_step(rows, responsibilities, "tied", reg_covar=0)
    for part, wanted in zip((fit.weights_, fit.means_, fit.covariances_), again, strict=True):
        assert error(part, wanted) < 1e-5


def test_each_class_gets_the_fit_that_it_would_get_alone():
    rows, groups = blobs(n=900, k=6, gap=8)
    classes, weights = np.minimum(groups // 2, 1), np.arange(900) % 5
    model = ga.MixtureClassifier(2, random_state=0).fit(rows, classes, weights)
    alone = ga.GaussianMixture(2, random_state=0).fit(
        rows[classes == 0], None, weights[classes == 0]
    )
    assert error(model.mixture_[0].means, alone.means_) < 1e-3


@pytest.mark.parametrize(
    "settings",
    [
        {"dof": "auto"},
        {"dof": [4.0, 9.0], "covariance_type": "tied"},
        {"covariance_type": "low_rank", "rank": 1},
        {"covariance_type": "VEV"},
        {"covariance_type": "tied_diag", "prior": ga.Prior()},
        {"covariance_type": "tied", "shrinkage": "auto"},
        {"missing": "marginalize"},
        {"missing": "marginalize", "covariance_type": "tied"},
    ],
    ids=str,
)
def test_other_models_classify_and_are_saved(settings, tmp_path):
    rows, classes = load_iris(return_X_y=True)
    names = np.array(["setosa", "versicolor", "virginica"])[classes]
    if "missing" in settings:
        rows[::9, 1] = np.nan
    model = ga.MixtureClassifier(2, n_init=2, random_state=0, **settings)
    assert model.fit(rows.astype("float32"), names).score(rows, names) > 0.94
    model.save(tmp_path / "model")
    again = ga.load(tmp_path / "model")
    assert again.get_params() == model.get_params()
    assert np.array_equal(again.predict(rows), model.predict(rows))
    assert np.array_equal(again.predict_proba(rows), model.predict_proba(rows))


def test_a_class_that_collapses_is_named():
    rows, digits = load_digits(return_X_y=True)
    with pytest.warns(ga.DegenerateFitWarning, match="collapsed in labels 0, 1.*shrinkage"):
        ga.MixtureClassifier().fit(rows[:200], digits[:200])


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="Class 2 has 1 sample"):
        ga.MixtureClassifier(2).fit(X[:131], Y[:131])
    with pytest.raises(ValueError, match="NaN at row 100, column 0"):
        ga.MixtureClassifier().fit(np.where(np.arange(178)[:, None] == 100, np.nan, X), Y)
    with pytest.raises(ValueError, match="y has 5 labels, but X has 178 rows"):
        ga.MixtureClassifier().fit(X, Y[:5])
    with pytest.raises(TypeError, match="in one array"):
        ga.MixtureClassifier().fit(ga.batches([X]), Y)


@pytest.mark.parametrize("kind", ["EVI", "VEI", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV"])
def test_a_constrained_type_holds_across_the_classes(kind):
    rows, classes = load_iris(return_X_y=True)
    model = ga.MixtureClassifier(covariance_type=kind).fit(rows, classes)
    labelled = ga.GaussianMixture(3, covariance_type=kind).fit(rows, labels=classes)
    assert error(model.density_.covariances_, labelled.covariances_) < 1e-2
    volumes = np.linalg.slogdet(textbook.dense(model.density_))[1]
    assert (np.ptp(volumes) < 1e-6) == kind.startswith("E")


def test_a_class_that_lacks_a_column_is_named():
    rows = np.where((Y == 1)[:, None] & (np.arange(13) == 2), np.nan, X)
    with pytest.raises(ValueError, match="Class 1 has only NaN in column 2"):
        ga.MixtureClassifier(missing="marginalize").fit(rows, Y)


def common_and_rare(seed=0):
    """A common class of six groups around a rare class of one."""
    rng = np.random.default_rng(seed)
    classes = np.repeat(["common", "rare"], [3000, 40])
    groups = np.append(np.arange(3000) % 6, [6] * 40)
    centres = 5.0 * np.vstack([np.eye(6), np.zeros(6)])
    return centres[groups] + rng.normal(size=(3040, 6)), classes


@pytest.mark.parametrize(
    "counts", ["auto", {"common": 6, "rare": 1}, {"common": "auto", "rare": 1}]
)
def test_a_rare_class_keeps_its_recall_with_a_k_of_its_own(counts, tmp_path):
    model = ga.MixtureClassifier(counts, random_state=0).fit(*common_and_rare())
    assert model.n_components_.tolist() == [6, 1]
    new = np.random.default_rng(1).normal(size=(1000, 6))
    assert np.mean(model.predict(new) == "rare") > 0.6
    model.save(tmp_path / "model")
    again = ga.load(tmp_path / "model")
    assert again.get_params() == model.get_params()
    assert np.array_equal(again.predict_proba(new), model.predict_proba(new))


@pytest.mark.parametrize("kind", ["diag", "tied", "VEV"])
def test_uneven_classes_and_counts_end_at_a_fixed_point_of_em(where, kind, tmp_path):
    rows, groups = blobs(n=2400, k=12, gap=6)
    classes = np.array([2, 2, 2, 2, 2, 2, 2, 0, 0, 1, 3, 4])[groups]
    counts, owners = {0: 2, 1: 1, 2: 3, 3: 1, 4: 1}, np.array([0, 0, 1, 2, 2, 2, 3, 4])
    model = ga.MixtureClassifier(
        counts, covariance_type=kind, tol=1e-10, n_init=1, engine=where.engine, random_state=0
    )
    fit = model.fit(where(rows), classes).density_
    each = textbook.scores(rows, host(fit.weights_), host(fit.means_), textbook.dense(fit))
    shares = softmax(np.where(classes[:, None] == owners, each, -np.inf), axis=1)
    assert error(fit.means_, shares.T @ rows / shares.sum(axis=0)[:, None]) < 1e-3
    if kind != "VEV":
        assert error(fit.covariances_, reference.m_step(rows, shares, kind, reg_covar=0)[2]) < 1e-3
    joint = np.column_stack([logsumexp(each[:, owners == c], axis=1) for c in range(5)])
    assert error(model.predict_log_proba(where(rows)), log_softmax(joint, axis=1)) < 1e-9
    assert error(model.class_prior_, np.bincount(classes) / 2400) < 1e-9
    own = host(model.mixture_.log_prob(where(rows))).T
    assert error(own + np.log(host(model.class_prior_)), joint) < 1e-9
    model.save(tmp_path / "model")
    assert ga.load(tmp_path / "model").n_components == counts


@pytest.mark.parametrize("kind", ["diag", "tied"])
def test_memory_follows_the_rows_of_uneven_classes(kind):
    classes = np.repeat(range(201), [20_000] + [30] * 200)
    rows = np.random.default_rng(0).normal(size=(len(classes), 4))
    tracemalloc.start()
    ga.MixtureClassifier(covariance_type=kind).fit(rows, classes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * rows.nbytes


def test_classes_of_any_sizes_share_one_shrinkage():
    rows, digits = load_digits(return_X_y=True)
    kept = (np.arange(len(rows)) % 2 == 0) & ((digits > 4) | (np.arange(len(rows)) % 6 == 0))
    model = ga.MixtureClassifier(shrinkage="auto").fit(rows[kept], digits[kept])
    assert 0 < model.shrinkage_ < 1
    assert model.score(rows[1::2], digits[1::2]) > 0.9


def test_a_pickle_from_before_the_counts_opens():
    model = ga.MixtureClassifier(2, covariance_type="diag", random_state=0).fit(X, Y)
    wanted = model.predict_proba(X)
    del model.n_components_
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), wanted)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": {0: 1, 1: 1}}, "no entry for class 2"),
        ({"n_components": {0: 1, 1: 0, 2: 1}}, "n_components for class 1"),
        ({"n_components": "best"}, "n_components.*auto.*best"),
        ({"n_components": "auto", "dof": [3.0, 4.0]}, "array of dof"),
    ],
)
def test_bad_counts_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        ga.MixtureClassifier(**settings).fit(X, Y)


def test_bic_gives_small_classes_no_components_by_chance():
    classes = np.arange(600) % 40
    rows = np.random.default_rng(0).normal(size=(600, 8))
    model = ga.MixtureClassifier("auto", covariance_type="diag", random_state=0).fit(rows, classes)
    assert np.mean(model.n_components_ == 1) > 0.9


@pytest.mark.filterwarnings("error")
def test_a_class_of_one_row_is_no_collapse_under_a_tied_covariance():
    model = ga.MixtureClassifier(covariance_type="tied").fit(X[:131], Y[:131])
    assert np.allclose(model.mixture_[2].means, X[130])
    with pytest.raises(ValueError, match="at row 1"):
        model.fit(X[:3], np.array(["a", None, "b"], object))


@pytest.mark.parametrize("priors", [[0.7, 0.2, 0.1], {2: 0.1, 0: 0.7, 1: 0.2}])
def test_priors_reweigh_the_classes_by_bayes_rule(priors, tmp_path):
    plain, own = (
        ga.MixtureClassifier(2, priors=given, random_state=0).fit(X[:, :2], Y)
        for given in (None, priors)
    )
    wanted = plain.predict_proba(X[:, :2]) * [0.7, 0.2, 0.1] / plain.class_prior_
    own.save(tmp_path / "model")
    for model in own, ga.load(tmp_path / "model"):
        assert np.allclose(model.class_prior_, [0.7, 0.2, 0.1])
        assert error(model.predict_proba(X[:, :2]), wanted / wanted.sum(axis=1)[:, None]) < 1e-9


@pytest.mark.parametrize("priors", [[0.5, 0.5], [1, 0, 0], [1, 1, 1], {0: 0.5, 1: 0.5}, "even"])
def test_priors_that_are_no_distribution_of_the_classes_are_refused(priors):
    with pytest.raises(ValueError, match="priors"):
        ga.MixtureClassifier(priors=priors).fit(X, Y)
