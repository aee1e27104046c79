"""Plain EM for every contender: an iteration, `predict` and memory."""

import numpy as np
import pytest

import gmm_accel as ga
from gmm_accel import reference
from gmm_accel._arrays.place import to_numpy

from .conftest import Case
from .contenders import CONTENDERS, RIDGE, plain_em
from .workloads import DEFAULT_FITS, GROWTH, HUGE, MAIN, SMALL, Start, Workload

PASSES, PEERS_PASSES = 10, 5  # a peer's on a CPU are long enough to be timed with fewer
IN_FLOAT64 = pytest.mark.only(
    "native", "reference", "scikit-learn", "oneDAL",
    *[name for name, contender in CONTENDERS.items() if contender.device == "cuda"],
)  # fmt: skip


def check(case: Case, X: np.ndarray, start: Start, kind: str) -> None:
    """Our result is the reference's, on as many rows as that can manage in a moment."""
    k, d = start.means.shape
    k = min(k, 16)
    covariances = start.covariances if kind == "tied" else start.covariances[:k]
    X, start = X[: 5 * d + 2000], Start(np.full(k, 1 / k), start.means[:k], covariances)
    model = ga.GaussianMixture(**plain_em(start, kind, 1), engine=case.contender.engine)
    model.fit(case.contender.put(X))
    wanted = reference.fit(X, *start, kind, reg_covar=RIDGE, max_iter=1)
    fitted = model.weights_, model.means_, model.covariances_
    for found, part in zip(fitted, wanted[:3], strict=True):
        error = np.abs(to_numpy(found) - part).max() / np.abs(part).max()
        assert error < (1e-4 if X.dtype == np.float32 else 1e-9)


def time_em(case: Case, workload: Workload, dtype: str, passes: int) -> None:
    """An iteration is the difference between two fits, so that no one's set-up counts in it."""
    contender, (X, start) = case.contender, workload.make(dtype)
    if contender.engine:
        check(case, X, start, workload.kind)
    rows = contender.put(X)
    short, long = (contender.prepare(contender, rows, start, workload.kind, n) for n in (1, passes))
    predict = short()
    if contender.device == "cuda":
        long()  # later passes may compile other kernels
    once = case.seconds(short)
    whole = case.benchmark(long, once * passes / 2)
    once = min(once, case.seconds(short))  # a hiccup in it would flatter the difference
    iteration = (whole - once) / (passes - 1)
    n, d, k = workload[1:4]
    flops = 2 * n * k * d * (d + 1 if workload.kind == "full" else 4)
    case.record(iteration=iteration, fit=whole, gflops=flops / iteration / 1e9)
    if predict:
        case.record(predict=min(case.seconds(predict) for _ in range(2)))


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=IN_FLOAT64)])
@pytest.mark.parametrize("workload", MAIN, ids=str)
def test_main(case: Case, workload: Workload, dtype: str) -> None:
    on_gpu = case.contender.device == "cuda"
    scale = case.options.scale * (10 if on_gpu and workload.name != "photograph" else 1)
    passes = PASSES if on_gpu or case.contender.engine else PEERS_PASSES
    time_em(case, workload.scaled(scale), dtype, passes)


@pytest.mark.only("native", "scikit-learn")
@pytest.mark.parametrize("workload", GROWTH, ids=str)
def test_growth(case: Case, workload: Workload) -> None:
    passes = PASSES if case.contender.engine else PEERS_PASSES
    time_em(case, workload.scaled(case.options.scale), "float32", passes)


@pytest.mark.only("triton, torch CUDA")
@pytest.mark.parametrize("workload", HUGE, ids=str)
def test_huge(case: Case, workload: Workload) -> None:
    time_em(case, workload.scaled(case.options.scale), "float32", 4)


@pytest.mark.only("triton, torch CUDA")
def test_small(case: Case) -> None:
    """The host's share of an iteration."""
    case.record(workload=str(SMALL))
    time_em(case, SMALL, "float32", 200)


@pytest.mark.only("triton, torch CUDA", "portable, torch CUDA", "triton, CuPy")
@pytest.mark.parametrize("workload", DEFAULT_FITS, ids=str)
def test_default_fit(case: Case, workload: Workload) -> None:
    """All that `fit` does by default: the starts, the search and the passes."""
    rows = case.contender.put(workload.scaled(case.options.scale).make("float32")[0])
    settings = {"covariance_type": workload.kind, "engine": case.contender.engine}
    model = ga.GaussianMixture(workload.n_components, random_state=0, **settings)
    case.record(fit=case.benchmark(lambda: model.fit(rows), case.seconds(lambda: model.fit(rows))))
    case.record(score=float(model.score(rows)))


@pytest.mark.only("native", "triton, torch CUDA")
def test_matrix_product(case: Case) -> None:
    """The rate that bounds ours: a large float32 product by the backend's own library."""
    size = 8192 if case.contender.device == "cuda" else 2048
    matrix = case.contender.put(np.random.default_rng(0).random((size, size), np.float32))
    seconds = case.benchmark(lambda: matrix @ matrix, case.seconds(lambda: matrix @ matrix))
    case.record(gflops=2 * size**3 / seconds / 1e9)
