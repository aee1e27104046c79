"""A constant column, or one that is a combination of others, changes nothing else."""

import pickle

import dask.array
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine

import gmm_accel as ga
from gmm_accel._data import sources as changed
from gmm_accel._mixture import density_of
from gmm_accel._model.covariance import MCLUST_TYPES
from tests.helpers import host

pytestmark = pytest.mark.filterwarnings("error::gmm_accel.DegenerateFitWarning")

GROUPS = np.arange(450) % 3
_NOISE = np.random.default_rng(0).standard_t(9, size=(450, 3))
X = _NOISE * np.array([0.5, 1, 2])[GROUPS, None] + 5 * np.c_[GROUPS, GROUPS % 2, GROUPS == 2]
QUICK = {"random_state": 0, "n_init": 1}
MODELS = {
    **{kind: (ga.GaussianMixture, {"covariance_type": kind}) for kind in MCLUST_TYPES},
    "low rank": (ga.GaussianMixture, {"covariance_type": "low_rank", "rank": 1}),
    "background": (ga.GaussianMixture, {"background": True}),
    "given background": (ga.GaussianMixture, {"background": -9.0, "covariance_type": "diag"}),
    "prior": (ga.GaussianMixture, {"prior": ga.Prior()}),
    "shrinkage": (ga.GaussianMixture, {"shrinkage": "auto"}),
    "ridge": (ga.GaussianMixture, {"reg_covar": 1e-3, "covariance_type": "VEI"}),
    "marginalize": (ga.GaussianMixture, {"missing": "marginalize", "covariance_type": "VII"}),
    "student": (ga.StudentMixture, {}),
    "student, spherical": (ga.StudentMixture, {"covariance_type": "spherical", "background": True}),
    "bayesian": (ga.BayesianGaussianMixture, {}),
    "bayesian, spherical": (ga.BayesianGaussianMixture, {"covariance_type": "spherical"}),
}
KEPT, REDUNDANT = [1, 2, 4], [0, 3, 5]
NORMAL = ["VVV", "EEE", "VVI", "VII", "EII", "VEV", "low rank"]


def padded(rows):
    """With a constant, a total and zeros."""
    ones = np.ones_like(rows[..., :1])
    total = rows[..., :1] + 2 * rows[..., 1:2] - 3
    return np.concatenate([7 * ones, rows[..., :2], total, rows[..., 2:], 0 * ones], axis=-1)


Z = padded(X)


def made(name, **more):
    estimator, own = MODELS[name]
    return estimator(3, **QUICK | own | more)


def assert_same_fit(wide, plain, kept=KEPT, tolerance=1e-7):
    assert_allclose(host(wide.weights_), host(plain.weights_), atol=tolerance)
    assert_allclose(host(wide.means_)[:, kept], host(plain.means_), atol=tolerance)
    spreads = wide.mixture_.marginal(kept).covariances, plain.mixture_.covariances
    assert_allclose(*map(host, spreads), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=4, derandomize=True, deadline=None)
@given(
    constants=st.lists(st.sampled_from([0.0, 1.0, -0.1, 1e6]), max_size=3),
    slopes=st.lists(st.lists(st.integers(-3, 3), min_size=3, max_size=3), max_size=2),
    first=st.booleans(),
)
def test_redundant_columns_change_nothing_else(name, constants, slopes, first):
    flat = np.ones((len(X), 1)) * [*constants, 5.0]
    totals = X @ np.reshape(slopes, (-1, 3)).T + 0.5
    table = np.hstack([flat, X, totals] if first else [X, totals, flat])
    kept = np.arange(3) + first * flat.shape[1]
    plain, wide = made(name).fit(X), made(name).fit(table)
    assert_array_equal(wide.redundant_columns_, np.delete(np.arange(table.shape[1]), kept))
    assert_same_fit(wide, plain, kept)
    assert_allclose(wide.predict_proba(table), plain.predict_proba(X), atol=1e-6)
    common = wide.score_samples(table) - plain.score_samples(X)
    assert np.ptp(common) < 1e-6
    total = len(X) if name.startswith("bayesian") else 1
    assert wide.lower_bound_ - plain.lower_bound_ == pytest.approx(total * common[0])
    if hasattr(plain, "bic"):
        assert wide.bic(table) - plain.bic(X) == pytest.approx(-2 * common.sum())
        assert wide.icl(table) - plain.icl(X) == pytest.approx(-2 * common.sum())


