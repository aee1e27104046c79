"""Sparse passes (Neal and Hinton, 1998): between exact ones, each row meets only a few components.

One exact scoring finds each row's candidates, and EM then runs on those pairs for a while. That
stands in the trace as one pass, with the exact likelihood of the parameters that it began from.
Once such a round gains little, exact passes finish the fit.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..._arrays import records
from ..._arrays.place import Array, cast, namespace, to_numpy, widened
from ..._core.block import NO_CANDIDATE, Block
from ..._core.forms import DENSE
from ..._core.parameters import Parameters
from ..._engines.base import Top
from ..._engines.selection import Choice
from ..._sources.array import ArraySource
from ..sample import weights_of
from .state import Run, State
from .step import Move, Step
from .stopping import Stop

# A row keeps those of its best components that have any say in it. The first few stay even if they
# are far behind, since they may catch up within a round.
_FEW_CANDIDATES, _MOST_CANDIDATES, _LEAST_SHARE, _FAR_BEHIND = 3, 16, 1e-4, 1e-30
_MOST_BYTES = 2**31  # in the table of candidates
_MOST_LOST = 0.01  # of a row's responsibility, on average, outside its candidates
_LEAST_SAVING = 2.0  # an exact pass over a sparse one, in work
_LEAST_WORK = 2**27  # multiply-adds in an exact pass; under this, Python's share rules
_PROBED_ROWS = 1000
_FEWEST_PASSES, _MOST_PASSES = 6, 30  # in a round; between them, as many as cost two exact ones
_STALE = 0.15  # of a round's mean gain for its work: under this, fresh candidates gain more
_EXACT_PASSES, _SHORTEST_RUN = 2, 6  # the fewest passes at the end, and in a run that has rounds
# Multiply-adds that a pair costs beside its own: in an exact pass, and in a sparse one, where each
# column must be fetched too.
_PAIR, _SPARSE_PAIR, _FETCH = 30, 600, 16


class Sparse:
    def __init__(self, advance: Callable[..., Run], stop: Stop, max_passes: int) -> None:
        self._advance, self._stop, self._max_passes = advance, stop, max_passes
        self._next_probe = 0.0
        self._before: Parameters | None = None  # where the last round began

    @staticmethod
    def is_possible(step: Step, parameters: Parameters) -> bool:
        data, rule, (batch, n_components, _) = step.data, step.rule, parameters.means.shape
        if not (batch == 1 and isinstance(data.engine, Choice)) or rule.prior or rule.hard:
            return False
        if not isinstance(data.source, ArraySource) or data.source.layout.labelled:
            return False
        n_rows = data.source.whole.n_rows
        if n_rows * n_components * _work(parameters)[0] < _LEAST_WORK:
            return False
        fits = 4 * _MOST_CANDIDATES * n_rows <= _MOST_BYTES and data.engine.name != "portable"
        request = replace(rule.request(), sparse=True)
        worthwhile = _saving(parameters, _FEW_CANDIDATES) >= _LEAST_SAVING
        return fits and worthwhile and data.engine.supports(step.components(parameters)[0], request)

    def moves(self, step: Step, state: State) -> list[Move]:
        """The next round, or none if exact passes serve better now."""
        if self._before is None and not self._pays(step, state):
            return []
        start, before, nobody = state.parameters, self._before, np.zeros_like(state.restarted)
        candidates, objective = _candidates(step, start, _whole(step))
        self._before, last = None, state.objective
        if before is not None and not objective[0] >= last[0]:  # what was left out mattered
            return [Move(before, last, nobody[:, 0], nobody, leapt=True)]
        source = step.data.source.holding(_whole(step).replace(candidates=candidates))  # type: ignore[attr-defined]
        saving = _saving(start, _mean_count(candidates))
        passes = int(np.clip(2 * saving, _FEWEST_PASSES, _MOST_PASSES)) // 3 * 3
        sparse = Step(replace(step.data, source=source, sparse=True), step.rule)

        def stop(trace: np.ndarray) -> np.ndarray:
            """A pass that costs less is worth making for a smaller gain."""
            return self._stop(saving * trace) | _is_stale(trace, saving)

        run = self._advance(State(Run.begin(start)), sparse, stop, passes, True)
        if run.failed[0]:
            return []
        # It is over when a fresh choice of candidates leaves too little to gain for the work.
        cost = 1 + run.passes[0] / saving
        settled = run.passes[0] <= _FEWEST_PASSES + 2 and self._stop(saving * run.trace)[0]
        settled |= self._stop(run.trace[:, [1, run.passes[0]]] / cost)[0]
        if not settled and state.count + 1 + _EXACT_PASSES < self._max_passes:
            self._before = start
        return [Move(run.parameters, objective, run.failed, run.restarted, leapt=True)]

    def _pays(self, step: Step, state: State) -> bool:
        """Judged on a few rows, at ever longer intervals, and never again after a round."""
        if state.count < self._next_probe or state.count + _SHORTEST_RUN > self._max_passes:
            return False
        self._next_probe = 2 * state.count + 1
        whole = _whole(step)
        some = np.random.default_rng(0).integers(whole.n_rows, size=_PROBED_ROWS)
        probed = step.data.source.layout.moved(whole.map(lambda f: records.pick(f, some, axis=1)))
        top, weights = _scorer(step, state.parameters)(probed), to_numpy(weights_of(probed))
        left_out = np.nan_to_num(1 - to_numpy(top.responsibilities).sum(axis=-1))
        saving = _saving(state.parameters, _mean_count(_kept(top)))
        if (weights * left_out).sum() > _MOST_LOST * weights.sum() or saving < _LEAST_SAVING:
            return False
        self._next_probe = np.inf
        return True


def _is_stale(trace: np.ndarray, saving: float) -> np.ndarray:
    """Whether the last cycle of a round gained far less than the round, with its exact scoring."""
    passes = trace.shape[1] - 1
    if passes < _FEWEST_PASSES:
        return np.zeros(len(trace), bool)
    mean_gain = (trace[:, -1] - trace[:, 1]) / (passes + saving)
    return (trace[:, -1] - trace[:, -4]) / 3 < _STALE * mean_gain


def _whole(step: Step) -> Block:
    assert isinstance(step.data.source, ArraySource)
    return step.data.source.whole


def _scorer(step: Step, parameters: Parameters) -> Callable[[Block], Top]:
    """It gives log-densities that lack the components' level."""
    reader = step.data.reader(step.components(parameters)[0], step.rule.request())
    count = min(_MOST_CANDIDATES, max(parameters.means.shape[1] // 4, _FEW_CANDIDATES))
    return lambda block: reader.score(block, count)


def _candidates(step: Step, parameters: Parameters, whole: Block) -> tuple[Array, np.ndarray]:
    """Each row's candidates (1, N, C), and the exact mean log-likelihood (1,)."""
    score, parts, total = _scorer(step, parameters), [], 0.0
    for block in step.data.source.layout.blocks(whole):
        xp, top, weights = namespace(block.rows), score(block), weights_of(block)
        total += xp.sum(xp.where(weights > 0, weights * widened(top.log_density), 0.0))
        parts.append(_kept(top))
    level = to_numpy(step.components(parameters)[1])
    return records.concatenate(parts, axis=1), float(total) / step.data.weight + level


def _kept(top: Top) -> Array:
    xp, shares = namespace(top.indices), top.responsibilities
    first = xp.arange(shares.shape[-1], device=shares.device) < _FEW_CANDIDATES
    kept = (first & (shares > _FAR_BEHIND)) | (shares > _LEAST_SHARE) | ~(shares[..., :1] > 0)
    return cast(xp.where(kept, top.indices, NO_CANDIDATE), "int32")


def _mean_count(candidates: Array) -> float:
    return int(namespace(candidates).count_nonzero(candidates >= 0)) / candidates.shape[1]


def _work(parameters: Parameters) -> tuple[float, float]:
    """Multiply-adds for a pair of a row and a component, in an exact pass and in a sparse one."""
    d = parameters.means.shape[-1]
    # An exact pass already leaves out the dense moments of pairs without a share.
    exact, sparse = (d * (d + 3) / 2, d * (d + 3)) if parameters.form is DENSE else (4 * d, 0)
    return exact + _PAIR, sparse + _SPARSE_PAIR + _FETCH * d


def _saving(parameters: Parameters, n_candidates: float) -> float:
    exact, sparse = _work(parameters)
    return parameters.means.shape[1] * exact / (n_candidates * sparse)
