"""Large models: whole default fits beside scikit-learn's, and what each shortcut saves."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pytest
from sklearn import mixture

import gmm_accel as ga
from gmm_accel._cli.demo import photograph_pixels

from . import real
from .bench_features import compare
from .conftest import Case
from .contenders import plain_em
from .workloads import Workload

pytestmark = pytest.mark.only("native")

WHOLE = {
    "a photograph's pixels": (photograph_pixels, 16, "full"),
    "8×8 patches": (partial(real.patches, 40_000), 32, "full"),
    "token embeddings, spherical": (real.tokens, 64, "spherical"),
    "token embeddings, diag": (real.tokens, 256, "diag"),
    "token embeddings, tied": (real.tokens, 16, "tied"),
    "token embeddings, full": (real.tokens, 16, "full"),
    "planted groups, diag": (partial(real.groups, 200, 16), 200, "diag"),
    "planted groups, full": (partial(real.groups, 50, 10), 50, "full"),
}
SPARSE = {
    "tokens, K=1,024 diag": (real.tokens, 1024, "diag"),
    "patches, K=256 full": (partial(real.patches, 100_000), 256, "full"),
    "patches, K=256 diag": (partial(real.patches, 100_000), 256, "diag"),
}


def once(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


@pytest.mark.limit(600)
@pytest.mark.parametrize("name", WHOLE)
def test_whole_fit(case: Case, name: str) -> None:
    make, k, kind = WHOLE[name]
    train, held = real.split(make())
    ours, theirs = (
        m.GaussianMixture(k, covariance_type=kind, random_state=0) for m in (ga, mixture)
    )
    seconds = case.benchmark(partial(ours.fit, train), np.inf)
    try:
        others = once(partial(theirs.fit, train))
    except ValueError:  # its float32 covariances can be singular
        others = once(partial(theirs.fit, train.astype(float)))
    what = f"{name.partition(',')[0]}, {len(train):,} × {train.shape[1]}, K={k} {kind}"
    scores = [float(model.score(held)) for model in (ours, theirs)]
    case.record(what=what, ours=seconds, theirs=others, scores=scores)


@pytest.mark.limit(900)
@pytest.mark.parametrize("name", SPARSE)
def test_sparse_fit(case: Case, name: str, monkeypatch: pytest.MonkeyPatch) -> None:
    make, k, kind = SPARSE[name]
    train, held = real.split(make())
    sparse, exact = (ga.GaussianMixture(k, covariance_type=kind, random_state=0) for _ in range(2))
    ours = case.benchmark(partial(sparse.fit, train), np.inf)
    monkeypatch.setattr("gmm_accel._fitting.iterating.sparse._MOST_BYTES", 0)  # for the candidates
    theirs = once(partial(exact.fit, train))
    note = f"{sparse.score(held):.2f} a held-out row against {exact.score(held):.2f}"
    what = f"A default fit of {name}"
    case.record(what=what, ours=ours, against="no sparse passes", theirs=theirs, note=note)


@pytest.mark.parametrize("name", SPARSE)
def test_sparse_pass(case: Case, name: str) -> None:
    from gmm_accel._arrays.place import HOST
    from gmm_accel._core.block import Block
    from gmm_accel._core.statistics import Request
    from gmm_accel._engines.native import Native

    make, k, kind = SPARSE[name]
    X = make()

    def sparse_pass(count: int) -> Callable[[], Any]:
        model = ga.GaussianMixture(
            count, covariance_type=kind, n_init=1, max_iter=0, random_state=0
        )
        fitted = model.fit(X).mixture_
        candidates = fitted.top_components(X, 4)[0].astype("int32")
        block = Block(rows=X[None], candidates=candidates[None])
        prepared = Native().prepare(
            fitted._components().rounded("float32"), Request(sparse=True), HOST
        )
        return partial(prepared.accumulate, block)

    what = f"A sparse pass of 4 candidates on {name}"
    compare(case, what, sparse_pass(k), "a quarter of the components", sparse_pass(k // 4))


@pytest.mark.parametrize("against", ["diag", "scikit-learn"])
def test_tied(case: Case, against: str) -> None:
    X, start = Workload("tied", 50_000, 64, 128, "diag").make("float32")
    diag = plain_em(start, "diag", 10)
    tied = diag | {"covariance_type": "tied", "precisions_init": np.eye(64, dtype="float32")}
    other = ga.GaussianMixture(**diag, accelerate=False)
    if against != "diag":
        other = mixture.GaussianMixture(**tied, init_params="random_from_data")
    ours = partial(ga.GaussianMixture(**tied, accelerate=False).fit, X)
    compare(case, "Tied, 10 iterations on 50,000 × 64, K=128", ours, against, partial(other.fit, X))


def test_diagonal_missing(case: Case) -> None:
    X, start = Workload("missing", 3000, 20, 20, "diag").make("float32")
    incomplete = np.where(np.random.default_rng(0).random(X.shape) < 0.3, np.float32("nan"), X)
    settings = plain_em(start, "diag", 50) | {"accelerate": False}
    ours = partial(ga.GaussianMixture(**settings, missing="marginalize").fit, incomplete)
    what = "30% missing, 50 iterations on 3,000 × 20, K=20 diag"
    compare(case, what, ours, "complete rows", partial(ga.GaussianMixture(**settings).fit, X))
