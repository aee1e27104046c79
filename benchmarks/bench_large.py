"""Large models: whole default fits beside scikit-learn's, and large ones beside k-means too."""

import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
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
LARGE = {
    "groups that overlap": (partial(real.overlapping, 2_500_000, 8, 16), 16, "full"),
    "6×6 patches, many rows": (partial(real.patches, 500_000, 6), 64, "diag"),
    "6×6 patches, many components": (partial(real.patches, 125_000, 6), 1024, "diag"),
}


def once(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def beside_scikit_learn(
    case: Case, name: str, rows: np.ndarray, k: int, kind: str
) -> tuple[np.ndarray, ga.GaussianMixture, float]:
    """Records both default fits. Gives the fitted rows, our model and its time."""
    train, held = real.split(rows)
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
    case.record(note=note)
    return train, ours, seconds


@pytest.mark.limit(600)
@pytest.mark.parametrize("name", WHOLE)
def test_whole_fit(case: Case, name: str) -> None:
    make, k, kind = WHOLE[name]
    beside_scikit_learn(case, name, make(), k, kind)


@pytest.mark.limit(900)
@pytest.mark.parametrize("name", LARGE)
def test_large_fit(case: Case, name: str) -> None:
    make, k, kind = LARGE[name]
    train, model, seconds = beside_scikit_learn(case, name, make(), k, kind)
    one_pass = case.seconds(partial(ga.em_step, train, model.mixture_, reg_covar=1e-3))
    case.record(passes=seconds / one_pass)
    if find_spec("faiss"):
        k_means = import_module("faiss").Kmeans(train.shape[1], k, seed=0)

        def cluster() -> None:
            k_means.train(train)
            k_means.assign(train)

        case.record(k_means=case.seconds(cluster))
