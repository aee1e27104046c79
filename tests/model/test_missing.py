"""NaN as unobserved."""

import warnings
from copy import deepcopy
from functools import cache

import numpy as np
import pytest

import gmm_accel as ga
from gmm_accel import reference
from gmm_accel._model.observations import missing
from gmm_accel._model.observations.patterns import Grouping
from tests import textbook
from tests.helpers import KINDS, TOLERANCE, assert_same_fit, blobs, error, host, plain_em, start_for


def punctured(X, share, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X).astype(X.dtype)


def by_the_textbook(X, repeats, start, kind):
    """The next weights, means and matrices, the log-densities and the expected rows."""
    weights, means, covariances = start
    own = weights, means, reference._as_matrices(covariances, kind, *means.shape)
    log_density, expected, _ = textbook.with_missing(X, *own)
    repeats = repeats * ~np.isnan(X).all(axis=1)  # a row without values takes no part in a fit
    weights, means, matrices = textbook.with_missing(np.repeat(X, repeats, axis=0), *own)[2]
    return (weights, means, textbook.constrained(kind, weights, matrices)), log_density, expected


def matrices_of(covariances, kind, means):
    return reference._as_matrices(host(covariances), kind, *means.shape)


@cache
def one_iteration(kind, dtype):
    """Rows, a start and weights, and what the textbook makes of them, which is slow."""
    whole = blobs(n=150, d=5)[0].astype(dtype)
    X, start, weights = punctured(whole, 0.2), start_for(whole, 2, kind), 1 + np.arange(150) % 2
    X[3] = np.nan
    return X, start, weights, *by_the_textbook(X.astype(float), weights, start, kind)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", KINDS)
def test_an_iteration_scores_and_imputation_equal_the_textbook(where, kind, dtype):
    X, start, weights, stepped, log_density, filled = deepcopy(one_iteration(kind, dtype))
    settings = {"missing": "marginalize", "engine": where.engine}
    model = plain_em(start, kind, 1, **settings).fit(where(X), sample_weight=weights)
    found = model.weights_, model.means_, matrices_of(model.covariances_, kind, start[1])
    assert max(map(error, found, stepped)) < TOLERANCE[dtype]
    assert error(model.lower_bound_, np.average(log_density, weights=weights)) < TOLERANCE[dtype]
    unmoved = plain_em(start, kind, 0, **settings).fit(where(X))
    assert error(unmoved.score_samples(where(X)), log_density) < TOLERANCE[dtype]
    imputed = host(unmoved.impute(where(X)))
    assert error(imputed, filled) < TOLERANCE[dtype]
    assert np.array_equal(imputed[~np.isnan(X)], X[~np.isnan(X)])


@pytest.mark.parametrize("kind", ["full", "tied"])
@pytest.mark.parametrize("cost", [-1e9, 1e9], ids=["by pattern", "row by row"])
def test_both_ways_through_a_dense_pass_equal_the_textbook_in_any_units(
    xp, monkeypatch, kind, cost
):
    monkeypatch.setattr(missing, "_MARGINAL", cost)
    units, whole = np.logspace(-5, 5, 6), blobs(n=120, d=6)[0]
    X, (weights, means, covariances) = punctured(whole, 0.2), start_for(whole, 2, kind)
    stepped, log_density, _ = by_the_textbook(X, 1, (weights, means, covariances), kind)
    start = weights, means * units, covariances * np.outer(units, units)
    model = plain_em(start, kind, 1, missing="marginalize").fit(xp(X * units))
    matrices = matrices_of(model.covariances_, kind, means) / np.outer(units, units)
    assert max(map(error, (host(model.means_) / units, matrices), stepped[1:])) < 1e-8
    shift = np.mean(~np.isnan(X) @ np.log(units))
    assert model.lower_bound_ + shift == pytest.approx(log_density.mean())


