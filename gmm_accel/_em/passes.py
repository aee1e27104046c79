"""A source, checked and joined to the engine that reads it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from .._arrays.linalg import positive
from .._arrays.place import Array, Place, namespace, to_numpy, widened
from .._data.sources import Source
from .._data.summary import DataSummary
from .._engines.selection import Choice
from .._model.block import Block
from .._model.components import Components, Pass, Wanted
from .._model.forms import DENSE, DIAGONAL
from .._model.observations import EXACT, Observation
from .._model.observations.censored import Censored, with_missing
from .._model.observations.missing import Missing
from .._model.observations.noisy import Noisy
from .._model.statistics import Estimates, Request, Statistics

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

    def accumulate_squared(self, unit: float, block: Block) -> Statistics:
        """Statistics with the squares of the weights, after those are divided by `unit`."""
        if block.weights is not None:
            block = block.replace(weights=widened(block.weights) * (widened(block.weights) / unit))
        return self.accumulate(unit, block)

    def accumulate(self, unit: float, block: Block) -> Statistics:
        """Statistics with the weights divided by `unit`."""
        place = Place.of(block.rows)
        if block.n_rows == 0:  # an empty shard must return zero statistics for the sum
            row = block.replace(weights=block.rows[..., 0])
            block = row.map(lambda field: place.put(np.zeros((1, 1, *field.shape[2:])), place.wide))
        elif unit != 1:
            ones = np.ones(block.rows.shape[:2]) if block.weights is None else block.weights
            block = block.replace(weights=widened(place.put(ones)) / unit)
        return self._prepared.accumulate(block)


@dataclass(frozen=True)
class Uneven:
    """Unequal sampling weights, under which a component's weight does not give its sample size.

    It may have one heavy row or many light ones. So its size is Kish's, of its own rows:
    (Σ w r)² / Σ w² r, where r is its responsibility.
    """

    heaviest: float  # the largest share of a data set's weight that one row has
    # A bootstrap multiplies each weight by a random number. This is those numbers' mean square.
    inflation: float = 1.0


@dataclass(frozen=True)
class Data:
    source: Source
    engine: Choice
    weight: np.ndarray  # (G,) total weight of each data set
    observation: Observation = EXACT
    unit: float = 1.0  # weights are divided by this, to keep their products within the float range
    sparse: bool = False  # whether the blocks hold candidates
    sampled_rows: float = math.inf  # of a sample, which stands for more rows than it has
    uneven: Uneven | None = None
    on_pass: Callable[[], None] | None = None  # for a progress bar, where no loop shows the passes

    @staticmethod
    def of(source: Source, summary: DataSummary, engine: Choice) -> "Data":
        unit = float(np.max(summary.weight / summary.positive))
        usual = 1 / _USUAL_WEIGHT < unit < _USUAL_WEIGHT
        observation = observation_of(source, summary.has_missing)
        data = Data(source, engine, summary.weight, observation, 1.0 if usual else unit)
        if summary.weighting != "sampling" or np.allclose(summary.size, summary.positive):
            return data
        return replace(data, uneven=Uneven(float(np.max(summary.heaviest / summary.weight))))

    def select(self, members: np.ndarray) -> "Data":
        """The data for these members. Member b reads data set b mod G."""
        sets = members % len(self.weight)
        if len(self.weight) == 1 or np.array_equal(sets, np.arange(len(self.weight))):
            return self
        return replace(self, source=self.source.select(sets), weight=self.weight[sets])

    def reader(self, components: Components, request: Request) -> Reader:
        request = replace(request, sparse=True) if self.sparse else request
        return Reader(self.engine, components, request, self.source.layout.place, self.observation)

    def statistics(self, components: Components, request: Request) -> Statistics:
        """One pass. The sums are in units of `unit`."""
        # Each block needs the marginals of its own patterns of missing values.
        has_patterns = isinstance(self.observation, Missing) and components.form is DENSE
        source = self.source.in_large_blocks() if has_patterns else self.source
        total = source.total(partial(self.reader(components, request).accumulate, self.unit))
        if self.on_pass:
            self.on_pass()
        return total

    def estimates(self, components: Components, request: Request) -> tuple[Estimates, Array]:
        """One pass: the estimates, and the total log-likelihood in units of `unit`."""
        total = self.statistics(components, request)
        around = components.means if request.centres is None else request.centres
        return total.estimates(around), total.log_likelihood

    def may_have_under(self, n_rows: int, weights: Array) -> bool:
        """Whether uneven weights may leave a component a sample size under `n_rows`.

        `weights` (B, K) are the mixing weights. The bound needs no pass over the rows.
        """
        return bool(self.uneven and not to_numpy(weights).min() >= n_rows * self.uneven.heaviest)

    def sizes(self, components: Components, request: Request, estimates: Estimates) -> Array:
        """Each component's effective sample size (B, K), divided by its mixing weight."""
        assert self.uneven
        reader = self.reader(components, replace(request, means_only=True))
        squares = self.source.total(partial(reader.accumulate_squared, self.unit)).row_counts
        ones = namespace(squares).ones_like(squares[:, 0])
        total = 1 / self.mean(ones)[:, None]
        return self.uneven.inflation * total * estimates.counts(total) / positive(squares)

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
