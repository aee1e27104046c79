"""The distribution of the targets given the inputs, under a fitted mixture of regressions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._arrays import records
from .._arrays.linalg import log_softmax, log_sum_exp, transposed
from .._arrays.place import Array, Place, cast, dtype_of, namespace, widened
from .._data.sources import ArraySource, Source
from .._data.summary import summarise_data
from .._em.passes import Reader
from .._em.scoring import Scorer
from .._engines.threads import serial_blas
from .._model.block import Block, rows_at_once, spans
from .._model.covariance import covariance_type_named
from .._model.density import Density
from .._model.families.regressions import Lines
from .._model.forms import DENSE
from .._model.parameters import Parameters, log_weights


@dataclass
class Predictor:
    """It gives results for the rows of a source, which hold the inputs and then any targets."""

    source: Source
    lines: Lines  # where the work is done, in the widest dtype
    gate: Scorer | None  # of the inputs, if they decide the components' probabilities
    _reader: Reader | None = None

    def means(self) -> Array:
        """(N, T)"""
        return self._each_row(self._mean)

    def targets_and_means(self) -> tuple[Array, Array]:
        return self._each_row(lambda rows: (self._targets(rows), self._mean(rows)))

    def log_densities(self) -> Array:
        """(N,): of the targets, or without any, of the means."""
        return self._each_row(lambda rows: log_sum_exp(self._scores(rows)))

    def responsibilities(self) -> Array:
        """(N, K): given the inputs, and any targets."""
        if not self._has_targets:
            return self._each_row(self._weights)
        return self._each_row(lambda rows: namespace(rows).exp(log_softmax(self._scores(rows))))

    def distribution(self) -> Density:
        """A batch, with the targets' mixture for each row."""

        def of_rows(rows: Array) -> tuple[Array, Array]:
            means = namespace(rows).permute_dims(self.lines.means(self._inputs(rows)), (2, 0, 1))
            return self._log_weights(rows), means

        logs, means = self._each_row(of_rows)
        with (place := Place.of(means)).active():
            covariances = place.put(self.lines.covariances[None, ...], place.wide)
            shared = covariances, DENSE.factorise(covariances)[0]
            # They are rounded first, so that the members can share their memory.
            shared = records.repeated(
                records.transfer(shared, place, dtype_of(means)), logs.shape[0]
            )
            stored = Parameters(
                weights=place.xp.exp(logs), means=means, covariances=shared[0], factors=shared[1]
            )
        return Density(covariance_type_named("full"), stored, tuple(means.shape[:1]), logs)

    def _each_row(self, function: Callable[[Array], Any]) -> Any:
        """Its results for all the rows, a few at a time, in their array type and dtype."""
        layout = self.source.layout
        per_row = max(layout.n_features, math.prod(self.lines.intercepts.shape))
        step = rows_at_once(layout.place, per_row, fewest=256)

        def of_block(_: int, block: Block) -> list[Any]:
            pieces = (block.rows[0, span, :] for span in spans(block.n_rows, step))
            return [
                records.transfer(function(rows), layout.origin, layout.dtype) for rows in pieces
            ]

        with layout.place.active(), serial_blas():  # its idle threads would slow the engine's
            summarise_data(self.source, fitting=False)  # it checks the values
            results = [part for parts in self.source.each(of_block) for part in parts]
        with layout.origin.active():
            return records.concatenate(results)

    # Each of these takes some rows (N, D) or (N, D + T).

    @property
    def _has_targets(self) -> bool:
        return self.source.layout.n_features > self.lines.slopes.shape[2]

    def _inputs(self, rows: Array) -> Array:
        return widened(rows[:, : self.lines.slopes.shape[2]])

    def _targets(self, rows: Array) -> Array:
        return widened(rows[:, self.lines.slopes.shape[2] :])

    def _mean(self, rows: Array) -> Array:
        weighted = (
            self.lines.means(self._inputs(rows)) * transposed(self._weights(rows))[:, None, :]
        )
        return transposed(namespace(rows).sum(weighted, axis=0))

    def _scores(self, rows: Array) -> Array:
        targets = self._targets(rows) if self._has_targets else self._mean(rows)
        return self._log_weights(rows) + self.lines.log_densities(self._inputs(rows), targets)

    def _weights(self, rows: Array) -> Array:
        """The components' probabilities (N, K) given the inputs."""
        if self.gate:
            return self._of_the_gate(rows, "responsibilities")
        return records.repeated(self.lines.weights[None, :], rows.shape[0])

    def _log_weights(self, rows: Array) -> Array:
        if self.gate:  # the logarithm of a responsibility could underflow
            return log_softmax(self._of_the_gate(rows, "scores"))
        return log_weights(self._weights(rows))

    def _of_the_gate(self, rows: Array, wanted: Any) -> Array:
        assert self.gate
        inputs = rows[None, :, : self.lines.slopes.shape[2]]
        block = Block(rows=cast(inputs, self.source.layout.dtype))
        self._reader = self._reader or self.gate.relative().reader(ArraySource(block))[1]
        return widened(self._reader.score(block, wanted)[0, ...])
