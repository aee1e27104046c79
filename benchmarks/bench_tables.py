"""Ordinary tables: default fits, sweeps of models and batches, beside scikit-learn."""

import compileall
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from sklearn import datasets, mixture
from sklearn.decomposition import PCA

import gmm_accel as ga
from gmm_accel._cli.demo import photograph_pixels

from .bench_features import compare
from .conftest import Case

pytestmark = pytest.mark.only("native")

SEEDS = range(5)
FIRST_FIT = """
import sys, time, numpy
X = numpy.load(sys.argv[1])
began = time.perf_counter()
from {} import GaussianMixture
imported = time.perf_counter()
GaussianMixture(int(sys.argv[2]), random_state=0).fit(X)
print(time.perf_counter() - began, time.perf_counter() - imported)
"""


def blobs(n_rows: int, width: int, k: int, spread: float, seed: int = 0) -> np.ndarray:
    """Unit groups around centres with this standard deviation."""
    rng = np.random.default_rng(seed)
    centres = spread * rng.normal(size=(k, width))
    return centres[rng.integers(k, size=n_rows)] + rng.normal(size=(n_rows, width))


def digits(n_rows: int, width: int) -> np.ndarray:
    return PCA(width, svd_solver="full").fit_transform(datasets.load_digits().data[:n_rows])


def pixels() -> np.ndarray:
    return np.random.default_rng(0).permutation(photograph_pixels())[:20_000].astype(float)


ROWS: dict[str, Callable[[], np.ndarray]] = {
    "iris": lambda: datasets.load_iris().data,
    "iris petal lengths": lambda: datasets.load_iris().data[:, 2:3],
    "wine": lambda: datasets.load_wine().data,
    "breast cancer": lambda: datasets.load_breast_cancer().data,
    "digits' components": partial(digits, 1797, 20),
    "a few digits' components": partial(digits, 300, 10),
    "pixels": pixels,
    "separate groups": partial(blobs, 10_000, 5, 8, 3),
    "many separate rows": partial(blobs, 200_000, 5, 8, 3),
    "overlapping groups": partial(blobs, 20_000, 10, 10, 0.7),
}
FITS = {
    "iris": (3, "full"),
    "wine": (3, "full"),
    "breast cancer": (2, "full"),
    "digits' components": (10, "diag"),
    "pixels": (8, "full"),
    "separate groups": (8, "full"),
    "many separate rows": (8, "full"),
    "overlapping groups": (10, "full"),
}
SWEEPS = {"a few digits' components": range(1, 21), "separate groups": range(1, 13)}


def described(name: str, X: np.ndarray) -> str:
    return f"{name}, {len(X):,} × {X.shape[1]}"


@pytest.mark.parametrize("name", FITS)
def test_table_fit(case: Case, name: str) -> None:
    X, (k, kind) = ROWS[name](), FITS[name]
    ours, theirs = (
        [library.GaussianMixture(k, covariance_type=kind, random_state=seed) for seed in SEEDS]
        for library in (ga, mixture)
    )

    def fitting(models: list[Any]) -> Callable[[], Any]:
        return lambda: [model.fit(X) for model in models]

    what = f"{len(SEEDS)} fits of {described(name, X)}, K={k} {kind}"
    compare(case, what, fitting(ours), "scikit-learn", fitting(theirs))
    gain = np.mean([our.score(X) - their.score(X) for our, their in zip(ours, theirs, strict=True)])
    case.record(note=f"{gain:+.3f} in log-likelihood a row")


@pytest.mark.parametrize("name", SWEEPS)
def test_table_sweep(case: Case, name: str) -> None:
    X, sizes = ROWS[name](), SWEEPS[name]
    ours = partial(ga.select_model, X, sizes, covariance_types="full", random_state=0)

    def loop() -> float:
        return min(mixture.GaussianMixture(k, random_state=0).fit(X).bic(X) for k in sizes)

    what = f"select_model on {described(name, X)}, K to {sizes[-1]}"
    compare(case, what, ours, "a loop over scikit-learn", loop)
    case.record(note=f"BIC {ours().best.bic(X):,.1f} against {loop():,.1f}")


@pytest.mark.parametrize("name", ["iris", "separate groups"])
def test_table_first_fit(case: Case, name: str, tmp_path: Path) -> None:
    X, k, path = ROWS[name](), FITS[name][0], tmp_path / "rows.npy"
    np.save(path, X)
    compileall.compile_dir(Path(ga.__file__).parent, quiet=2)  # as pip does when it installs

    def seconds(module: str) -> list[float]:
        command = [sys.executable, "-c", FIRST_FIT.format(module), str(path), str(k)]
        return list(map(float, subprocess.check_output(command).split()))

    runs = [[seconds(module) for module in ("gmm_accel", "sklearn.mixture")] for _ in range(5)]
    (ours, our_fit), (theirs, their_fit) = np.min(runs, axis=0).tolist()
    what = f"The import and the first fit in a new process: {described(name, X)}, K={k} full"
    note = f"the fit alone: {1000 * our_fit:.0f} ms against {1000 * their_fit:.0f}"
    case.record(what=what, ours=ours, against="scikit-learn", theirs=theirs, note=note)


def test_table_batch(case: Case) -> None:
    sets = np.stack([blobs(400, 3, 4, 3, seed) for seed in range(200)])
    ours = partial(ga.fit_batch, sets, 4, random_state=0)

    def loop() -> list[Any]:
        return [mixture.GaussianMixture(4, random_state=0).fit(X) for X in sets]

    what = "fit_batch on 200 sets of 400 × 3, K=4"
    compare(case, what, ours, "a loop over scikit-learn", loop)
    theirs = [model.score(X) for model, X in zip(loop(), sets, strict=True)]
    case.record(note=f"{np.mean(ours().mean_log_likelihood - theirs):+.3f} in log-likelihood a row")
