"""Ordinary tables: default fits, sweeps of models and batches, beside scikit-learn and mclust."""

import shutil
import subprocess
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
MCLUST = """
suppressMessages(library(mclust)); X <- read.table(commandArgs(TRUE))
invisible(Mclust(X, 1, verbose=FALSE))
seconds <- system.time(fit <- Mclust(X, verbose=FALSE))[["elapsed"]]; cat(seconds, -fit$bic)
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
    "few separate rows": partial(blobs, 1000, 2, 4, 6),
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
    "few separate rows": (4, "full"),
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


def has_mclust() -> bool:
    probe = ["Rscript", "-e", "library(mclust)"]
    return bool(shutil.which("Rscript")) and not subprocess.run(probe, check=False).returncode


@pytest.mark.parametrize("name", ["iris petal lengths", "iris", "wine"])
def test_table_mclust(case: Case, name: str, tmp_path: Path) -> None:
    if not has_mclust():
        pytest.skip("R's mclust is not installed")
    X, path = ROWS[name](), tmp_path / "rows.txt"
    np.savetxt(path, X)
    runs = [subprocess.check_output(["Rscript", "-e", MCLUST, path]).split() for _ in range(3)]
    theirs, bic = min((float(seconds), float(bic)) for seconds, bic in runs)
    select = partial(ga.select_model, X, covariance_types="all", random_state=0)
    ours = case.benchmark(select, case.seconds(select))
    what = f"select_model on {described(name, X)}, 14 types, K to 9"
    note = f"BIC {select().best.bic(X):,.1f} against {bic:,.1f}"
    case.record(what=what, ours=ours, against="mclust", theirs=theirs, note=note)


@pytest.mark.parametrize(("groups", "spread"), [("separate", 6), ("touching", 3)])
def test_table_batch(case: Case, groups: str, spread: float) -> None:
    sets = np.stack([blobs(400, 3, 4, spread, seed) for seed in range(200)])
    ours = partial(ga.fit_batch, sets, 4, random_state=0)

    def loop() -> list[Any]:
        return [mixture.GaussianMixture(4, random_state=0).fit(X) for X in sets]

    what = f"fit_batch on 200 sets of 400 × 3, K=4, {groups} groups"
    compare(case, what, ours, "a loop over scikit-learn", loop)
    theirs = [model.score(X) for model, X in zip(loop(), sets, strict=True)]
    case.record(note=f"{np.mean(ours().mean_log_likelihood - theirs):+.3f} in log-likelihood a row")
