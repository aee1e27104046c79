"""A source, checked and joined to the engine that reads it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._arrays.place import Array, Place, widened
from .._core.parameters import Components
from .._core.statistics import Block, Estimates, Statistics, estimate
from .._engines.base import Engine
from .._sources.base import Source
from .._sources.census import Census


@dataclass(frozen=True)
class Data:
    source: Source
    engine: Engine
    weight: np.ndarray  # (G,) total weight of each data set
    unit: float  # weights are divided by this, to keep their products within the float range

    @staticmethod
    def of(source: Source, census: Census, engine: Engine) -> "Data":
        unit = float(np.max(census.weight / census.positive))
        return Data(source, engine, census.weight, 1.0 if 1e-3 < unit < 1e3 else unit)

    def select(self, members: np.ndarray) -> "Data":
        """The data for these members. Member b reads data set b mod G."""
        sets = members % len(self.weight)
        if len(self.weight) == 1 or np.array_equal(sets, np.arange(len(self.weight))):
            return self
        return replace(self, source=self.source.select(sets), weight=self.weight[sets])

    def estimates(
        self, components: Components, centres: Array = None, hard: bool = False
    ) -> tuple[Estimates, Array]:
        """One pass: the estimates, and the total log-likelihood in units of `unit`."""
        total = self.source.total(partial(_read, self.engine, self.unit, components, centres, hard))
        around = components.means if centres is None else centres
        return estimate(total, around), total.log_likelihood

    def mean(self, totals: np.ndarray) -> np.ndarray:
        """Host totals from a pass, per unit of weight."""
        return totals * (self.unit / self.weight)


def _read(
    engine: Engine, unit: float, components: Components, centres: Array, hard: bool, block: Block
) -> Statistics:
    if block.rows.shape[1] == 0:
        zeros = widened(0 * components.means)
        return Statistics(zeros[..., 0], zeros, components.form.outer(zeros, zeros), zeros[:, 0, 0])
    if unit != 1:
        ones = np.ones(block.rows.shape[:2]) if block.weights is None else block.weights
        scaled = widened(Place.of(block.rows).put(ones)) / unit
        block = Block(block.rows, scaled)
    return engine.accumulate(block, components, centres, hard)
