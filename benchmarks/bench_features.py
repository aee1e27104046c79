"""One comparison for each feature. Each records our time, and what it is measured against."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pytest
from sklearn import datasets, mixture

import gmm_accel as ga
from gmm_accel._cli.demo import photograph_pixels

from .conftest import Case
from .contenders import plain_em
from .workloads import CYTO, MAIN, Workload

pytestmark = pytest.mark.only("numba")


def compare(
    case: Case, what: str, ours: Callable[[], Any], against: str, other: Callable[[], Any]
) -> None:
    theirs = case.seconds(other)
    ours()  # may compile
    seconds = case.benchmark(ours, case.seconds(ours))
    case.record(what=what, ours=seconds, against=against, theirs=theirs)


def fitting(X: Any, workload: Workload, start: Any, **settings: Any) -> Callable[[], Any]:
    """Ten iterations of plain EM."""
    model = ga.GaussianMixture(**plain_em(start, workload.kind, 10), accelerate=False, **settings)
    return partial(model.fit, X)


def over_seeds(model: Any, X: np.ndarray, seeds: int, scores: dict[int, float]) -> None:
    for seed in range(seeds):
        scores[seed] = model.set_params(random_state=seed).fit(X).lower_bound_


def test_photograph(case: Case) -> None:
    X, ours, theirs = photograph_pixels(), {}, {}  # type: ignore[var-annotated]
    compare(
        case, "Default fit of the photograph, K=16, 3 seeds", partial(over_seeds, ga.GaussianMixture(16), X, 3, ours),
        "scikit-learn's default", partial(over_seeds, mixture.GaussianMixture(16), X, 3, theirs),
    )  # fmt: skip
    means = [np.mean(list(scores.values())) for scores in (ours, theirs)]
    case.record(note="mean log-likelihood {:.4f} against {:.4f}".format(*means))


@pytest.mark.parametrize("n_init", ["auto", 1])
@pytest.mark.parametrize("table", ["iris", "wine"])
def test_small_table(case: Case, table: str, n_init: Any) -> None:
    X = getattr(datasets, f"load_{table}")().data
    compare(
        case, f"{table}, K=3, n_init={n_init!r}, 10 seeds", partial(over_seeds, ga.GaussianMixture(3, n_init=n_init), X, 10, {}),
        "scikit-learn's default", partial(over_seeds, mixture.GaussianMixture(3), X, 10, {}),
    )  # fmt: skip


def test_acceleration(case: Case) -> None:
    X, start = Workload("overlap", 100_000, 2, 4, spread=2.0).make("float64")
    settings = {"tol": 1e-9, "max_iter": 20_000, **start.settings()}
    fast, plain = (ga.GaussianMixture(4, accelerate=flag, **settings) for flag in (True, False))
    compare(
        case,
        "Overlapping groups to tol=1e-9",
        partial(fast.fit, X),
        "accelerate=False",
        partial(plain.fit, X),
    )
    assert fast.lower_bound_ > plain.lower_bound_ - 1e-6
    case.record(note=f"{fast.n_iter_} passes against {plain.n_iter_}")


def test_fit_batch(case: Case) -> None:
    rng = np.random.default_rng(0)
    centres = np.repeat(rng.normal(size=(2000, 2, 2)) * 3 / np.sqrt(2), 128, axis=1)
    X = (centres + rng.normal(size=centres.shape)).astype("float32")
    compare(
        case, "fit_batch, 2,000 sets of 256×2, K=2, n_init=1", partial(ga.fit_batch, X, 2, n_init=1, random_state=0),
        "a loop over scikit-learn", lambda: [mixture.GaussianMixture(2, random_state=0).fit(rows) for rows in X],
    )  # fmt: skip


def test_bayesian(case: Case) -> None:
    X, _ = CYTO.make("float32")
    settings = {
        "tol": 0,
        "max_iter": 30,
        "n_init": 1,
        "init_params": "k-means++",
        "random_state": 0,
    }
    plain = ga.GaussianMixture(16, accelerate=False, reg_covar=1e-6, **settings)
    bayesian = ga.BayesianGaussianMixture(16, **settings)
    compare(
        case,
        "Bayesian, 30 iterations on cyto",
        partial(bayesian.fit, X),
        "plain EM",
        partial(plain.fit, X),
    )


def test_missing(case: Case) -> None:
    X, start = CYTO.make("float32")
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.float32("nan"), X)
    theirs = mixture.GaussianMixture(**plain_em(start, "full", 10), init_params="random_from_data")
    compare(
        case, "10% missing, 10 iterations on cyto", fitting(gappy, CYTO, start, missing="marginalize"),
        "scikit-learn on complete rows", partial(theirs.fit, X),
    )  # fmt: skip


@pytest.mark.parametrize("workload", MAIN[:5], ids=str)
def test_threads(case: Case, workload: Workload) -> None:
    X, start = workload.make("float32")
    two, one = (fitting(X, workload, start, n_jobs=count) for count in (2, 1))
    compare(case, f"Two threads, 10 iterations on {workload}", two, "one thread", one)


@pytest.mark.parametrize("workload", MAIN[:5], ids=str)
@pytest.mark.parametrize("times", [1, 10])
def test_default_memory(case: Case, workload: Workload, times: int) -> None:
    X, _ = workload.scaled(times).make("float32")
    model = ga.GaussianMixture(
        workload.n_components, covariance_type=workload.kind, max_iter=4, random_state=0
    )
    ga.GaussianMixture(engine="numba").fit(X[:1000])
    case.benchmark(partial(model.fit, X), np.inf)
