"""Choosing a model and inference on it, beside R's mclust."""

import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import gmm_accel as ga

from .bench_tables import ROWS, described
from .conftest import Case

pytestmark = pytest.mark.only("native")

# It prints the best time of a call, and a figure from its result.
SCRIPT = """
suppressMessages(library(mclust)); X <- read.table(commandArgs(TRUE)); set.seed(0)
model <- Mclust(X, 3, "{kind}", verbose=FALSE); times <- c()
while (sum(times) < 2) times <- c(times, system.time(result <- {call})[["elapsed"]])
cat(min(times), {figure})
"""
Mclust = Callable[..., tuple[float, float]]


@pytest.fixture
def mclust(tmp_path: Path) -> Mclust:
    def run(X: np.ndarray, call: str, figure: str, kind: str = "EEE") -> tuple[float, float]:
        probe = ["Rscript", "-e", "library(mclust)"]
        if not shutil.which("Rscript") or subprocess.run(probe, check=False).returncode:
            pytest.skip("R's mclust is not installed")
        np.savetxt(path := tmp_path / "rows.txt", X)
        script = SCRIPT.format(kind=kind if X.shape[1] > 1 else kind[0], call=call, figure=figure)
        seconds, value = subprocess.check_output(["Rscript", "-e", script, path]).split()
        return float(seconds), float(value)

    return run


def record(case: Case, what: str, work: Callable[[], Any], theirs: float) -> Any:
    ours = case.benchmark(work, case.seconds(work))
    case.record(what=what, ours=ours, against="mclust", theirs=theirs)
    return work()


@pytest.mark.parametrize("name", ["iris petal lengths", "iris", "wine"])
def test_table_selection(case: Case, name: str, mclust: Mclust) -> None:
    X = ROWS[name]()
    seconds, bic = mclust(X, "Mclust(X, verbose=FALSE)", "-result$bic")
    select = partial(ga.select_model, X, covariance_types="all", random_state=0)
    best = record(
        case, f"select_model on {described(name, X)}, 14 types, K to 9", select, seconds
    ).best
    case.record(note=f"BIC {best.bic(X):,.1f} against {bic:,.1f}")


def test_table_bootstrap(case: Case, mclust: Mclust) -> None:
    X, call = ROWS["iris"](), "MclustBootstrap(model, 999, verbose=FALSE)"
    seconds, error = mclust(X, call, 'mean(summary(result, "se")$mean)', "VEV")
    model = ga.GaussianMixture(3, covariance_type="VEV", random_state=0).fit(X)
    work = partial(ga.bootstrap, model, X, random_state=0)
    result = record(case, "bootstrap on iris, K=3 VEV, 999 resamples", work, seconds)
    note = (
        f"the means' average error {result.standard_errors['means'].mean():.4f} against {error:.4f}"
    )
    case.record(note=note)


def test_table_ratio_test(case: Case, mclust: Mclust) -> None:
    X, call = ROWS["iris"](), 'mclustBootstrapLRT(X, "VEV", 999, maxG=2, verbose=FALSE)'
    seconds, statistic = mclust(X, call, "result$obs[2]")
    work = partial(ga.likelihood_ratio_test, X, [1, 2], covariance_type="VEV", random_state=0)
    what = "likelihood_ratio_test on iris, K=1 and 2 VEV, 999 resamples"
    found = record(case, what, work, seconds).table[1]["statistic"]
    case.record(note=f"the second statistic {found:.1f} against {statistic:.1f}")
