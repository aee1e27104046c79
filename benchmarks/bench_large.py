"""Large models: whole default fits beside scikit-learn's, and what sparse passes save."""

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
from .conftest import Case

pytestmark = pytest.mark.only("native")

WHOLE = {
    "a photograph's pixels": (photograph_pixels, 16, "full"),
    "8×8 patches": (partial(real.patches, 40_000), 32, "full"),
    "token embeddings, diag": (real.tokens, 256, "diag"),
    "token embeddings, tied": (real.tokens, 16, "tied"),
    "token embeddings, full": (real.tokens, 16, "full"),
    "planted groups, diag": (partial(real.groups, 200, 16), 200, "diag"),
}
SPARSE = {
    "tokens, K=1,024 diag": (real.tokens, 1024, "diag"),
    "patches, K=256 full": (partial(real.patches, 100_000), 256, "full"),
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
    seconds = min(once(partial(ours.fit, train)), case.benchmark(partial(ours.fit, train), np.inf))
    try:
        others = once(partial(theirs.fit, train))
    except ValueError:  # its float32 covariances can be singular
        others = once(partial(theirs.fit, train.astype(float)))
    what = f"{name.partition(',')[0]}, {len(train):,} × {train.shape[1]}, K={k} {kind}"
    scores = [float(model.score(held)) for model in (ours, theirs)]
    note = f"{scores[0]:.2f} a held-out row against {scores[1]:.2f}"
    case.record(what=what, ours=seconds, against="scikit-learn", theirs=others, scores=scores)
    case.record(note=note, headline=True)


@pytest.mark.limit(900)
@pytest.mark.parametrize("name", SPARSE)
def test_sparse_fit(case: Case, name: str, monkeypatch: pytest.MonkeyPatch) -> None:
    make, k, kind = SPARSE[name]
    train, held = real.split(make())
    sparse, exact = (ga.GaussianMixture(k, covariance_type=kind, random_state=0) for _ in range(2))
    ours = case.benchmark(partial(sparse.fit, train), np.inf)
    monkeypatch.setattr("gmm_accel._em.sparse._MOST_BYTES", 0)  # for the candidates
    theirs = once(partial(exact.fit, train))
    note = f"{sparse.score(held):.2f} a held-out row against {exact.score(held):.2f}"
    what = f"Sparse passes in a default fit of {name}"
    case.record(what=what, ours=ours, against="SQUAREM alone", theirs=theirs, note=note)