@pytest.mark.parametrize("name", ["VVV", "VII", "student", "background"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_on_every_backend(where, name, dtype):
    rows, table = where(X.astype(dtype)), where(padded(X.astype(dtype)))
    plain, wide = (made(name, engine=where.engine).fit(part) for part in (rows, table))
    assert wide.redundant_columns_.tolist() == REDUNDANT
    assert_same_fit(wide, plain, tolerance=1e-4)
    assert_allclose(host(wide.predict_proba(table)), host(plain.predict_proba(rows)), atol=1e-4)
    assert host(wide.sample(5)[0])[:, 0] == pytest.approx(7, abs=0.01)


@pytest.mark.parametrize("name", NORMAL)
def test_the_density_is_that_of_the_covariances_given_to_scikit_learn(name):
    torch = pytest.importorskip("torch")
    model = made(name).fit(Z)
    off = Z[:20] + 1e-4 * np.random.default_rng(0).normal(size=(20, 6))
    wanted = model.to_sklearn().score_samples(off)
    assert_allclose(model.score_samples(off), wanted, atol=1e-5)
    assert_allclose(model.mixture_.log_prob(off), wanted, atol=1e-5)
    if name != "VEV":  # which the layer lacks
        layer = pytest.importorskip("gmm_accel.torch").GaussianMixtureLayer.from_mixture(
            model.mixture_
        )
        assert_allclose(layer(torch.from_numpy(off)).detach(), wanted, atol=1e-5)
    each = model.mixture_.component_log_prob(off)
    assert_allclose(logsumexp(each, b=model.weights_, axis=1), wanted, atol=1e-5)
    assert np.ptp(2 * each + model.mixture_.mahalanobis(off), axis=0).max() < 1e-5


def test_the_attributes_of_a_full_model_are_its_density():
    model = made("VVV").fit(Z)
    parts = zip(model.weights_, model.means_, model.covariances_, strict=True)
    wanted = sum(w * multivariate_normal(m, c, allow_singular=True).pdf(Z) for w, m, c in parts)
    assert_allclose(model.score_samples(Z), np.log(wanted), atol=1e-5)
    assert_allclose(model.precisions_ @ model.covariances_, [np.eye(6)] * 3, atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_samples_and_moments_keep_the_relations(name):
    mixture = made(name).fit(Z).mixture_
    rows, _ = mixture.sample(40_000, 0)
    assert abs(rows - padded(rows[:, KEPT])).std() < 0.05
    assert_allclose(mixture.mean(), rows.mean(axis=0), atol=0.15)
    assert_allclose(mixture.covariance(), np.cov(rows.T), rtol=0.1, atol=1)


@pytest.mark.parametrize("name", [*NORMAL, "student, spherical", "background"])
@pytest.mark.parametrize("column", [1, 3])
def test_a_marginal_integrates_to_one(name, column):
    marginal = made(name).fit(Z).mixture_.marginal([column])
    uniform = density_of(marginal).stored.background
    grid = np.linspace(*(uniform.bounds.ravel() if uniform else (-60, 60)), 4001)
    density = np.exp(marginal.log_prob(grid[:, None]))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=0.01)
    assert np.trapezoid(density * grid, grid) == pytest.approx(Z[:, column].mean(), abs=0.2)


@pytest.mark.parametrize("name", NORMAL)
def test_a_missing_part_follows_from_its_total(name):
    model, gaps = made(name).fit(Z), Z[:30].copy()
    gaps[:10, 1] = gaps[10:20, 3] = gaps[20:, 0] = np.nan
    assert_allclose(model.impute(gaps), Z[:30], atol=1e-3)
    given = model.mixture_.condition([2, 3], Z[:5, 2:4]).mean()
    assert_allclose(given[:, :2], Z[:5, :2], atol=1e-3)


@pytest.mark.parametrize("name", ["VVV", "VII", "student"])
def test_with_missing_values_and_weights(name):
    rows = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    table, weights = padded(rows), np.arange(len(X)) % 5
    table[weights == 0] = 50 * np.random.default_rng(1).normal(size=(90, 6))
    table[1::9, 0] = np.nan
    rows = table[:, KEPT]
    plain, wide = (
        made(name, missing="marginalize").fit(part, sample_weight=weights) for part in (rows, table)
    )
    assert wide.redundant_columns_.tolist() == REDUNDANT
    assert_same_fit(wide, plain)
    assert wide.lower_bound_ == pytest.approx(wide.score(table, sample_weight=weights), abs=1e-3)


@pytest.mark.parametrize("n_errors", [1, len(X)])
def test_with_measurement_errors(n_errors):
    table, errors = np.c_[np.ones(len(X)), X], np.full((n_errors, 4), 0.04)
    plain = made("VII").fit(X, error_covariance=errors[:, 1:])
    wide = made("VII").fit(table, error_covariance=errors)
    assert_same_fit(wide, plain, [1, 2, 3])
    deviation = np.sqrt(0.04 + wide.mixture_.covariance()[0, 0])
    wanted = plain.score(X, error_covariance=errors[:, 1:]) + norm(0, deviation).logpdf(0)
    assert wide.score(table, error_covariance=errors) == pytest.approx(wanted, abs=1e-4)
    assert_allclose(wide.denoise(table, errors)[:, 1:], plain.denoise(X, errors[:, 1:]))


@pytest.mark.parametrize(
    "source",
    [lambda rows: ga.batches(np.split(rows, 3)), lambda rows: dask.array.from_array(rows, 150)],
)
def test_from_every_source(source):
    wide = made("student").fit(source(Z))
    assert_same_fit(wide, made("student").fit(source(X)))
    assert wide.score(source(Z)) == pytest.approx(wide.score(Z))


def test_an_array_that_is_too_large_to_copy(monkeypatch):
    monkeypatch.setattr(changed, "_COPIED", 0)
    assert_same_fit(made("VVV").fit(Z), made("VVV").fit(X), tolerance=1e-4)


@pytest.mark.parametrize(
    "own",
    [
        {},
        {"dof": 3},
        {"dof": "auto"},
        {"n_components": 2},
        {"shrinkage": "auto"},
        {"reg_covar": 0.1},
    ],
)
@pytest.mark.parametrize("kind", ["full", "tied", "spherical", "VEE"])
def test_a_classifier_ignores_them_even_where_new_rows_differ(own, kind):
    if kind == "VEE" and "shrinkage" in own:
        own = {"shrinkage": 0.0}
    plain, wide = (
        ga.MixtureClassifier(covariance_type=kind, **own, **QUICK).fit(part, GROUPS)
        for part in (X, Z)
    )
    new = Z + np.array([1, 0, 0, 0, 0, 1])
    assert_allclose(wide.predict_proba(new), plain.predict_proba(X), atol=1e-6)
    assert (wide.score_samples(new) < wide.score_samples(Z) - 1).all()
    joint = wide.mixture_.log_prob(Z) + np.log(wide.class_prior_)[:, None]
    assert_allclose(logsumexp(joint, axis=0), wide.score_samples(Z))


def test_a_classifier_in_float32_keeps_its_digits_beside_a_flag_that_training_never_saw():
    rows, table = X.astype("float32"), Z.astype("float32")
    plain, wide = (ga.MixtureClassifier().fit(part, GROUPS) for part in (rows, table))
    table[:, 0] = 100
    assert_allclose(wide.predict_proba(table), plain.predict_proba(rows), atol=1e-4)


def test_a_selection_is_the_same():
    plain, wide = (
        ga.select_model(part, range(1, 5), covariance_types="all", random_state=0)
        for part in (X, Z)
    )
    shifts = [
        left["bic"] - right["bic"] for left, right in zip(plain.table, wide.table, strict=True)
    ]
    assert np.ptp(shifts) < 1e-5
    assert min(row["bic"] for row in wide.table) == pytest.approx(wide.best.bic(Z))


@pytest.mark.parametrize("own", [{"dof": "auto"}, {"covariance_type": "spherical"}])
def test_each_data_set_of_a_batch_has_its_own(own):
    free = np.random.default_rng(0).normal(size=(len(X), 1))
    sets = np.stack(
        [np.c_[X, 0 * free], np.c_[X, free], np.c_[X, X[:, :1]], np.c_[X, 4 + 0 * free]]
    )
    means = sets[:, :3]
    batch = ga.fit_batch(sets, 3, means_init=means, **own, **QUICK)
    for index, width in enumerate([3, 4, 3, 3]):
        rows = sets[index : index + 1, :, :width]
        alone = ga.fit_batch(rows, 3, means_init=rows[0, :3], **own, **QUICK).mixture
        assert_allclose(batch.mixture[index].means[:, :width], alone.means[0], atol=1e-3)
        found = batch.mixture.responsibilities(sets)[index]
        assert_allclose(found, alone.responsibilities(rows)[0], atol=1e-3)
    scores = batch.mixture.log_prob(sets)
    assert_allclose(scores.mean(axis=1), batch.mean_log_likelihood)
    assert_allclose(batch.mixture.log_prob_each(sets[:, 0]), scores[:, 0])


@pytest.mark.parametrize("name", ["VII", "student", "low rank", "bayesian"])
def test_they_are_saved_and_pickled(name, tmp_path):
    pytest.importorskip("torch")
    model = made(name).fit(Z)
    model.save(tmp_path / "model")
    for copy in (ga.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.score_samples(Z), model.score_samples(Z))
    mixture = pickle.loads(pickle.dumps(model.mixture_)).to("torch")
    assert_allclose(mixture.log_prob(Z), model.mixture_.log_prob(Z))


def test_an_edit_keeps_them_unless_it_contradicts_them():
    model = made("VII").fit(Z)
    before = model.score_samples(Z)
    for name in ("weights_", "means_", "covariances_"):
        setattr(model, name, getattr(model, name)[::-1].copy())
    assert_allclose(model.score_samples(Z), before)
    model.means_[0, 0] = 8
    literal = ga.Mixture(model.weights_, model.means_, model.covariances_, "spherical")
    with pytest.warns(UserWarning, match="ordinary columns"):
        assert_allclose(model.score_samples(Z), literal.log_prob(Z))
    assert not model.redundant_columns_.size


@pytest.mark.parametrize("name", ["VVV", "VVI", "VII", "low rank", "prior"])
def test_online_they_last_until_they_vary(name):
    plain, wide = made(name), made(name)
    for part in np.split(np.arange(len(X)), 3):
        plain.partial_fit(X[part])
        wide.partial_fit(Z[part])
    assert_same_fit(wide, plain, tolerance=1e-6)
    awake = Z + np.random.default_rng(0).normal(size=(len(X), 1)) * [1, 0, 0, 0, 0, 0]
    for _ in range(20):
        wide.partial_fit(awake, step=0.5)
    assert wide.redundant_columns_.tolist() == [3, 5]
    varying = awake[:, [0, *KEPT]]
    found = wide.mixture_.marginal([0, *KEPT]).log_prob(varying).mean()
    assert found > made(name).fit(varying).score(varying) - 0.05


@pytest.mark.parametrize("name", ["VVV", "VEE", "student", "background", "bayesian"])
def test_a_warm_start_follows_the_new_rows(name):
    varied = Z + np.random.default_rng(0).normal(size=Z.shape) * [1, 0, 0, 1, 0, 1]
    for first, second in ((Z, varied), (varied, Z), (Z, Z)):
        model = made(name, warm_start=True).fit(first).fit(second)
        assert model.score(second) > made(name).fit(second).score(second) - 0.01


def test_given_arrays_have_all_the_columns():
    def fitted(rows):
        width = rows.shape[1]
        return made(
            "VVV", means_init=rows[:3], precisions_init=[np.eye(width)] * 3, fixed=["means"],
            reg_covar=0.01 * rows.var(axis=0), prior=ga.Prior(mean=rows[0], scale=2.0),
        ).fit(rows)  # fmt: skip

    assert_same_fit(fitted(Z), fitted(X))


def test_fixed_means_stay_as_given_in_a_constant_column():
    means = Z[:3] + np.eye(6)[0]
    model = made("VVI", means_init=means, fixed=["means"]).fit(Z)
    assert_allclose(model.means_, means, atol=1e-12)


def test_a_callback_and_validation_rows_see_all_the_columns():
    seen = []
    model = made("student", accelerate=False)
    model.fit(Z[:300], callback=seen.append, validation=Z[300:])
    assert seen[-1].validation_score == pytest.approx(seen[-1].mixture.log_prob(Z[300:]).mean())
    assert seen[-1].mean_log_likelihood == pytest.approx(seen[-2].mixture.log_prob(Z[:300]).mean())
    assert model.lower_bound_ == pytest.approx(model.score(Z[:300]))


@pytest.mark.parametrize("name", ["VII", "VVI", "VVV"])
def test_statistics_and_adaptation_use_the_same_responsibilities(name):
    plain, wide = made(name).fit(X).mixture_, made(name).fit(Z).mixture_
    first = wide.responsibilities(Z[:50]).T @ Z[:50]
    sums = wide.statistics(Z[:50])
    assert_allclose(sums.first + sums.counts[:, None] * wide.means, first, atol=1e-6)
    ratio = wide.adapt(Z[:50]).log_prob(Z) - wide.log_prob(Z)
    assert_allclose(ratio, plain.adapt(X[:50]).log_prob(X) - plain.log_prob(X), atol=1e-6)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_a_layer_is_fitted_to_its_own_density(kind):
    torch = pytest.importorskip("torch")
    rows, seen = torch.from_numpy(Z), []
    layer = (
        pytest.importorskip("gmm_accel.torch")
        .GaussianMixtureLayer(3, 6, kind)
        .double()
        .fit(rows, callback=seen.append, **QUICK)
    )
    assert_allclose(layer(rows).detach(), seen[-1].mixture.log_prob(rows), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_columns_that_only_seem_redundant_are_kept(dtype):
    noise = np.random.default_rng(0).normal(size=(40_000, 2))
    once = np.arange(len(noise)) == 12_345
    tables = {
        "far groups": noise + 1e4 * (np.arange(len(noise)) % 2)[:, None],
        "a sentinel row": np.where(once[:, None], 1e9, noise),
        "a rare flag": np.c_[noise, once],
        "many exceptions": np.c_[noise, noise.sum(axis=1) + (np.arange(len(noise)) % 50 == 0)],
        "too few rows": np.random.default_rng(0).normal(size=(6, 8)),
    }
    for name, table in tables.items():
        model = ga.GaussianMixture(covariance_type="diag").fit(table.astype(dtype))
        assert not model.redundant_columns_.size, name


@pytest.mark.parametrize("load", [load_iris, load_wine, load_breast_cancer])
@pytest.mark.parametrize(("dtype", "ridge"), [("f4", "auto"), ("f8", "auto"), ("f8", 0.0)])
def test_totals_of_real_rounded_measurements_are_found(load, dtype, ridge):
    rows = load().data.astype(dtype)
    table = np.c_[rows, rows.sum(axis=1), rows[:, 0] - rows[:, 1], rows[:, :3].mean(axis=1)]
    plain, wide = (ga.StudentMixture(reg_covar=ridge).fit(part) for part in (rows, table))
    assert wide.redundant_columns_.tolist() == list(range(rows.shape[1], table.shape[1]))
    assert np.ptp(wide.score_samples(table) - plain.score_samples(rows)) < 0.05


def test_shares_that_sum_to_one_are_found_among_rare_columns():
    pixels = load_digits().data
    model = ga.GaussianMixture().fit(pixels / pixels.sum(axis=1, keepdims=True))
    assert model.redundant_columns_.tolist() == [0, 32, 39, 63]


def test_a_small_difference_between_large_values_is_not_taken_for_rounding():
    rng = np.random.default_rng(0)
    large, small = rng.normal(1e6, 1000, len(X)), 2 * GROUPS + rng.normal(0, 0.2, len(X))
    table = np.c_[large, large + small].astype("float32")
    assert not made("VVI").fit(table).redundant_columns_.size
    times = 1.7e9 + rng.uniform(0, 3e7, (len(X), 1)) + np.c_[0 * small, 10 * small]
    assert ga.MixtureClassifier(reg_covar=1e-6).fit(times, GROUPS).score(times, GROUPS) == 1


@pytest.mark.parametrize("name", ["VVV", "VII", "student", "background"])
def test_a_background_and_any_order_of_the_columns_leave_the_density_alone(name):
    table = padded(np.r_[X, np.random.default_rng(0).uniform(-20, 20, (60, 3))])
    mixture = made(name).fit(table).mixture_
    backwards = mixture.marginal(range(5, -1, -1))
    assert_allclose(backwards.log_prob(table[:, ::-1]), mixture.log_prob(table))
    if name != "student":
        counts = mixture.responsibilities(table).sum(axis=0)[:3]
        assert_allclose(mixture.statistics(table).counts, counts)
        adapted = backwards.adapt(table[:50, ::-1]).log_prob(table[:, ::-1])
        assert_allclose(adapted, mixture.adapt(table[:50]).log_prob(table))


@pytest.mark.parametrize("name", ["VVV", "VII", "VEI", "low rank"])
def test_em_step_keeps_them_while_they_hold(name):
    plain, wide = made(name).fit(X[:200]).mixture_, made(name).fit(Z[:200]).mixture_
    stepped, mean = ga.em_step(Z, wide)
    assert mean == pytest.approx(wide.log_prob(Z).mean())
    assert_allclose(
        stepped.responsibilities(Z), ga.em_step(X, plain)[0].responsibilities(X), atol=1e-9
    )
    moved = Z + np.random.default_rng(0).normal(1, 1, (len(X), 1)) * np.eye(6)[0]
    assert ga.em_step(moved, wide)[0].mean()[0] == pytest.approx(moved[:, 0].mean())


@pytest.mark.parametrize(
    "name",
    [
        "VVV",
        "VII",
        *(pytest.param(name, marks=pytest.mark.thorough) for name in ("low rank", "background")),
    ],
)
def test_scoring_compiles(name):
    torch = pytest.importorskip("torch")
    rows = torch.from_numpy(Z)
    mixture = made(name).fit(rows).mixture_
    for method in (mixture.log_prob, mixture.responsibilities):
        torch.compiler.reset()
        assert_allclose(
            torch.compile(method, backend="eager", fullgraph=True)(rows), method(rows), atol=1e-6
        )
    if name.isupper():
        drawn = torch.compile(mixture.rsample, backend="eager", fullgraph=True)(50).numpy()
        assert_allclose(drawn, padded(drawn[:, KEPT]), atol=0.05)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("typo", [0.5, 1e4])
@pytest.mark.parametrize("parts", [X, np.exp(X / 3)], ids=["normal", "skewed"])
def test_mistyped_totals_are_the_anomalies_and_change_no_label(parts, typo, dtype):
    table = np.c_[parts, parts.sum(axis=1)].astype(dtype)
    table[[6, 301], 3] += typo
    model = made("VVV").fit(table)
    assert model.redundant_columns_.tolist() == [3]
    assert sorted(np.argsort(model.score_samples(table))[:2]) == [6, 301]
    assert_array_equal(model.predict(table), made("VVV").fit_predict(table[:, :3]))


def test_a_duration_keeps_its_spread_and_is_redundant_beside_its_two_times():
    rng = np.random.default_rng(0)
    start = 1.7e9 + 3e7 * rng.random(2000)
    end = start + rng.normal(1000, 60, 2000)
    for table, aside in ((np.c_[start, end], []), (np.c_[start, end, end - start], [2])):
        model = ga.GaussianMixture().fit(table)
        assert model.redundant_columns_.tolist() == aside
        assert np.diff(model.sample(9000, 0)[0][:, :2]).std() == pytest.approx(60, rel=0.05)


def test_a_constant_survives_rows_in_float32():
    table = np.c_[X, np.full(len(X), 123456.7)]
    model = made("VVV").fit(table)
    assert model.score(table.astype("float32")) == pytest.approx(model.score(table), abs=0.1)
