"""A user's view of a running fit: `verbose=`, `callback=` and `validation=`."""

import math
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from .._arrays.place import copied
from .._data.sources import Source
from .._em.scoring import Scorer
from .._em.state import Run, State
from .._engines.cards import on_first_compile
from .._mixture import Mixture, mixture_of
from .._model.density import Density
from .._search.problem import Observer, Problem
from .._search.search import arranged
from .._search.spec import FitOptions

_PATIENCE = 10  # passes without a new best on the validation rows
_COMPILING = (
    "Compiling GPU kernels. The first fit on a card may take 5 to 15 s more; "
    "later processes load them from Triton's cache."
)


@dataclass(frozen=True)
class Progress:
    """What a fit's `callback` is shown after each pass on all the rows.

    Attributes
    ----------
    n_iter : int
        Passes so far.
    mean_log_likelihood : float
        Per row, as in `lower_bounds_`: of the parameters that this pass began from.
    mixture : Mixture
        The parameters after this pass.
    validation_score : float or None
        That mixture's mean log-likelihood on the validation rows.
    """

    n_iter: int
    mean_log_likelihood: float
    mixture: Mixture
    validation_score: float | None = None


class Watcher:
    """It shows each pass to the callback, and scores it on the validation rows."""

    def __init__(self, problem: Problem) -> None:
        if not callable(callback := problem.options.callback) and callback is not None:
            raise TypeError(f"callback must be a function; got {type(callback).__name__}.")
        self._problem = problem
        self._best: tuple[float, Run] | None = None
        self.interrupted = self._stalled = False

    def __call__(self, state: State) -> bool:
        """Whether the fit should stop here."""
        if state.failed[0]:
            return True
        problem, options, score = self._problem, self._problem.options, None
        if options.validation:
            score = self._score(options.validation, problem.density(state.parameters))
            if not self._best or score > self._best[0]:
                self._best = score, state.run()
            self._stalled = state.count - self._best[1].passes[0] >= _PATIENCE
        if options.callback:
            objective = float(problem.dataset.as_reported(state.objective)[0])
            mixture = mixture_of(problem.density(arranged(problem, state.parameters).map(copied)))
            answer = options.callback(Progress(state.count, objective, mixture, score))
            self.interrupted = isinstance(answer, bool | np.bool_) and bool(answer)
        return self.interrupted or self._stalled

    def kept(self, run: Run) -> Run:
        """The run up to its best iterate on the validation rows."""
        if not self._best:
            return run
        return replace(self._best[1], converged=run.converged | self._stalled)

    def _score(self, source: Source, density: Density) -> float:
        scorer = Scorer(
            density.components(),
            "The fit, for its validation rows,",
            engine=self._problem.options.engine,
            n_jobs=self._problem.options.n_jobs,
            marginalize=self._problem.dataset.allows_missing,
            redundancy=density.redundancy,
        )
        total, summary = scorer.total(source)
        return -math.inf if math.isnan(total) else total / float(summary.weight[0])


def reporting_compiles() -> AbstractContextManager[None]:
    """A context in which a long first wait for a GPU's kernels is explained."""

    def report() -> None:
        from tqdm.auto import tqdm

        tqdm.write(_COMPILING, file=sys.stderr)

    return on_first_compile(report)


@contextmanager
def progress_bar(options: FitOptions) -> Iterator[Observer]:
    """An observer that counts passes, and shows the best objective every so many of them."""
    from tqdm.auto import tqdm

    with tqdm(desc="Starting", unit=" passes") as bar:
        best = np.nan

        def observe(stage: str, objectives: np.ndarray | None) -> None:
            nonlocal best
            best = best if objectives is None else np.fmax.reduce(objectives)
            if bar.n % options.verbose_interval == 0 and not np.isnan(best):
                bar.set_postfix(objective=f"{best:.6g}", refresh=False)
            if stage != bar.desc:
                bar.set_description_str(stage)
            bar.update()

        yield observe
        bar.set_postfix(objective=f"{best:.6g}")
