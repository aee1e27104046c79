"""What the richer models cost, beside the plain one or a peer."""

import time
from functools import partial
from typing import Any

import numpy as np
import pytest

import gmm_accel as ga

from . import real
from .conftest import Case
from .workloads import CYTO, Workload

pytestmark = pytest.mark.only("native")
PLAIN_EM = {"tol": 0, "reg_covar": 1e-6, "accelerate": False, "n_init": 1, "random_state": 0}


def iteration(case: Case, model: Any, X: np.ndarray, passes: int, **given: Any) -> float:
    """Seconds for one pass, without what a fit does only once."""
    model.set_params(max_iter=2, **PLAIN_EM).fit(X, **given).set_params(warm_start=True)
    short, long = (
        case.seconds(lambda count=count: model.set_params(max_iter=count).fit(X, **given))
        for count in (1, 1 + passes)
    )
    return (long - short) / passes


@pytest.mark.parametrize("change", ["Student", "background", "2% censored", "2% missing"])
def test_family_iteration(case: Case, change: str) -> None:
    X, start = CYTO.make("float32")
    settings = start.settings()
    estimator = ga.StudentMixture if change == "Student" else ga.GaussianMixture
    model = estimator(16, background=change == "background", **settings)
    given = {"censoring": (np.quantile(X, 0.02, axis=0), None)} if "censored" in change else {}
    rows = X
    if "missing" in change:
        rows = np.where(np.random.default_rng(0).random(X.shape) < 0.02, np.float32("nan"), X)
        model.set_params(missing="marginalize")
    ours = iteration(case, model, rows, 10, **given)
    plain = iteration(case, ga.GaussianMixture(16, **settings), X, 10)
    case.record(what=f"An iteration on cyto: {change}", ours=ours, against="plain", theirs=plain)


def astroml_iteration(X: np.ndarray, errors: np.ndarray, start: Any) -> float:
    peer = pytest.importorskip("astroML.density_estimation").XDGMM(len(start.weights))
    peer.alpha, peer.mu, peer.V = start
    began = time.perf_counter()
    peer._EMstep(X, errors)
    return time.perf_counter() - began


def pygmmis_iteration(X: np.ndarray, errors: np.ndarray, start: Any) -> float:
    pygmmis = pytest.importorskip("pygmmis")

    def seconds(passes: int) -> float:
        peer = pygmmis.GMM(*start.means.shape)
        peer.amp[:], peer.mean[:], peer.covar[:] = start
        began = time.perf_counter()
        pygmmis.fit(peer, X, covar=errors, init_method="none", miniter=passes, maxiter=passes)
        return time.perf_counter() - began

    return (seconds(3) - seconds(1)) / 2


@pytest.mark.parametrize("peer", ["astroML", "pygmmis"])
def test_family_deconvolution(case: Case, peer: str) -> None:
    X, start = Workload("noisy", 20_000, 5, 16).make("float64")
    roots = np.random.default_rng(0).normal(size=(len(X), 5, 5)) / 5
    errors, model = roots @ roots.mT, ga.GaussianMixture(16, **start.settings())
    theirs = {"astroML": astroml_iteration, "pygmmis": pygmmis_iteration}[peer](X, errors, start)
    ours = iteration(case, model, X, 10, error_covariance=errors)
    what = "An iteration of deconvolution, 20,000×5, K=16, float64"
    case.record(what=what, ours=ours, against=peer, theirs=theirs)


def test_family_low_rank(case: Case) -> None:
    X, _ = real.split(real.tokens())
    low = iteration(case, ga.GaussianMixture(16, covariance_type="low_rank", rank=32), X, 4)
    full = iteration(case, ga.GaussianMixture(16), X, 4)
    what = "An iteration on the token table, K=16: rank 32"
    case.record(what=what, ours=low, against="full", theirs=full)


def test_family_shrinkage(case: Case) -> None:
    X, held_out = real.split(real.tokens())
    auto, plain = (ga.GaussianMixture(16, shrinkage=s, random_state=0) for s in ("auto", 0.0))
    ga.GaussianMixture(2, n_init=1).fit(X[:2000, :8])  # so that the libraries are loaded
    ours, theirs = (case.seconds(partial(model.fit, X)) for model in (auto, plain))
    what = "A fit of the token table, K=16: shrinkage='auto'"
    note = f"{auto.score(held_out):.1f} a held-out row against {plain.score(held_out):.1f}"
    case.record(what=what, ours=ours, against="none", theirs=theirs, note=note)
