"""Everything that a fit works on: the checked data, a sample of it, and the floor."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._arrays.backends import total_memory
from .._arrays.place import HOST, Place, namespace, widened
from .._arrays.random import RandomState, generator
from .._core.covariance import CovarianceType
from .._core.forms import DENSE
from .._core.statistics import Block
from .._engines.base import Engine
from .._engines.blas import serial_blas
from .._engines.marginal import Marginalising
from .._engines.selection import choose_engine
from .._sources.array import ArraySource
from .._sources.base import Source, Target
from .._sources.census import take_census
from .._sources.drawing import draw
from .data import Data
from .floor import Floor, absolute_floor

# Up to this many numbers in a covariance update, launching kernels costs more than doing it.
_SMALL_UPDATE = 2**13
# A sample has this many rows for each parameter of a column, within these bounds on its size.
_ROWS_PER_PARAMETER, _FEWEST_ROWS, _MOST_ELEMENTS = 40, 10_000, 2**20


@dataclass
class Problem:
    source: Source
    kind: CovarianceType
    n_components: int
    random_state: RandomState = None
    engine: str = "auto"
    n_jobs: int | None = None
    marginalize: bool = False
    n_starts: int = 1  # how many may share a pass, which only guides the choice of engine

    def __post_init__(self) -> None:
        self._check_memory()
        self.source = self.source.settled()
        self.census = take_census(self.source, fitting=True, allow_nan=self.marginalize)
        self.n_sets = len(self.census.positive)
        self.data = Data.of(self.source, self.census, self._marginalised(self._engine(self.source)))

    @property
    def matrix_size(self) -> int:
        """Numbers in the second moments of one member."""
        return self.n_components * self.source.layout.n_features**self.kind.form.axes

    @cached_property
    def home(self) -> Place:
        """Where the parameters live, in float64, and the M step runs."""
        place = self.source.layout.place
        large = self.kind.form is DENSE and self.n_sets * self.matrix_size > _SMALL_UPDATE
        stays = not place.is_cpu and (large or not place.is_gpu)
        return place if stays and place.wide == "float64" and not self.source.remote else HOST

    @cached_property
    def rng(self) -> np.random.Generator:
        rng = generator(self.random_state)
        return np.random.default_rng(self.source.agree(rng.integers(2**63)))

    @cached_property
    def sample(self) -> Block:
        layout, k = self.source.layout, self.n_components
        wanted = _ROWS_PER_PARAMETER * k * self.kind.fewest_rows(layout.n_features)
        most = _MOST_ELEMENTS * (16 if layout.place.is_gpu else 1) // layout.n_features
        n_rows = max(min(max(wanted, _FEWEST_ROWS), most), 16 * k, 1000)
        return draw(self.source, self.census, n_rows, self.rng)

    @cached_property
    def filled_sample(self) -> Block:
        """The sample with each column's mean in its gaps."""
        rows, weights = self.sample
        if not self.marginalize:
            return self.sample
        xp, gaps = namespace(rows), namespace(rows).isnan(rows)
        highest = xp.max(xp.where(gaps, -math.inf, rows), axis=1, keepdims=True)
        highest = xp.where(xp.isinf(highest), 0.0, highest)  # from here, constants stay exact
        sums = xp.sum(widened(xp.where(gaps, 0.0, rows - highest)), axis=1, keepdims=True)
        counts = xp.sum(widened(~gaps), axis=1, keepdims=True)
        means = highest + xp.astype(sums / xp.where(counts > 0, counts, 1.0), rows.dtype)
        return Block(xp.where(gaps, means, rows), weights)

    @property
    def is_subsampled(self) -> bool:
        return self.sample.rows.shape[1] < self.census.positive.max()

    def sample_data(self, *, filled: bool) -> Data:
        rows, weights = self.filled_sample if filled else self.sample
        source = ArraySource(rows, weights, Target())
        total = np.full(self.n_sets, float(rows.shape[1]))
        if weights is not None:
            total = HOST.put(namespace(rows).sum(widened(weights), axis=1))
        engine = self._engine(source)
        return Data(source, engine if filled else self._marginalised(engine), total, 1.0)

    @cached_property
    def floor(self) -> Floor:
        dtype = self.source.layout.dtype
        absolute = absolute_floor(self.filled_sample.rows, dtype)
        return Floor.of(self.home.put(absolute), dtype, self.kind)

    def solving(self) -> AbstractContextManager[None]:
        """The context to iterate in. Where the engine has threads of its own, BLAS gets none."""
        threaded = self.data.engine.name == "numba" or self.source.layout.place == HOST
        return serial_blas() if threaded else nullcontext()

    def _engine(self, source: Source) -> Engine:
        layout, members = source.layout, self.n_sets * self.n_starts
        size = self.census.n_rows * layout.n_features * self.n_components * members
        return choose_engine(self.engine, layout.place, size, source.n_jobs or self.n_jobs)

    def _marginalised(self, engine: Engine) -> Engine:
        return Marginalising(engine) if self.marginalize else engine

    def _check_memory(self) -> None:
        needed = 6 * 8 * self.matrix_size  # an update holds about six such arrays in float64
        if needed > 2**30 and needed > (total := total_memory(self.source.layout.place)):
            raise MemoryError(
                f"{self.n_components} {self.kind.name!r} components of "
                f"{self.source.layout.n_features} columns need about {needed / 2**30:,.0f} GiB of "
                f"memory, and there are {total / 2**30:,.0f}. Use covariance_type='diag', "
                "or fewer components or columns."
            )
