"""Three passes on a device with no wait between them, and one look at their news afterwards.

What a step would decide on the host is decided beforehand, from the passes so far. If the news
says that a pass needed more, it and those after it are dropped, and the careful step takes over.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._arrays import records
from ..._arrays.backends import quick_dtype
from ..._arrays.place import Array, Place, namespace, to_numpy
from ..._arrays.records import Record
from ..._core.parameters import Parameters
from ..._core.products import has_products, precision_for, reach
from ..._core.statistics import Precision
from ..._engines.selection import Choice
from ..._sources.array import ArraySource
from .acceleration import extrapolate
from .graphs import Replay
from .state import State
from .step import Move, Step

_PASSES = 3  # one cycle of SQUAREM
_MOST_NUMBERS = 2**21  # a larger model keeps the card busy anyway, and its iterates take memory
_FINER: dict[Precision | None, int] = {None: 0, "float32": 0, "float64": 1, "centred": 2}


@dataclass(frozen=True)
class Tactics:
    accelerate: bool
    precision: Precision | None
    lifting: bool  # apply the floor in every M step


class Cycle(Record):
    iterates: tuple[Parameters, ...]
    news: Array  # (passes, 4, B): as `Step.news`, then how far the means reach
    reach: Array  # (B,): SQUAREM's


def cycle(step: Step, tactics: Tactics, parameters: Parameters, limit: Array) -> Cycle:
    """The passes themselves. They read no value on the host."""
    xp, path = namespace(limit), [parameters]
    news: list[Array] = []

    def attempt(start: Parameters) -> tuple[Parameters, Array]:
        seen = step.e_step(start, tactics.precision)
        updated, troubled = step.rule.m_step(seen.estimates, start, lifting=tactics.lifting)
        far = xp.zeros_like(limit) + (reach(seen.components) if tactics.precision else 0.0)
        return updated, xp.concat([step.news(seen, updated, troubled), far[None, :]])

    for _ in range(_PASSES - tactics.accelerate):
        updated, told = attempt(path[-1])
        path, news = [*path, updated], [*news, told]
    if tactics.accelerate:
        leap = extrapolate(step.rule, path, limit)
        updated, told = attempt(leap.parameters)
        worse = ~(told[0, :] >= news[-1][0, :])
        path.append(records.choose(worse, path[-1], updated))
        quiet = xp.concat([news[-1][:1, :], xp.zeros_like(told[1:3, :]), told[3:, :]])
        news.append(xp.where(worse, quiet, told))
        limit = leap.reach(worse)
    return Cycle(iterates=tuple(path[1:]), news=xp.stack(news), reach=limit)


class Ahead:
    def __init__(self, step: Step, parameters: Parameters, accelerate: bool) -> None:
        self._components, _ = step.components(parameters)
        precision = None
        if has_products(self._components, step.rule.request()):
            precision = self._precision(step, float(reach(self._components)))
        self._tactics = Tactics(accelerate, precision, lifting=False)
        self._step = step
        self._replays: dict[Tactics, Replay] = {}  # only the last, since a graph holds memory
        self._careful = 0  # passes that the careful step must take before the next cycle
        self._misses = 0

    @staticmethod
    def where_it_pays(step: Step, parameters: Parameters, accelerate: bool) -> "Ahead | None":
        home, source = Place.of(parameters.means), step.data.source
        if not runs_ahead(home) or step.rule.waits:
            return None
        if sum(math.prod(part.shape) for part in records.arrays(parameters)) > _MOST_NUMBERS:
            return None
        # Gaps and errors need the host, and so do rows that are not all on the device.
        plain = isinstance(step.data.engine, Choice)
        if not (plain and isinstance(source, ArraySource) and Place.of(source.whole.rows) == home):
            return None
        return Ahead(step, parameters, accelerate)

    def moves(self, step: Step, state: State, max_passes: int) -> list[Move]:
        """The moves of the next cycle that hold, which may be none."""
        if self._careful or len(state.path) > 1 or state.count + _PASSES > max_passes:
            self._careful = max(self._careful - 1, 0)
            return []
        used = self._tactics
        if step is not self._step:
            self._step, self._replays = step, {}
        if used not in self._replays:
            self._replays = {used: Replay(partial(cycle, step, used))}
        done = self._replays[used](state.parameters, state.reach)
        moves: list[Move] = []
        nobody = np.zeros(state.parameters.weights.shape, bool)
        for parameters, news in zip(done.iterates, to_numpy(done.news), strict=True):
            if not self._holds(step, used, *news[1:, state.live]):
                self._careful, self._misses = 2**self._misses, self._misses + 1
                return moves
            leapt = used.accelerate and len(moves) == _PASSES - 1
            moves.append(Move(parameters, news[0], nobody[:, 0], nobody, leapt))
        state.reach, self._misses = done.reach, 0
        return moves

    def _holds(self, step: Step, used: Tactics, troubled: Array, jumped: Array, far: Array) -> bool:
        """Whether a pass was as good as a careful one. The next cycle learns either way."""
        precision = used.precision and self._precision(step, float(far[0]))
        lifting = used.lifting or bool(troubled.any() and step.rule.floor)
        self._tactics = Tactics(used.accelerate, precision, lifting)
        return _FINER[precision] <= _FINER[used.precision] and not (troubled.any() or jumped.any())

    def _precision(self, step: Step, farthest: float) -> Precision:
        place, low_rank = step.data.source.layout.place, self._components.projections is not None
        widest = place.wide if low_rank else quick_dtype(place)
        return precision_for(farthest, self._components, step.rule.request(), widest)


def runs_ahead(home: Place) -> bool:
    """Whether parameters live where reading a value means a wait."""
    return home.is_gpu