def test_patterns_are_found_once_for_all_the_passes(monkeypatch):
    whole, calls, group = blobs()[0], [], Grouping.of
    monkeypatch.setattr(Grouping, "of", lambda *given: calls.append(1) or group(*given))
    counts = []
    for passes in (2, 7):
        plain_em(start_for(whole, 3), passes=passes, missing="marginalize").fit(
            punctured(whole, 0.1)
        )
        counts.append(len(calls))
    assert counts[1] == 2 * counts[0] > 0


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize("n_sets", [1, 2])
def test_a_step_from_far_away_equals_the_textbook(where, kind, n_sets):
    """The moments are taken again around the new means, in complete and incomplete columns."""
    whole, labels = blobs(n=60, k=2, gap=1e3)
    weights, means, covariances = reference.m_step(whole, np.eye(2)[labels], kind)
    start, sets = (weights, means + 60, covariances), [punctured(whole, 0.1, s) for s in (0, 1)]
    rows = np.array(sets[:n_sets], "float32")
    rows[..., 0] = whole[:, 0]
    settings = plain_em(start, kind, 1, missing="marginalize", engine=where.engine).get_params()
    batch = ga.fit_batch(where(rows), **settings).mixture
    for b in range(n_sets):
        wanted = by_the_textbook(rows[b].astype(float), 1, start, kind)[0]
        assert error(batch[b].means, wanted[1]) < 1e-6
        assert error(matrices_of(batch[b].covariances, kind, means), wanted[2]) < 1e-4


def test_air_quality_equals_lavaan(where, expected, table):
    X, wanted = table("airquality"), expected["missing"]
    model = ga.GaussianMixture(
        missing="marginalize", tol=1e-14, reg_covar=0, engine=where.engine
    ).fit(where(X))
    assert error(model.score(where(X)) * len(X), wanted["log_likelihood"]) < 1e-6
    assert error(host(model.means_)[0], wanted["mean"]) < 1e-6
    assert error(host(model.covariances_)[0], wanted["covariance"]) < 1e-6


@pytest.mark.parametrize("d", [4, 20])
def test_a_known_mixture_is_recovered_and_imputation_beats_column_means(d):
    whole, labels = blobs(n=3000, d=d, k=2, gap=6)
    X, truth = punctured(whole, 0.2), reference.m_step(whole, np.eye(2)[labels])
    model = ga.GaussianMixture(2, missing="marginalize", n_init=2, random_state=0).fit(X)
    order = np.abs(truth[1][:, None] - model.means_).sum(axis=-1).argmin(axis=1)
    assert error(model.means_[order], truth[1]) < 0.03
    assert error(model.covariances_[order], truth[2]) < 0.12
    by_means = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    assert np.mean((model.impute(X) - whole) ** 2) < 0.7 * np.mean((by_means - whole) ** 2)


def test_complete_rows_give_the_plain_fit():
    X, _ = blobs()
    fits = [
        ga.GaussianMixture(3, random_state=0, missing=how).fit(X)
        for how in ("raise", "marginalize")
    ]
    assert_same_fit(*fits, 0)


def test_a_column_with_no_values_is_named(xp):
    X = punctured(blobs()[0], 0.1)
    X[:, 2] = np.nan
    with pytest.raises(ValueError, match="Column 2 has no values"):
        ga.GaussianMixture(2, missing="marginalize").fit(xp(X))


WHOLE = blobs(n=120, d=4, k=2, gap=4)[0]
HOLED = punctured(WHOLE, 0.25)
HOLED[3] = np.nan
ERRORS = textbook.random_errors(*WHOLE.shape)
OTHER_MODELS = {
    "Student": ({"dof": [3.0, 9.0]}, None),
    "background": ({"background": True}, None),
    "Student, background": ({"dof": [3.0, 9.0], "background": True}, None),
    "own errors": ({}, ERRORS),
    "own variances": ({}, np.linalg.diagonal(ERRORS)),
    "one error": ({}, ERRORS[:1]),
    "one variance, background": ({"background": True}, np.linalg.diagonal(ERRORS[:1])),
}


def estimator(**settings):
    own = ga.StudentMixture if "dof" in settings else ga.GaussianMixture
    return own(2, missing="marginalize", random_state=0, **settings)


