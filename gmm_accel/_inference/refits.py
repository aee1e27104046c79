"""Fitting resamples in batches until enough fits can be used, and counting those that cannot."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._arrays import records
from .._estimators.diagnosis import warn
from .._fitting.data import Data
from .._fitting.iterating.state import Run
from .._fitting.searching.runner import Runner

_MOST_TRIES = 5  # resamples for each one that is wanted
_NOTABLE = 0.05  # of the refits


@dataclass(frozen=True)
class Refits:
    results: Any  # of those that can be used, as a batch
    counts: np.ndarray  # (3,): of those that failed; and of the others, collapsed or unconverged
    n_usable: int

    @staticmethod
    def of(results: Any, runner: Runner, run: Run, data: Data) -> "Refits":
        usable = ~(run.failed | run.restarted.any(axis=1))
        collapsed = runner.collapsed(run.parameters, data).any(axis=1)
        counts = np.sum([~usable, usable & collapsed, usable & ~run.converged], axis=1)
        return Refits(records.take(results, np.flatnonzero(usable)), counts, int(usable.sum()))


def usable_refits(
    refit: Callable[[int], Refits], batches: Callable[[int], Iterator[int]], wanted: int,
    description: str, verbose: bool | None,
) -> Refits:  # fmt: skip
    """A refit that cannot be used is replaced by one of a new resample, as in mclust."""
    from tqdm.auto import tqdm

    parts: list[Refits] = []
    found = tried = 0
    hidden = None if verbose is None else not verbose
    with tqdm(
        desc=description, total=wanted, unit=" refits", disable=hidden, leave=bool(verbose)
    ) as bar:
        while found < wanted:
            if tried >= _MOST_TRIES * wanted:
                raise ValueError(
                    f"{tried - found} of {tried} refits failed, so the model has too "
                    "few rows for its size. Try prior=Prior(), a simpler type or fewer components."
                )
            for count in batches(wanted - found):
                parts.append(refit(count))
                found, tried = found + parts[-1].n_usable, tried + count
                bar.update(parts[-1].n_usable)
    counts = np.sum([part.counts for part in parts], axis=0)
    _report(counts, wanted)
    return Refits(records.concatenate([part.results for part in parts]), counts, found)


def _report(counts: np.ndarray, kept: int) -> None:
    failed, _, unconverged = counts
    if failed > _NOTABLE * kept:
        warn(
            f"Of {kept + failed} refits, {failed} failed. Others replaced them, which can "
            "understate the uncertainty. Try prior=Prior(), a simpler covariance_type or fewer "
            "components."
        )
    if unconverged > _NOTABLE * kept:
        warn(
            f"{unconverged} of {kept} refits did not converge. Raise max_iter.", ConvergenceWarning
        )
