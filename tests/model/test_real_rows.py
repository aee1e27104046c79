"""Heavy tails, outliers, known labels and measurement errors."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score, f1_score

import gmm_accel as ga
from tests import textbook
from tests.helpers import assert_same_fit, blobs, error, host, init_settings, plain_em, start_for

X, GROUPS = blobs(n=400)
START, ERRORS = start_for(X, 3), textbook.random_errors(*X.shape)


def test_planted_degrees_of_freedom_are_recovered():
    rng, planted = np.random.default_rng(0), np.array([2.5, 5.0, 12.0])
    groups = [stats.multivariate_t(np.full(3, 40.0 * i), df=dof) for i, dof in enumerate(planted)]
    rows = np.concatenate([group.rvs(8000, random_state=rng) for group in groups])
    model = ga.StudentMixture(3, random_state=0).fit(rows.astype("float32"))
    assert model.dof_ == pytest.approx(planted, rel=0.12)
    assert error(model.scales_, np.stack([np.eye(3)] * 3)) < 0.07
    assert (
        error(model.covariances_[1], model.scales_[1] * model.dof_[1] / (model.dof_[1] - 2)) < 1e-6
    )


def test_one_student_is_scipys_most_likely_one():
    values = stats.t(4, 3, 2).rvs(2000, random_state=0)
    model, (dof, centre, scale) = ga.StudentMixture().fit(values[:, None]), stats.t.fit(values)
    found = model.dof_[0], model.means_[0, 0], model.scales_[0, 0, 0] ** 0.5
    assert found == pytest.approx((dof, centre, scale), rel=2e-3)


def test_normal_rows_get_light_tails():
    model = ga.StudentMixture().fit(np.random.default_rng(0).normal(size=(20_000, 3)))
    assert model.converged_
    assert model.dof_[0] > 100


def test_zero_errors_no_labels_and_huge_dof_each_give_the_plain_fit(where):
    model = plain_em(START, engine=where.engine)
    plain, rows = plain_em(START).fit(X), where(X)
    assert_same_fit(model.fit(rows, labels=where(np.full(len(X), -1))), plain, 1e-12)
    student = ga.StudentMixture(**{k: v for k, v in model.get_params().items() if k != "rank"})
    assert_same_fit(student.set_params(dof=1e12).fit(rows), plain, 1e-9)
    model.set_params(engine=where.engine.replace("triton", "auto"))
    for zeros in (0 * X, 0 * ERRORS, 0 * ERRORS[:1]):
        assert_same_fit(model.fit(rows, error_covariance=where(zeros)), plain, 1e-12)


def test_labels_that_are_all_unknown_leave_the_default_fit_as_good():
    rows, groups = blobs(n=3000, k=12, gap=25)
    model = ga.GaussianMixture(12, n_init=1, random_state=0)
    plain = model.fit(rows).means_
    assert error(model.fit(rows, labels=np.full(len(groups), -1)).means_, plain) < 1e-9


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("estimator", [ga.GaussianMixture, ga.StudentMixture])
def test_a_background_takes_the_outliers_and_no_start_is_drawn_to_them(estimator, seed):
    rows, groups = blobs(n=2000, d=4, k=4, gap=12, seed=seed)
    rows[:60], groups[:60] = np.random.default_rng(seed).uniform(-300, 300, (60, 4)), -1
    model = estimator(4, background=True, n_init=1, random_state=seed).fit(rows)
    assert adjusted_rand_score(groups, model.predict(rows)) > 0.96
    assert np.array_equal(model.predict(rows) == -1, groups == -1)
    assert model.background_weight_ + model.weights_.sum() == pytest.approx(1)
    assert model.background_log_density_ == pytest.approx(-np.log(np.ptp(rows, axis=0)).sum())


def test_a_rare_group_is_found_among_heavy_tails_and_outliers():
    rng, n = np.random.default_rng(0), 60_000
    groups = rng.choice(6, n, p=[0.4, 0.3, 0.2, 0.093, 0.002, 0.005])
    rows = rng.normal(size=(6, 8))[groups] * 6
    rows += stats.multivariate_t(np.zeros(8), df=5).rvs(n, random_state=rng)
    rows[groups == 5] = rng.uniform(-40, 40, (np.sum(groups == 5), 8))
    found = ga.StudentMixture(5, background=True, random_state=0).fit_predict(rows)
    assert max(f1_score(groups == 4, found == k) for k in range(5)) > 0.95


@pytest.mark.parametrize("known", [[0, 1, 2, 3, 4], [3, 1]])
def test_a_few_labels_fix_the_order(known):
    rows, groups = blobs(n=1500, k=5, gap=14)
    labels = np.where((np.arange(1500) < 10) & np.isin(groups, known), groups, -1)
    found = ga.GaussianMixture(5, random_state=0).fit(rows, labels=labels).predict(rows)
    assert adjusted_rand_score(groups, found) > 0.95
    assert np.mean((found == groups)[np.isin(groups, known)]) > 0.97


def test_with_every_label_the_fit_is_each_classs_own():
    model = ga.GaussianMixture(3).fit(X, labels=GROUPS)
    assert error(model.covariances_[1], np.cov(X[GROUPS == 1].T, ddof=0)) < 1e-12
    joint = textbook.scores(X, model.weights_, model.means_, model.covariances_)
    total = joint[np.arange(len(X)), GROUPS].sum()
    assert model.aic(X, labels=GROUPS) == pytest.approx(2 * 29 - 2 * total)


def test_deconvolution_is_astromls():
    other = pytest.importorskip("astroML.density_estimation").XDGMM(3)
    other.alpha, other.mu, other.V = START
    for _ in range(10):
        other._EMstep(X, ERRORS)
    model = plain_em(START, passes=10).fit(X, error_covariance=ERRORS)
    assert_same_fit(model, (other.alpha, other.mu, other.V), 1e-10)
    assert model.score(X, error_covariance=ERRORS) * len(X) == pytest.approx(other.logL(X, ERRORS))


@pytest.mark.filterwarnings("ignore:The largest")
def test_with_their_errors_rows_give_the_true_spread_and_number_of_groups():
    rng = np.random.default_rng(0)
    true = rng.normal(size=(2000, 2)) * 0.2 + 3 * (np.arange(2000) % 2)[:, None]
    deviations = rng.lognormal(-1.5, 0.6, (2000, 1)) * np.ones(2)
    rows = true + deviations * rng.normal(size=true.shape)
    settings = {"covariance_types": "full", "n_init": 1, "random_state": 0}
    assert ga.select_model(rows, range(1, 5), **settings).best.n_components > 2
    model = ga.select_model(rows, range(1, 5), error_covariance=deviations**2, **settings).best
    assert np.linalg.diagonal(model.covariances_) ** 0.5 == pytest.approx(np.full((2, 2), 0.2), 0.1)


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("form", ["matrices", "variances", "one matrix"])
def test_denoised_rows_are_the_posterior_means(where, kind, form):
    given = {"matrices": ERRORS, "variances": np.linalg.diagonal(ERRORS)}.get(form, ERRORS[:1])
    errors = given if given.ndim == 3 else given[..., None] * np.eye(3)
    model = plain_em(start_for(X, 3, kind), kind).fit(X)
    parts = model.means_, textbook.dense(model)
    odds = np.exp(textbook.scores(X, model.weights_, *parts, errors=errors))
    each, _ = textbook.true_rows(X, *parts, errors)
    model.set_params(engine=where.engine.replace("triton", "auto"))
    found = model.denoise(where(X), where(given))
    assert where.owns(found)
    assert (
        error(host(found), np.einsum("nk,nki->ni", odds / odds.sum(1, keepdims=True), each)) < 1e-9
    )


def test_a_huge_error_makes_a_value_as_good_as_missing(where):
    missing = np.random.default_rng(0).random(X.shape) < 0.2
    missing[missing.all(axis=1)] = False  # a row without values would take no part in the fit
    wanted = plain_em(START, missing="marginalize").fit(np.where(missing, np.nan, X))
    model = plain_em(START, engine=where.engine.replace("triton", "auto"))
    model.fit(
        where(np.where(missing, 0, X).astype("float32")), error_covariance=where(1e12 * missing)
    )
    assert_same_fit(model, wanted, 1e-4)


def spoiled(array, index, value):
    array = np.array(array, dtype=float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"labels": spoiled(GROUPS, 17, 3)}, "labels has 3 at row 17"),
        ({"labels": spoiled(GROUPS, 17, -2)}, "labels has -2 at row 17"),
        ({"labels": spoiled(GROUPS, 17, 0.5)}, "labels has 0.5 at row 17"),
        ({"labels": spoiled(GROUPS, 17, np.nan)}, "labels has nan at row 17"),
        ({"labels": GROUPS[1:]}, "labels"),
        ({"error_covariance": spoiled(X * X, (17, 2), -1)}, "variance -1 at row 17, column 2"),
        ({"error_covariance": spoiled(ERRORS, (17, 1, 1), np.nan)}, "variance nan at row 17"),
        ({"error_covariance": spoiled(ERRORS, 17, 2 - np.eye(3))}, "no covariance at row 17"),
        ({"error_covariance": spoiled(ERRORS, (17, 0, 1), 9)}, "no covariance at row 17"),
        ({"error_covariance": -(X[:1] ** 2)}, "not negative"),
        ({"error_covariance": ERRORS[0]}, r"variances \(400, 3\) or matrices"),
    ],
)
def test_bad_labels_and_errors_are_named_by_row(xp, given, message):
    with pytest.raises(ValueError, match=message):
        ga.GaussianMixture(3).fit(xp(X), **{name: xp(part) for name, part in given.items()})


@pytest.mark.parametrize("dof", [0, -1, np.inf, [3, 4], "few", None])
def test_bad_degrees_of_freedom_are_refused(dof):
    with pytest.raises(ValueError, match="dof"):
        ga.StudentMixture(3, dof=dof, **init_settings(START)).fit(X)
