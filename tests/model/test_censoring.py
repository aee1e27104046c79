"""Censored values, against SciPy's integrals and a direct maximisation of the likelihood."""

import pickle

import numpy as np
import pytest
from scipy import optimize, special, stats

import gmm_accel as ga
from tests import textbook
from tests.helpers import KINDS, blobs, error, host, plain_em, start_for

X, GROUPS = blobs(n=240, d=3, k=2, gap=5)
LIMITS = np.quantile(X, 0.2, axis=0), np.array([np.inf, np.quantile(X[:, 1], 0.9), np.inf])
ONE_COLUMN = LIMITS[0] * [1, 0, 0] - [0, np.inf, np.inf], None
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(X)).astype(float)
HOLED = np.where(np.random.default_rng(2).random(X.shape) < 0.15, np.nan, X)


def given_the_rest(row, unknown, mean, matrix):
    """The log-density of a row's observed values, and the moments of its unknown ones."""
    seen = ~unknown
    if not seen.any():
        return 0.0, mean, matrix
    slopes = np.linalg.solve(matrix[np.ix_(seen, seen)], matrix[np.ix_(seen, unknown)]).T
    density = stats.multivariate_normal(mean[seen], matrix[np.ix_(seen, seen)]).logpdf(row[seen])
    left = matrix[np.ix_(unknown, unknown)] - slopes @ matrix[np.ix_(seen, unknown)]
    return density, mean[unknown] + slopes @ (row - mean)[seen], left


def exact_row(row, lower, upper, mean, matrix):
    """A row's log-likelihood and moments, where its censored values are independent."""
    under, over = row <= lower, row >= upper
    unknown = under | over | np.isnan(row)
    score, centre, spread = given_the_rest(row, unknown, mean, matrix)
    for place, column in enumerate(np.flatnonzero(unknown)):
        if not np.isnan(row[column]):
            at, scale = centre[place], np.sqrt(spread[place, place])
            ends = (-np.inf, lower[column]) if under[column] else (upper[column], np.inf)
            a, b = (np.array(ends) - at) / scale
            score += special.log_ndtr(b if under[column] else -a)
            shift, variance = stats.truncnorm.stats(a, b)
            slopes = spread[place] / scale
            centre, spread = (
                centre + slopes * shift,
                spread + np.outer(slopes, slopes) * (variance - 1),
            )
    filled, residual = row.copy(), np.zeros_like(matrix)
    filled[unknown], residual[np.ix_(unknown, unknown)] = centre, spread
    return score, filled, residual


def exact_step(rows, limits, weights, means, matrices, sample_weight):
    lower, upper = limits[0], np.full(3, np.inf) if limits[1] is None else limits[1]
    each = [
        [exact_row(x, lower, upper, *own) for x in rows]
        for own in zip(means, matrices, strict=True)
    ]
    scores, filled, residuals = (np.array([[r[i] for r in own] for own in each]) for i in range(3))
    scores += np.log(weights)[:, None]
    log_density, responsibilities = (
        special.logsumexp(scores, axis=0),
        special.softmax(scores, axis=0),
    )
    imputed = np.einsum("kn,knd->nd", responsibilities, filled)
    r = responsibilities * sample_weight
    counts = r.sum(axis=1)
    centres = np.einsum("kn,knd->kd", r, filled) / counts[:, None]
    offsets = filled - centres[:, None]
    scatter = np.einsum("kn,kni,knj->kij", r, offsets, offsets) + np.einsum(
        "kn,knij->kij", r, residuals
    )
    return log_density, imputed, (counts / counts.sum(), centres, scatter / counts[:, None, None])


def on_host(model):
    return with_parameters(host(model.means_), host(model.covariances_), model.covariance_type)


