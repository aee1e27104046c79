"""`MixtureRegressor`, against least squares, `Mixture.condition`, flexmix and planted lines."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

import gmm_accel as ga
from gmm_accel._cli import main
from tests.helpers import error, host

KINDS = ["joint", "conditional"]
LINES = "weights_", "coef_", "intercept_", "covariances_"


def on_lines(n=600, d=2, k=2, t=1, noise=0.3, shares=None, seed=0):
    rng = np.random.default_rng(seed)
    X, lines = rng.normal(size=(n, d)), rng.choice(k, n, p=shares)
    slopes, intercepts = 2 * rng.normal(size=(k, t, d)), 2 * rng.normal(size=(k, t))
    y = rng.normal(np.einsum("ntd,nd->nt", slopes[lines], X) + intercepts[lines], noise)
    return X, y if t > 1 else y[:, 0], slopes if t > 1 else slopes[:, 0]


def fitted(kind, X, y=None, k=2, weights=None, **settings):
    return ga.MixtureRegressor(k, kind=kind, random_state=0, **settings).fit(X, y, weights)


def farthest(found, slopes):
    """How far the worst of the true slopes lies from the nearest that was found."""
    return max(min(abs(host(found) - own).reshape(len(slopes), -1).max(axis=1)) for own in slopes)


X, Y, SLOPES = on_lines()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_it_passes_scikit_learns_checks(kind):
    check_estimator(ga.MixtureRegressor(kind=kind))


@pytest.mark.parametrize("kind", KINDS)
def test_one_component_is_least_squares_even_on_a_rare_flag(kind):
    rng = np.random.default_rng(0)
    inputs = np.column_stack([X, rng.random(600) < 0.02, rng.integers(3, size=600)])
    y, weights = inputs @ [1, -2, 5, 1] + rng.normal(size=600), rng.integers(1, 4, 600)
    ours, theirs = fitted(kind, inputs, y, 1, weights), LinearRegression().fit(inputs, y, weights)
    assert error(ours.coef_[0], theirs.coef_) < 1e-9
    assert ours.score(inputs, y, weights) == pytest.approx(theirs.score(inputs, y, weights))


@pytest.mark.parametrize("kind", KINDS)
def test_redundant_inputs_get_no_slope_and_an_exact_target_is_kept(kind):
    inputs = np.column_stack([X[:, 0], np.full(600, 1e6), X[:, 1], X.sum(axis=1)])
    model = fitted(kind, inputs, X @ [2.0, -1.0] + 3, 1)
    assert np.allclose(model.coef_, [[2, 0, -1, 0]], atol=1e-6)
    assert np.allclose(model.predict(inputs), X @ [2.0, -1.0] + 3, atol=1e-6)
    assert np.allclose(fitted(kind, inputs[:, 1:2], Y, 1).predict(inputs[:3, 1:2]), Y.mean())


@pytest.mark.parametrize("seed", range(10))
def test_npreg_has_flexmixs_fit(shared, seed):
    x, y, labels = np.loadtxt(shared / "npreg.csv", delimiter=",", skiprows=1).T
    inputs = np.column_stack([x, x**2])
    model = ga.MixtureRegressor(2, kind="conditional", random_state=seed).fit(inputs, y)
    # flexmix corrects its variances for the coefficients, and so ends a little under the optimum.
    assert -642.5452 <= model.score_samples(inputs, y).sum() < -642.5
    lines = np.column_stack([model.intercept_, model.coef_])[np.argsort(model.intercept_)]
    assert np.allclose(lines, [[-0.209, 4.817, 0.036], [14.718, 9.846, -0.968]], atol=0.01)
    assert adjusted_rand_score(labels, model.responsibilities(inputs, y).argmax(axis=1)) > 0.8


def test_the_search_finds_a_rare_line_among_common_ones():
    tables = [on_lines(4000, 3, 3, shares=[0.9, 0.08, 0.02], seed=seed) for seed in range(8)]
    found = [farthest(fitted("conditional", X, y, 3).coef_, slopes) for X, y, slopes in tables]
    assert np.sum(np.array(found) < 0.3) >= 7


def test_the_conditional_likelihood_is_the_textbooks_and_never_falls():
    X, y, slopes = on_lines(t=2, k=3)
    model = fitted("conditional", X, y, 3)
    assert farthest(model.coef_, slopes) < 0.1
    each = [
        weight * stats.multivariate_normal(np.zeros(2), covariance).pdf(y - X @ coef.T - intercept)
        for weight, coef, intercept, covariance in zip(*map(vars(model).get, LINES), strict=True)
    ]
    total = np.log(np.sum(each, axis=0))
    assert error(model.score_samples(X, y), total) < 1e-10
    assert error(model.distribution(X).log_prob_each(y), total) < 1e-10
    assert error(model.responsibilities(X, y), np.transpose(each / np.exp(total))) < 1e-10
    assert model.lower_bound_ == pytest.approx(total.mean(), abs=1e-5)
    assert model.bic(X, y) == pytest.approx(-2 * total.sum() + (2 + 3 * 9) * np.log(600))
    slow = fitted("conditional", X, y, 3, n_init=1, init_params="random", accelerate=False)
    assert np.diff(slow.lower_bounds_).min() > -1e-12


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "low_rank"])
def test_the_joint_kind_conditions_the_mixture_of_both(covariance_type):
    settings = {"covariance_type": covariance_type, "rank": 1}
    X, y, _ = on_lines(t=2)
    model = fitted("joint", X, y, 3, **settings)
    whole = ga.GaussianMixture(3, random_state=0, **settings).fit(np.c_[X, y])
    assert model.bic(X, y) == pytest.approx(whole.bic(np.c_[X, y]), abs=0.1)
    given = model.mixture_.condition([0, 1], X)
    assert error(model.predict(X), given.mean()) < 1e-9
    assert error(model.responsibilities(X), given.weights) < 1e-9
    assert error(model.score_samples(X, y), given.log_prob_each(y)) < 1e-9


def test_intervals_cover_new_rows_of_a_noisy_sine():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 7000)
    y = rng.normal(np.sin(x), 0.1 + 0.03 * x)
    model = fitted("joint", x[:2000, None], y[:2000], 8)
    lower, upper = model.distribution(x[2000:, None]).quantile([0.05, 0.95])[..., 0].T
    assert 0.87 < np.mean((lower < y[2000:]) & (y[2000:] < upper)) < 0.93


@pytest.mark.parametrize("kind", KINDS)
def test_every_backend_gives_the_same_fit_and_keeps_the_array_type(where, kind):
    inputs, y = where(X.astype("float32")), where(Y)
    model, wanted = fitted(kind, inputs, y, engine=where.engine), fitted(kind, X, Y)
    results = model.predict(inputs), model.score_samples(inputs, y), model.coef_
    assert all(map(where.owns, (*results, model.distribution(inputs).mean())))
    assert host(results[0]).dtype == "float32"
    assert error(results[0], wanted.predict(X)) < 1e-2
    assert model.bic(inputs, y) == pytest.approx(wanted.bic(X, Y), abs=0.1)


@pytest.mark.parametrize("kind", KINDS)
def test_batches_of_frames_with_counts_equal_the_repeated_rows(kind):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y, "w": 1 + np.arange(600) % 3})
    source = ga.batches(
        [frame[:250], frame[250:]],
        rows=lambda part: part[["a", "b"]],
        targets=lambda part: part.y,
        weights=lambda part: part.w,
    )
    model, repeated = fitted(kind, source), (X.repeat(frame.w, axis=0), Y.repeat(frame.w))
    wanted = fitted(kind, *repeated)
    assert list(model.feature_names_in_) == ["a", "b"]
    assert error(model.predict(source), wanted.predict(X)) < 1e-2
    assert model.bic(source) == pytest.approx(wanted.bic(*repeated), abs=0.1)
    assert model.score(source) == pytest.approx(wanted.score(*repeated), abs=1e-3)
    assert error(model.responsibilities(source), wanted.responsibilities(X, Y)) < 2e-2
    with pytest.raises(ValueError, match=r"feature names|columns"):
        model.predict(frame[["b", "a"]])


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_saved_and_pickled_whole(kind, tmp_path, capsys):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "constant": 1.0})
    (model := fitted(kind, frame, Y)).save(path := tmp_path / "model")
    for copy in ga.load(path), pickle.loads(pickle.dumps(model)):
        assert copy.get_params() == model.get_params()
        assert np.array_equal(copy.score_samples(frame, Y), model.score_samples(frame, Y))
        assert copy.summary() == model.summary()
    shown = float(model.summary().partition("BIC ")[2].split()[0].rstrip("."))
    assert shown == pytest.approx(model.bic(frame, Y), abs=0.05)
    assert (main(["info", str(path)]), main(["sample", str(path), "-n", "1"])) == (0, 1)
    assert "residual deviation" in capsys.readouterr().out


def test_predict_holds_nothing_for_each_row_and_component():
    X, y, _ = on_lines(100_000, 10, 2)
    model = fitted("joint", X[:3000], y[:3000], 32, max_iter=3, n_init=1)
    tracemalloc.start()
    model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 * 32 * 8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.fit(X, Y[1:]), "y has 599 rows, but X has 600"),
        (lambda m: m.fit(X, np.r_[Y[1:], np.nan]), "y has NaN or infinity at row 599"),
        (lambda m: m.fit(X), "requires y"),
        (lambda m: m.fit(ga.batches([X])), "targets="),
        (lambda m: m.score_samples(X, np.c_[Y, Y]), "y has 2 columns"),
        (lambda m: m.predict(np.c_[X, Y]), "3 features"),
        (lambda m: m.predict(X * np.nan), "NaN"),
        (lambda m: m.set_params(covariance_type="diag").fit(X, Y), 'only covariance_type="full"'),
        (lambda m: m.set_params(kind="linear").fit(X, Y), "kind must be"),
    ],
)
def test_bad_input_is_named_and_leaves_the_fit_whole(call, message):
    model = fitted("conditional", X, Y, 1)
    before = model.predict(X)
    with pytest.raises(ValueError, match=message):
        call(model)
    assert np.array_equal(model.predict(X), before)