def textbook_of(model, rows, errors=None):
    if errors is not None:
        errors = errors if errors.ndim == 3 else errors[..., None] * np.eye(rows.shape[1])
        errors = np.broadcast_to(errors, (len(rows), *errors.shape[1:]))
    known = {"dof": getattr(model, "dof_", None), "box": getattr(model, "background_bounds_", None)}
    own = model.weights_, model.means_, textbook.dense(model)
    kept = ~np.isnan(rows).all(axis=1)  # a row without values takes no part in a fit
    own_errors = None if errors is None else errors[kept]
    stepped = textbook.with_missing(rows[kept], *own, errors=own_errors, **known)[2]
    return *textbook.with_missing(rows, *own, errors=errors, **known)[:2], stepped


@cache
def other_model(name, kind):
    settings, errors = OTHER_MODELS[name]
    model = estimator(covariance_type=kind, max_iter=2, n_init=1, accelerate=False, **settings)
    return model.fit(HOLED, error_covariance=errors), *textbook_of(model, HOLED, errors)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize("name", OTHER_MODELS)
def test_other_models_equal_the_textbook(where, name, kind, dtype):
    settings, errors = OTHER_MODELS[name]
    model, log_density, expected, (weights, means, matrices) = deepcopy(other_model(name, kind))

    rows, tolerance = where(HOLED.astype(dtype)), TOLERANCE[dtype]
    given = {"error_covariance": None if errors is None else where(errors)}
    engine = "auto" if where.engine == "triton" else where.engine  # which lacks some kernels
    model.set_params(engine=engine, warm_start=True, max_iter=1, reg_covar=0)
    assert error(model.score_samples(rows, **given), log_density) < tolerance
    filled = model.impute(rows) if errors is None else model.denoise(rows, **given)
    assert error(filled, expected) < tolerance
    model.fit(rows, **given)
    spread = model.scales_ if "dof" in settings else model.covariances_
    assert error(model.weights_, weights) < tolerance
    assert error(model.means_, means) < tolerance
    matrices = textbook.constrained(kind, weights, matrices)
    assert error(matrices_of(spread, kind, means), matrices) < tolerance


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("background", [False, True])
def test_a_low_rank_step_is_that_of_the_textbooks_expected_moments(xp, background, dtype):
    model = estimator(
        covariance_type="low_rank", rank=2, max_iter=3, n_init=1, background=background
    )
    model.fit(HOLED).set_params(warm_start=True, max_iter=1, reg_covar=0)
    log_density, expected, (weights, means, matrices) = textbook_of(model, HOLED)
    slopes = model.loadings_.mT @ np.linalg.inv(textbook.dense(model))  # of the factors on a row
    latent = np.eye(2) - slopes @ model.loadings_ + slopes @ matrices @ slopes.mT
    explained = matrices @ slopes.mT @ np.linalg.solve(latent, slopes @ matrices)
    precisions = np.linalg.inv(textbook.dense(model))
    own, seen = (np.linalg.diagonal(m) for m in (precisions, precisions @ matrices @ precisions))
    longer = np.clip(seen / own, 0.5, 2) ** (1 - model.residual_variances_ * own)
    residuals = np.linalg.diagonal(matrices - explained) * longer

    rows, tolerance = xp(HOLED.astype(dtype)), TOLERANCE[dtype]
    assert error(model.score_samples(rows), log_density) < tolerance
    assert error(model.impute(rows), expected) < tolerance
    model.fit(rows)
    loadings = host(model.loadings_)
    assert error(model.weights_, weights) < tolerance
    assert error(model.means_, means) < tolerance
    assert error(loadings @ loadings.mT, explained) < tolerance
    assert error(model.residual_variances_, residuals) < tolerance


def test_estimated_degrees_of_freedom_maximise_the_likelihood_of_what_is_observed():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 3)) / np.sqrt(rng.chisquare(3, (300, 1)) / 3)
    rows = punctured(rows + 30 * (np.arange(300) % 2)[:, None], 0.3)
    model = estimator(dof="auto", tol=1e-12).fit(rows)
    assert np.diff(model.lower_bounds_).min() > -1e-10
    best, dof = textbook_of(model, rows)[0].mean(), model.dof_
    assert best == pytest.approx(model.lower_bound_, abs=1e-9)
    for change in ([0.99, 1], [1.01, 1], [1, 0.99], [1, 1.01]):
        model.dof_ = dof * change
        assert textbook_of(model, rows)[0].mean() < best


