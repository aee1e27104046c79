"""Is a card right? Fits that together launch every kernel, beside the portable engine's.

They use ``engine="auto"``, so the stricter trials of each kernel's first use run too.
"""

from typing import Any, NamedTuple

import numpy as np
import pytest

import gmm_accel as ga
from gmm_accel._arrays.place import to_numpy

from .conftest import Case
from .workloads import Workload

pytestmark = pytest.mark.only("triton, torch CUDA", "triton, CuPy")


class Check(NamedTuple):
    workload: Workload
    dtype: str = "float32"
    estimator: type = ga.GaussianMixture

    def __str__(self) -> str:
        return self.workload.name


KERNELS = [
    Check(Workload("narrow, in one kernel", 20_000, 2, 4)),
    Check(Workload("narrow", 20_000, 8, 17)),
    Check(Workload("full", 20_000, 32, 8)),
    Check(Workload("full, in float64", 20_000, 32, 8), "float64"),
    Check(Workload("full, screened and updated on the card", 70_000, 128, 16, spread=30.0)),
    Check(Workload("full and wide", 20_000, 160, 4)),
    Check(Workload("diagonal, updated on the card", 40_000, 200, 200, "diag")),
    Check(Workload("diagonal, far apart", 20_000, 16, 8, "diag", spread=1e5), "float64"),
    Check(Workload("tied", 20_000, 40, 16, "tied")),
    Check(Workload("Student's", 20_000, 8, 4), estimator=ga.StudentMixture),
]
LARGE_FITS = [
    Workload("a large fit of many rows", 4_000_000, 32, 32, spread=8.0),
    Workload("a large fit of many components", 150_000, 136, 128, spread=30.0),
]
_TOLERANCE = {"float32": 1e-3, "float64": 1e-8}
_OTHER_OPTIMUM = 0.01  # in mean log-likelihood for each column, which two searches may differ by


def results(check: Check, put: Any, engine: str, dtype: str) -> tuple[str, list[np.ndarray]]:
    """The engine that ran, and what it gave after a cycle of SQUAREM."""
    workload = check.workload
    X, start = workload.make(check.dtype)
    rows, settings = put(X.astype(dtype)), start.settings(workload.kind)
    settings |= {"covariance_type": workload.kind, "engine": engine, "tol": 0, "max_iter": 4}
    model = check.estimator(workload.n_components, **settings).fit(rows)
    best = model.mixture_.top_components(rows, 2)[1]
    found = model.weights_, model.means_, model.covariances_, model.score_samples(rows), best
    return model.engine_, list(map(to_numpy, found))


@pytest.mark.parametrize("check", KERNELS, ids=str)
def test_check_kernels(case: Case, check: Check) -> None:
    case.record(what=str(check))
    engine, found = results(check, case.contender.put, "auto", check.dtype)
    _, right = results(check, case.contender.put, "portable", "float64")
    error = max(np.abs(a - b).max() / np.abs(b).max() for a, b in zip(found, right, strict=True))
    case.record(difference=float(error), engine=engine)
    assert engine == case.contender.engine
    assert error < _TOLERANCE[check.dtype]


@pytest.mark.parametrize("workload", LARGE_FITS, ids=str)
def test_check_large_fit(case: Case, workload: Workload) -> None:
    case.record(what=workload.name)
    rows = case.contender.put(workload.scaled(case.options.scale).make("float32")[0])
    ours, portable = (
        ga.GaussianMixture(workload.n_components, engine=engine, random_state=0).fit(rows)
        for engine in ("auto", "portable")
    )
    lost = float(portable.score(rows)) - float(ours.score(rows))
    case.record(difference=lost, engine=ours.engine_)
    assert ours.engine_ == case.contender.engine
    assert lost < _OTHER_OPTIMUM * workload.n_features
