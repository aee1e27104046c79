"""A source, checked and joined to the engine that reads it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from .._arrays.place import Array, Place, widened
from .._core.block import Block
from .._core.components import Components
from .._core.engine import Pass, Wanted
from .._core.forms import DENSE, DIAGONAL
from .._core.observations.censored import Censored, with_missing
from .._core.observations.exact import EXACT, Observation
from .._core.observations.missing import Missing
from .._core.observations.noisy import Noisy
from .._core.statistics import Estimates, Request, Statistics
from .._engines.selection import Choice
from .._sources.base import Source
from .._sources.data_summary import DataSummary

_USUAL_WEIGHT = 1e3  # weights within this factor of one are used as they are


def observation_of(source: Source, has_missing: bool) -> Observation:
    """How the source's rows were seen."""
    common, form = source.common_error, source.layout.error_form
    if common is not None:
        form = DENSE if common.ndim == 4 else DIAGONAL
    present = Noisy(form, common) if form else EXACT
    present = Censored(present) if source.layout.censored else present
    return with_missing(present) if has_missing else present


@dataclass(frozen=True)
class Reader:
    """A pass that is prepared on first use, so that it can travel to where the blocks are."""

    engine: Choice
    components: Components
    request: Request
    place: Place
    observation: Observation = EXACT

    @cached_property
    def _prepared(self) -> Pass:
        return self.observation.prepare(self.engine, self.components, self.request, self.place)

    def score(self, block: Block, wanted: Wanted) -> Array:
        return self._prepared.score(block, wanted)

    def accumulate(self, unit: float, block: Block) -> Statistics:
        """Statistics with the weights divided by `unit`."""
        place = Place.of(block.rows)
        if block.n_rows == 0:  # an empty shard still owes its zeros
            row = block.replace(weights=block.rows[..., 0])
            block = row.map(lambda field: place.put(np.zeros((1, 1, *field.shape[2:])), place.wide))
        elif unit != 1:
            ones = np.ones(block.rows.shape[:2]) if block.weights is None else block.weights
            block = block.replace(weights=widened(place.put(ones)) / unit)
        return self._prepared.accumulate(block)


@dataclass(frozen=True)
class Data:
    source: Source
    engine: Choice
    weight: np.ndarray  # (G,) total weight of each data set
    observation: Observation = EXACT
    unit: float = 1.0  # weights are divided by this, to keep their products within the float range
    sparse: bool = False  # whether the blocks hold candidates
    most_rows: float = math.inf  # a sample stands for more rows than it has

    @staticmethod
    def of(source: Source, summary: DataSummary, engine: Choice) -> "Data":
        unit = float(np.max(summary.weight / summary.positive))
        usual = 1 / _USUAL_WEIGHT < unit < _USUAL_WEIGHT
        observation = observation_of(source, summary.has_missing)
        return Data(source, engine, summary.weight, observation, 1.0 if usual else unit)

    def select(self, members: np.ndarray) -> "Data":
        """The data for these members. Member b reads data set b mod G."""
        sets = members % len(self.weight)
        if len(self.weight) == 1 or np.array_equal(sets, np.arange(len(self.weight))):
            return self
        return replace(self, source=self.source.select(sets), weight=self.weight[sets])

    def reader(self, components: Components, request: Request) -> Reader:
        request = replace(request, sparse=True) if self.sparse else request
        return Reader(self.engine, components, request, self.source.layout.place, self.observation)

    def estimates(self, components: Components, request: Request) -> tuple[Estimates, Array]:
        """One pass: the estimates, and the total log-likelihood in units of `unit`."""
        # Each block needs the marginals of its own patterns of missing values.
        has_patterns = isinstance(self.observation, Missing) and components.form is DENSE
        source = self.source.in_large_blocks() if has_patterns else self.source
        total = source.total(partial(self.reader(components, request).accumulate, self.unit))
        around = components.means if request.centres is None else request.centres
        return total.estimates(around), total.log_likelihood

    def mean(self, totals: Array) -> Array:
        """Totals from a pass, per unit of weight."""
        if len(self.weight) == 1:
            return totals * float(self.unit / self.weight[0])
        place = Place.of(totals)
        if (key := str(place)) not in self._scales:
            self._scales[key] = place.put(self.unit / self.weight)
        return totals * self._scales[key]

    @cached_property
    def _scales(self) -> dict[str, Array]:
        """By place, so that no step has to send them to a device again."""
        return {}
