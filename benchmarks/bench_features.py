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
from .workloads import CYTO, Workload

pytestmark = pytest.mark.only("native")
Work = Callable[[], Any]


def compare(case: Case, what: str, work: Work, against: str, other: Work) -> None:
    work()  # the first call loads libraries
    others_seconds = case.seconds(other)
    if "scikit-learn" in against:  # on small tables it can be faster without its threads
        with threadpool_limits(1):
            others_seconds = min(others_seconds, case.seconds(other))
    seconds = case.benchmark(work, case.seconds(work))
    case.record(what=what, ours=seconds, against=against, theirs=others_seconds)


def fitting(X: Any, workload: Workload, start: Any, **settings: Any) -> Work:
    """Ten iterations of plain EM."""
    model = ga.GaussianMixture(**plain_em(start, workload.kind, 10), accelerate=False, **settings)
    return partial(model.fit, X)


def test_one_row(case: Case) -> None:
    X = datasets.load_iris().data

    def scoring(library: Any) -> Work:
        model = library.GaussianMixture(3, random_state=0).fit(X)
        return lambda: [model.score_samples(row[None]) for row in X]

    compare(case, "Scoring iris, one row a call", scoring(ga), "scikit-learn", scoring(mixture))


def test_acceleration(case: Case) -> None:
    X, start = Workload("overlap", 20_000, 2, 4, spread=2.0).make("float64")
    settings = {"tol": 1e-9, "max_iter": 20_000, **start.settings()}
    fast, plain = (ga.GaussianMixture(4, accelerate=flag, **settings) for flag in (True, False))
    what = "SQUAREM on overlapping groups, 20,000 × 2, to tol=1e-9"
    compare(case, what, partial(fast.fit, X), "plain EM", partial(plain.fit, X))
    assert fast.lower_bound_ > plain.lower_bound_ - 1e-6
    case.record(note=f"{fast.n_iter_} passes against {plain.n_iter_}")


def test_missing(case: Case) -> None:
    X, start = CYTO.make("float32")
    incomplete = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.float32("nan"), X)
    ours = fitting(incomplete, CYTO, start, missing="marginalize")
    what = "10% missing, 10 iterations on cyto"
    compare(case, what, ours, "complete rows", fitting(X, CYTO, start))


def test_threads(case: Case) -> None:
    X, start = CYTO.make("float32")
    two, one = (fitting(X, CYTO, start, n_jobs=count) for count in (2, 1))
    compare(case, "Two threads, 10 iterations on cyto", two, "one thread", one)
