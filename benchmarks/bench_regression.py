"""Mixtures of regressions, beside R's flexmix and beside gmr."""

import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import gmm_accel as ga

from .conftest import Case

pytestmark = pytest.mark.only("native")
N_ROWS, N_INPUTS, N_LINES = 100_000, 10, 4

# It prints the time of flexmix's default fit, and its log-likelihood.
SCRIPT = f"""
suppressMessages(library(flexmix)); rows <- read.table(commandArgs(TRUE)); set.seed(0)
seconds <- system.time(model <- flexmix(V1 ~ ., rows, k={N_LINES}))[["elapsed"]]
cat(seconds, format(logLik(model)[1], digits=12))
"""


def rows_on_lines(scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Standard normal inputs, coefficients and residuals."""
    rng, n_rows = np.random.default_rng(0), int(N_ROWS * scale)
    X, lines = rng.normal(size=(n_rows, N_INPUTS)), rng.integers(N_LINES, size=n_rows)
    slopes, intercepts = rng.normal(size=(N_LINES, N_INPUTS)), rng.normal(size=N_LINES)
    return X, rng.normal((X * slopes[lines]).sum(axis=1) + intercepts[lines])


def test_family_regressions(case: Case, tmp_path: Path) -> None:
    probe = ["Rscript", "-e", "suppressMessages(library(flexmix))"]
    if not shutil.which("Rscript") or subprocess.run(probe, check=False).returncode:
        pytest.skip("R's flexmix is not installed")
    X, y = rows_on_lines(case.options.scale)
    np.savetxt(path := tmp_path / "rows.txt", np.column_stack([y, X]))
    theirs, reached = map(float, subprocess.check_output(["Rscript", "-e", SCRIPT, path]).split())
    model = ga.MixtureRegressor(N_LINES, kind="conditional", random_state=0)
    ours = case.benchmark(partial(model.fit, X, y), case.seconds(partial(model.fit, X, y)))
    case.record(
        what=f"A mixture of regressions, {len(X):,} × {N_INPUTS}, K={N_LINES}",
        ours=ours, against="flexmix", theirs=theirs,
        note=f"log-likelihood {model.score_samples(X, y).sum():,.1f} against {reached:,.1f}",
    )  # fmt: skip


def test_family_joint_regression(case: Case) -> None:
    gmr, (X, y) = pytest.importorskip("gmr"), rows_on_lines(case.options.scale)
    model = ga.MixtureRegressor(N_LINES, random_state=0).fit(X, y)
    own = model.mixture_
    peer = gmr.GMM(N_LINES, priors=own.weights, means=own.means, covariances=own.covariances)
    theirs, ours = partial(peer.predict, np.arange(N_INPUTS), X), partial(model.predict, X)
    difference = np.abs(theirs()[:, 0] - ours()).max()
    case.record(
        what=f"`predict` of a joint regression, {len(X):,} × {N_INPUTS}, K={N_LINES}",
        ours=case.benchmark(ours, case.seconds(ours)), against="gmr", theirs=case.seconds(theirs),
        note=f"they differ by {difference:.0e}",
    )  # fmt: skip