def with_parameters(means, covariances, kind="full"):
    model = ga.GaussianMixture(len(means), covariance_type=kind, missing="marginalize")
    model.weights_ = np.full(len(means), 1 / len(means))
    model.means_, model.covariances_ = np.array(means, float), np.array(covariances, float)
    return model


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_with_weights_and_missing_values_is_exact(xp, kind):
    rows, weights = HOLED[:40], WEIGHTS[:40]
    limits = ONE_COLUMN if kind in ("full", "tied") else LIMITS
    start = start_for(X, 2, kind)
    before = plain_em(start, kind, passes=0, missing="marginalize").fit(xp(rows))
    log_density, imputed, (shares, means, matrices) = exact_step(
        rows, limits, *start[:2], textbook.dense(on_host(before)), weights
    )
    assert error(before.score_samples(xp(rows), censoring=limits), log_density) < 1e-9
    assert error(filled := before.impute(xp(rows), censoring=limits), imputed) < 1e-9
    assert xp.owns(filled)
    after = plain_em(start, kind, passes=1, missing="marginalize")
    after.fit(xp(rows), sample_weight=xp(weights), censoring=limits)
    wanted = shares, means, textbook.constrained(kind, shares, matrices)
    assert (
        max(map(error, (after.weights_, after.means_, textbook.dense(on_host(after))), wanted))
        < 1e-9
    )


@pytest.mark.parametrize(
    ("width", "correlation", "bound"), [(2, 0.5, 3e-3), (3, 0.9, 0.04), (4, -0.2, 3e-3)]
)
def test_several_correlated_values_are_close_to_their_integral(width, correlation, bound):
    matrix = correlation + (1 - correlation) * np.eye(width)
    limits = np.random.default_rng(0).uniform(0, 1, width)
    model, row = with_parameters([np.zeros(width)], [matrix]), limits[None, :]
    wanted = stats.multivariate_normal(cov=matrix, seed=0).logcdf(limits)
    assert abs(model.score_samples(row, censoring=(limits, None))[0] - wanted) < bound
    draws = np.random.default_rng(0).multivariate_normal(np.zeros(width), matrix, 400_000)
    mean = draws[(draws < limits).all(axis=1)].mean(axis=0)
    assert abs(model.impute(row, censoring=(limits, None))[0] - mean).max() < 0.02


@pytest.mark.parametrize("distance", [5, 40, 99, 101, 1e4, 1e9])
def test_limits_far_in_the_tail_keep_their_likelihood(distance):
    rows, limits = np.full((1, 3), distance), (None, distance)
    independent = with_parameters([np.zeros(3)], [np.eye(3)])
    wanted = 3 * special.log_ndtr(-distance)
    assert independent.score(rows, censoring=limits) == pytest.approx(wanted, rel=1e-6)
    depths = independent.impute(rows, censoring=limits) - distance
    assert depths == pytest.approx(1 / distance, rel=0.1, abs=1e-6)
    correlated = with_parameters([np.zeros(3)], [0.999 + 0.001 * np.eye(3)])
    assert correlated.score(rows, censoring=limits) == pytest.approx(wanted / 3, rel=0.03)


def test_a_default_fit_maximises_the_censored_likelihood():
    rng = np.random.default_rng(0)
    true = np.where(rng.random(500) < 0.6, rng.normal(4.3, 0.4, 500), rng.normal(6.3, 0.5, 500))
    limit = np.quantile(true, 0.3)

    def loss(free):
        weights, parts = special.softmax([0, free[0]]), stats.norm(free[1:3], np.exp(free[3:]))
        each = np.where(true[:, None] <= limit, parts.cdf(limit), parts.pdf(true[:, None]))
        return -np.log(each @ weights).sum()

    best = optimize.minimize(loss, [0, 4, 6, -1, -1])
    coded = np.where(true <= limit, -np.inf, true)[:, None]
    model = ga.GaussianMixture(2, random_state=0).fit(coded, censoring=(limit, None))
    assert model.means_[:, 0] == pytest.approx(best.x[1:3], abs=2e-3)
    assert model.bic(coded, censoring=(limit, None)) == pytest.approx(
        2 * best.fun + 5 * np.log(500)
    )
    chosen = ga.select_model(coded, range(1, 4), censoring=(limit, None), random_state=0).best
    assert chosen.n_components == 2


def test_lake_acidity_under_a_detection_limit(table):
    rows = table("acidity")
    limits = np.quantile(rows, 0.25), None
    model = ga.GaussianMixture(2, random_state=0).fit(rows, censoring=limits)
    assert model.weights_[0] == pytest.approx(0.62, abs=0.01)


def test_a_quarter_of_every_column_censored_still_finds_the_groups():
    rows, _ = blobs(n=1500, d=3, k=3, gap=7, seed=3)
    limits = np.quantile(rows, 0.25, axis=0), None
    whole = ga.GaussianMixture(3, random_state=0).fit(rows)
    model = ga.GaussianMixture(3, random_state=0)
    labels = model.fit_predict(np.maximum(rows, limits[0]), censoring=limits)
    assert abs(model.means_ - whole.means_).max() < 0.4
    assert np.mean(labels == whole.predict(rows)) > 0.97


