"""One scoring of all the rows, which gathers those that splits and births are judged on.

No fixed sample would do. It has too few rows of a small component to split it, and none at all of a
rare group.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._arrays import records
from ..._arrays.place import HOST, Array, Place, to_numpy
from ..._arrays.records import Record
from ..._core.block import Block
from ..._core.parameters import Parameters
from ..._sources.array import ArraySource
from ..data import Reader
from ..problem import Problem
from ..sample import weights_of
from ..unknown_values import without_vague_values

_MOST_WORST, _WORST_NUMBERS, _OWN_NUMBERS = 2**14, 2**20, 2**23
_FEWEST_ROWS = 64  # among the worst, and of each component


class Worst(Record):
    """The rows with the lowest density, on the host. Their weights are fractions of the total."""

    rows: np.ndarray  # (M, D)
    weights: np.ndarray  # (M,)
    log_density: np.ndarray  # (M,)

    def lowest(self, count: int) -> "Worst":
        return records.take(self, np.argsort(self.log_density, kind="stable")[:count])


@dataclass(frozen=True)
class Survey:
    worst: Worst
    own: Block  # about equally many rows of each component, with missing and vague values filled in
    components: np.ndarray  # (M,): the best one for each of those rows

    @staticmethod
    def of(problem: Problem, parameters: Parameters) -> "Survey":
        family, tuning = problem.family, problem.tuning
        # A small table is in memory as its own sample, and so is read alike from any source.
        data = problem.sample.data if problem.sample.fraction == 1 else problem.data
        width, n_rows, layout = problem.n_features, problem.summary.positive[0], data.source.layout
        n_worst = min(int(tuning.worst_fraction * n_rows), _MOST_WORST, _WORST_NUMBERS // width)
        n_own = min(
            max(tuning.split_rows, 2 * width), _OWN_NUMBERS // (problem.n_components * width)
        )
        n_worst, n_own = max(n_worst, _FEWEST_ROWS), max(n_own, _FEWEST_ROWS)
        chances = n_own / np.maximum(n_rows * to_numpy(parameters.weights)[0], 1)
        gatherer = _Gatherer(
            data.reader(family.components(parameters).rounded(layout.dtype), family.request()),
            n_worst=n_worst,
            chances=np.append(chances, 0),  # a score past the K is no component's
            total_weight=float(data.weight[0]),
            has_missing=problem.summary.has_missing,
            error_limits=problem.sample.error_limits,
            to=layout.place if isinstance(data.source, ArraySource) else HOST,
            dtype=layout.dtype,
        )
        worst: list[Worst] = []
        drawn = []
        for more, block, components in filter(None, data.source.each(gatherer)):
            worst = [records.concatenate([*worst, more]).lowest(n_worst)]
            drawn.append((block, components))
        own, components = records.concatenate(drawn, axis=1)
        return Survey(worst[0], records.transfer(own, layout.place), components[0])


@dataclass(frozen=True)
class _Gatherer:
    """It travels to where the blocks are."""

    reader: Reader
    n_worst: int
    chances: np.ndarray  # (K + 1,): that a row of each component is drawn
    total_weight: float
    has_missing: bool
    error_limits: Array  # above which values are vague, if any are
    to: Place  # where the drawn rows go
    dtype: str

    def __call__(self, position: int, block: Block) -> tuple[Worst, Block, np.ndarray] | None:
        if not block.n_rows:
            return None
        top, weights = self.reader.score(block, 1), HOST.put(weights_of(block), "float64")[0]
        components, weights = to_numpy(top.indices)[0, :, 0], weights / self.total_weight
        log_density = np.where(weights > 0, to_numpy(top.log_density)[0], np.inf)

        lowest = np.argpartition(log_density, min(self.n_worst, block.n_rows - 1))[: self.n_worst]
        lowest = lowest[weights[lowest] > 0]
        poor = block.map(partial(records.pick, indices=lowest, axis=1))
        worst = Worst(
            rows=HOST.put(without_vague_values(poor, self.error_limits).rows, "float64")[0],
            weights=weights[lowest],
            log_density=log_density[lowest].astype(float),
        )

        is_drawn = np.random.default_rng(position).random(block.n_rows) < self.chances[components]
        chosen = np.flatnonzero(is_drawn & (weights > 0))
        drawn = block.map(partial(records.pick, indices=chosen, axis=1))
        has_gaps = self.has_missing or self.error_limits is not None
        rows = self.reader.score(drawn, "expected") if has_gaps and chosen.size else drawn.rows
        own = Block(rows=rows, weights=weights[None, chosen])
        return (
            worst,
            own.map(lambda field: self.to.put(field, self.dtype)),
            components[None, chosen],
        )