def test_the_error_of_a_missing_value_may_be_nan(where):
    variances = np.linalg.diagonal(ERRORS)
    engine = "auto" if where.engine == "triton" else where.engine
    fits = [
        estimator(n_init=1, max_iter=5, engine=engine).fit(
            where(HOLED), error_covariance=where(own)
        )
        for own in (variances, np.where(np.isnan(HOLED), np.nan, variances))
    ]
    assert_same_fit(*fits, 0)
    with pytest.raises(ValueError, match="error_covariance has the variance nan"):
        estimator().fit(HOLED, error_covariance=np.full(HOLED.shape, np.nan))


def test_a_missing_value_in_a_constant_column_does_not_favour_the_background():
    rows = np.column_stack([WHOLE, np.full(len(WHOLE), 7.0)])
    model = estimator(background=True).fit(rows)
    rows[:, -1], wanted = np.nan, model.predict_proba(rows)
    assert error(model.predict_proba(rows), wanted) < 1e-6


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_later_batch_may_lack_a_whole_column(kind):
    rows = blobs(n=900, gap=12)[0]
    model = ga.GaussianMixture(3, covariance_type=kind, missing="marginalize", random_state=0)
    before = model.partial_fit(rows[:600]).means_
    model.partial_fit(rows[600:] * [1, 1, np.nan]).partial_fit(rows[:1] * [np.nan, 1, 1])
    assert abs(model.means_ - before).max() < 0.3
    assert model.n_samples_seen_ == 901


def test_missing_values_are_no_point_mass():
    rows = blobs(n=60, d=4)[0]
    rows[np.random.default_rng(0).random(60) < 0.6, 0] = np.nan
    with warnings.catch_warnings(record=True, action="always") as caught:
        selection = ga.select_model(rows, 9, missing="marginalize", max_iter=30, random_state=0)
    assert any(row["collapsed"] for row in selection.table)
    assert not any("is exactly" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("prior", [None, ga.Prior()])
def test_rows_without_values_change_no_criterion_and_no_entropy(weighted, prior):
    rows = punctured(blobs(n=200, k=1)[0] + 2 * (np.arange(200) % 3)[:, None], 0.05)
    padded, settings = np.r_[rows, np.full((150, 3), np.nan)], {"missing": "marginalize"}
    weights = np.random.default_rng(0).uniform(1, 2, 350) if weighted else np.ones(350)
    settings |= {"prior": prior, "random_state": 0}

    def figures(X):
        given = {"sample_weight": weights[: len(X)] if weighted else None}
        row = ga.select_model(X, 3, covariance_types="full", **given, **settings).table[0]
        model = ga.GaussianMixture(3, **settings).fit(X, **given)
        in_batches = ga.batches([X], weights=lambda _: given["sample_weight"])
        assert prior or model.lower_bound_ == pytest.approx(model.score(X, **given), abs=1e-5)
        assert prior or f"BIC {model.bic(X, **given):.2f}"[:-2] in model.summary()
        return [
            *(row[name] for name in ("bic", "icl", "sabic", "entropy", "smallest")),
            *(model.bic(X, **given), model.icl(in_batches), model._entropy),
            *ga.merge_components(model, X, **given).entropies,
        ]

    np.testing.assert_allclose(figures(padded), figures(rows), rtol=1e-4, atol=1e-3)


def test_a_table_without_values_changes_no_model_and_has_no_criterion():
    model = ga.GaussianMixture(2, missing="marginalize", random_state=0).fit(blobs(n=60)[0])
    empty, before = np.full((500, 3), np.nan), model.summary()
    assert model.partial_fit(empty).summary() == before
    with pytest.raises(ValueError, match="X has no values"):
        model.bic(empty)