def _stepped(rows, **given):
    return plain_em(start_for(X, 2)).fit(rows, **given)


def test_every_source_and_shape_of_limits_gives_the_same_fit():
    array = pytest.importorskip("dask.array")
    wanted = _stepped(X, censoring=LIMITS)
    lower, upper = each = tuple(np.tile(limit, (len(X), 1)) for limit in LIMITS)
    lazy = array.from_array(X, chunks=(100, 2))
    items = [(X[at], lower[at], upper[at]) for at in np.array_split(np.arange(len(X)), 5)]
    own = ga.batches(items, rows=lambda item: item[0], censoring=lambda item: item[1:])
    for rows, limits in [
        (X, each),
        (lazy, LIMITS),
        (lazy, (array.from_array(lower), upper)),
        (pickle.loads(pickle.dumps(ga.batches(np.array_split(X, 5)))), LIMITS),
        (own, None),
    ]:
        assert error(_stepped(rows, censoring=limits).covariances_, wanted.covariances_) < 1e-10
        for method in wanted.predict_proba, wanted.impute:
            found = np.asarray(method(rows, censoring=limits))
            assert error(found, method(X, censoring=LIMITS)) < 1e-10


def test_a_limit_is_rounded_as_float32_rows_are(xp):
    rows = np.minimum(X, 0.7).astype(np.float32)
    assert float(rows.max()) < 0.7
    model = _stepped(xp(rows), censoring=(None, 0.7))
    assert host(model.means_).dtype == np.float32
    assert error(model.means_, _stepped(X, censoring=(None, 0.7)).means_) < 1e-4


def test_limits_that_no_value_reaches_change_nothing():
    assert error(_stepped(X, censoring=(-99, 99)).covariances_, _stepped(X).covariances_) < 1e-12


def test_a_constant_column_and_validation_rows_go_with_censoring():
    rows = np.column_stack([X, np.ones(len(X))])
    limits = np.append(LIMITS[0], -np.inf), None
    scores = []
    model = ga.GaussianMixture(2, n_init=1, random_state=0).fit(
        rows,
        censoring=limits,
        validation=rows,
        callback=lambda p: scores.append(p.validation_score),
    )
    assert model.redundant_columns_.tolist() == [3]
    assert model.score(rows, censoring=limits) == pytest.approx(max(scores))
    assert (model.impute(rows, censoring=limits) <= np.maximum(rows, limits[0])).all()


@pytest.mark.parametrize(
    ("censoring", "cause"),
    [
        (([0, np.nan, 0], None), "NaN in column 1"),
        (([0, None, 0], None), "NaN in column 1"),
        (([0, 0, 2], 1), "lower limit above the upper in column 2"),
        ((np.inf, None), "wrong side in column 0"),
        (([0, 0], None), r"shape \(3,\) or \(240, 3\)"),
        (([-99, 99, -99], None), "Column 1 has no values, only censored"),
        (4.2, "pair"),
    ],
)
def test_bad_limits_are_refused_by_their_cause(censoring, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        ga.GaussianMixture(2).fit(X, censoring=censoring)


def test_limits_of_each_row_are_not_taken_for_other_rows():
    each = np.tile(LIMITS[0], (len(X), 1)), None
    with pytest.raises(ValueError, match="own to batches"):
        ga.GaussianMixture(2).fit(ga.batches([X, X]), censoring=each)
    with pytest.raises(ValueError, match="validation rows need their limits"):
        ga.GaussianMixture(2).fit(X, censoring=each, validation=X)


def test_frames_keep_their_limits_through_mixed_dtypes_and_refuse_another_order():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(np.maximum(np.random.default_rng(0).normal(size=(500, 2)), 0.1))
    frame.columns = ["a", "b"]
    wanted = ga.GaussianMixture().fit(frame, censoring=(pd.Series({"a": 0.1, "b": 0.1}), None))
    mixed = ga.GaussianMixture().fit(frame.astype({"a": "float32"}), censoring=(0.1, None))
    assert np.allclose(mixed.means_, wanted.means_, atol=1e-4)
    with pytest.raises(ValueError, match="same order"):
        ga.GaussianMixture().fit(frame, censoring=(pd.Series({"b": 0.1, "a": 0.2}), None))
