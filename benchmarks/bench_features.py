"""One comparison for each feature. Each records our time, and what it is measured against."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pytest
from sklearn import datasets, mixture
from threadpoolctl import threadpool_limits

import gmm_accel as ga

from .conftest import Case
from .contenders import plain_em
from .workloads import CYTO, MAIN, Workload

pytestmark = pytest.mark.only("native")
Work = Callable[[], Any]


def compare(case: Case, what: str, work: Work, against: str, other: Work) -> None:
    work()  # the first call loads libraries
    others_seconds = case.seconds(other)
    seconds = case.benchmark(work, case.seconds(work))
    case.record(what=what, ours=seconds, against=against, theirs=others_seconds)


def fitting(X: Any, workload: Workload, start: Any, **settings: Any) -> Work:
    """Ten iterations of plain EM."""
    model = ga.GaussianMixture(**plain_em(start, workload.kind, 10), accelerate=False, **settings)
    return partial(model.fit, X)


def test_small_iteration(case: Case) -> None:
    X, start = Workload("small", 150, 4, 3).make("float64")
    settings = plain_em(start, "full", 1000)
    ours = ga.GaussianMixture(**settings, accelerate=False)
    theirs = mixture.GaussianMixture(**settings, init_params="random_from_data")
    what = "A fit of 1,000 iterations on 150 × 4, K=3"
    compare(case, what, partial(ours.fit, X), "scikit-learn", partial(theirs.fit, X))
    assert ours.n_iter_ == theirs.n_iter_ == 1000


def test_one_row(case: Case) -> None:
    X = datasets.load_iris().data

    def scoring(library: Any) -> Work:
        model = library.GaussianMixture(3, random_state=0).fit(X)
        return lambda: [model.score_samples(row[None]) for row in X]

    compare(case, "Scoring iris, one row a call", scoring(ga), "scikit-learn", scoring(mixture))


def test_acceleration(case: Case) -> None:
    X, start = Workload("overlap", 100_000, 2, 4, spread=2.0).make("float64")
    settings = {"tol": 1e-9, "max_iter": 20_000, **start.settings()}
    fast, plain = (ga.GaussianMixture(4, accelerate=flag, **settings) for flag in (True, False))
    what = "Overlapping groups to tol=1e-9"
    compare(case, what, partial(fast.fit, X), "accelerate=False", partial(plain.fit, X))
    assert fast.lower_bound_ > plain.lower_bound_ - 1e-6
    case.record(note=f"{fast.n_iter_} passes against {plain.n_iter_}")


@pytest.mark.parametrize("threads", [None, 1])
def test_fit_batch(case: Case, threads: int | None) -> None:
    """On sets this small, scikit-learn can be faster without its threads."""
    rng = np.random.default_rng(0)
    centres = np.repeat(rng.normal(size=(2000, 2, 2)) * 3 / np.sqrt(2), 128, axis=1)
    X = (centres + rng.normal(size=centres.shape)).astype("float32")

    def loop() -> None:
        with threadpool_limits(threads):
            for rows in X:
                mixture.GaussianMixture(2, random_state=0).fit(rows)

    ours = partial(ga.fit_batch, X, 2, n_init=1, random_state=0)
    what = "fit_batch, 2,000 sets of 256×2, K=2, n_init=1"
    compare(case, what, ours, "a loop over scikit-learn" + ", one thread" * bool(threads), loop)


def test_bayesian(case: Case) -> None:
    X, _ = CYTO.make("float32")
    settings = {"tol": 0, "max_iter": 30, "init_params": "k-means++", "random_state": 0}
    plain = ga.GaussianMixture(16, n_init=1, accelerate=False, reg_covar=1e-6, **settings)
    bayesian = ga.BayesianGaussianMixture(16, **settings)
    what = "Bayesian, 30 iterations on cyto"
    compare(case, what, partial(bayesian.fit, X), "plain EM", partial(plain.fit, X))


def test_missing(case: Case) -> None:
    X, start = CYTO.make("float32")
    incomplete = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.float32("nan"), X)
    ours = fitting(incomplete, CYTO, start, missing="marginalize")
    theirs = mixture.GaussianMixture(**plain_em(start, "full", 10), init_params="random_from_data")
    what = "10% missing, 10 iterations on cyto"
    compare(case, what, ours, "scikit-learn on complete rows", partial(theirs.fit, X))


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
    ga.GaussianMixture().fit(X[:1000])  # so that the libraries are loaded
    case.benchmark(partial(model.fit, X), np.inf)
