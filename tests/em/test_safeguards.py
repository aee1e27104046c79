"""Safeguards whose loss leaves ordinary fits as they are, each on the input that needs it."""

import numpy as np
import pytest
from sklearn import clone

import gmm_accel as ga
from gmm_accel._em.state import stopping_rule
from gmm_accel._em.step import Step
from gmm_accel._engines.selection import Choice
from tests.conftest import PRESENT
from tests.helpers import blobs, error, host, init_settings, plain_em, start_for

X = blobs(n=200)[0]


@pytest.mark.parametrize("name", [name for name in PRESENT if name != "strict"])
def test_the_work_runs_on_the_backend_that_is_named(xp, name, monkeypatch):
    (backend, _, device), places, prepare = name.partition("-"), [], Choice.prepare

    def watched(self, components, request, place):
        places.append(place)
        return prepare(self, components, request, place)

    monkeypatch.setattr(Choice, "prepare", watched)
    model = plain_em(start_for(X, 3), backend=backend, device=device or None, engine="portable")
    for method in (model.fit, model.predict, model.score, model.partial_fit):
        places.clear()
        method(xp(X))
        assert {place.backend for place in places} == {backend}


@pytest.mark.filterwarnings("ignore::gmm_accel.DegenerateFitWarning")
@pytest.mark.parametrize("n_init", [1, 3])
def test_each_data_set_of_a_batch_has_the_floor_of_its_own_scale(where, n_init):
    flat = np.column_stack([blobs(n=200, d=2, k=2, gap=9, seed=3)[0], np.zeros(200)])
    units, settings = np.array([1e4, 1, 1e-4]), {"n_init": n_init, "random_state": 0}
    batch = ga.fit_batch(where(units[:, None, None] * flat), 2, engine=where.engine, **settings)
    wanted = ga.GaussianMixture(2, **settings).fit(flat).covariances_
    for unit, covariances in zip(units, host(batch.mixture.covariances), strict=True):
        assert error(covariances / unit**2, wanted) < 1e-3
        assert error(covariances[:, 2, 2] / unit**2, wanted[:, 2, 2]) < 1e-3


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_a_mean_that_jumps_far_keeps_its_covariance_when_values_are_missing(where, kind):
    rows = (blobs(n=400, k=1)[0] + np.array([3e3, 3e3, 0])).astype("float32")
    rows[::4, 2] = np.nan
    spread = {"full": np.eye(3)[None], "tied": np.eye(3), "diag": np.ones((1, 3))}[kind]
    start, settings = (np.ones(1), np.zeros((1, 3)), spread), {"missing": "marginalize"}
    model = plain_em(start, kind, 1, engine=where.engine, **settings).fit(where(rows))
    filled = np.nan_to_num(rows).astype(float)  # at the start's mean, give or take its variance
    wanted = np.cov(filled.T, bias=True) + np.diag([0, 0, 0.25])
    wanted = np.diag(wanted) if kind == "diag" else wanted
    assert error(host(model.covariances_).squeeze(), wanted) < 1e-4


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_a_mean_that_jumps_far_keeps_its_covariance_when_rows_have_errors(where, kind):
    rows = (blobs(n=400, k=1)[0] + 3e3).astype("float32")
    spread = {"full": np.eye(3)[None], "tied": np.eye(3), "diag": np.ones((1, 3))}[kind]
    model = plain_em((np.ones(1), np.zeros((1, 3)), spread), kind, 1, engine=where.engine)
    model.fit(where(rows), error_covariance=np.full((1, 3), 1e-3))
    gain = 1 / (1 + 1e-3)
    wanted = gain**2 * np.cov(rows.T.astype(float), bias=True) + (1 - gain) * np.eye(3)
    wanted = np.diag(wanted) if kind == "diag" else wanted
    assert error(host(model.covariances_).squeeze(), wanted) < 1e-4


@pytest.mark.parametrize(
    ("kind", "of_covariances"),
    [
        ("full", 24),
        ("tied", 6),
        ("diag", 12),
        ("spherical", 4),
        ("tied_diag", 3),
        ("tied_spherical", 1),
    ],
)
def test_the_criteria_count_each_types_parameters(kind, of_covariances):
    model = plain_em(start_for(X, 4, kind), kind).fit(X)
    deviance, count = -2 * len(X) * model.score(X), 3 + 12 + of_covariances
    assert model.aic(X) == pytest.approx(deviance + 2 * count)
    assert model.bic(X) == pytest.approx(deviance + np.log(len(X)) * count)


@pytest.mark.filterwarnings("ignore::gmm_accel.DegenerateFitWarning")
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_no_extrapolation_lands_under_the_floor(kind, monkeypatch):
    depths, e_step = [], Step.e_step

    def watched(self, parameters, *more):
        scales = self.rule.floor.absolute[0, 0] ** -0.5
        depths.append(1 / np.linalg.eigvalsh(parameters.matrices * np.outer(scales, scales)).min())
        return e_step(self, parameters, *more)

    monkeypatch.setattr(Step, "e_step", watched)
    for seed in range(10):
        rows = np.round(blobs(n=60, d=2, seed=seed)[0])  # components close in on repeated values
        start = init_settings(start_for(rows, 6, kind), kind)
        settings = {"covariance_type": kind, "max_iter": 200, "engine": "portable"}
        ga.GaussianMixture(6, **settings, **start).fit(rows)
    assert 0.99 < max(depths) < 1.011


def test_a_trace_of_rounding_noise_stops_and_one_that_climbs_does_not():
    stop, noise = stopping_rule("auto", "float32", 50, 0), 1e-3 * np.sin(np.arange(60.0) ** 2)
    noisy, climbing = (np.r_[-np.inf, noise + slope * np.arange(60)] for slope in (0, 2e-3))
    assert stop(np.stack([noisy, climbing])).tolist() == [True, False]


@pytest.mark.parametrize("engine", ["portable", "native"])
def test_a_large_model_stops_once_its_gains_no_longer_help_held_out_rows(engine, monkeypatch):
    rows = blobs(n=6000, d=24, k=8, gap=1)[0]
    model = ga.GaussianMixture(8, n_init=1, init_params="k-means++", engine=engine, random_state=0)
    early = clone(model).fit(rows[:4000])  # 2,599 parameters
    monkeypatch.setattr("gmm_accel._em.state._OF_CHANCE", 0)
    late = clone(model).fit(rows[:4000])
    assert early.converged_
    assert early.n_iter_ < 0.7 * late.n_iter_
    assert early.score(rows[4000:]) > late.score(rows[4000:]) - 0.01


def test_a_component_of_one_row_does_not_double_the_passes(monkeypatch):
    rows, recentred = np.r_[X, [[40.1, 40.2, 40.3]]].astype("float32"), []
    again = Step.recentred
    monkeypatch.setattr(Step, "recentred", lambda *given: recentred.append(1) or again(*given))
    model = ga.GaussianMixture(
        2,
        covariance_type="diag",
        means_init=rows[[0, -1]] + 1,
        tol=0,
        max_iter=9,
        engine="portable",
    )
    with pytest.warns(UserWarning, match="collapsed"):
        model.fit(rows)
    assert not recentred
