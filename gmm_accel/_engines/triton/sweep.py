"""One pass over a block, a chunk at a time: stage, score, summarise, and then use the scores."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..._model.block import Block
from ..._model.families.student import StudentStatistics
from ..._model.statistics import Statistics
from . import tiles
from .chunk import Chunk, Pairs
from .device import Scratch, launch
from .kernels import normalising, student
from .methods.base import Method
from .methods.dense import Dense

_PROBED_ROWS = 512  # spread over the block, to tell whether few of its pairs count
_TO_SORT = 8  # numbers that sorting holds for each candidate


class Sweep:
    def __init__(
        self, method: Method, block: Block, scratch: Scratch, hard: bool, cut: float,
        margin: float | None, fewest_chunks: int,
    ) -> None:  # fmt: skip
        """Scores further than `margin` under a row's best may be rough. With None, none is."""
        self.method, self.block, self.hard, self.cut = method, block, hard, cut
        lines, spare = method.n_components, 0 if margin is None else method.n_components
        if block.candidates is not None:  # the table has a line for each place among them
            lines, spare = block.candidates.shape[2], _TO_SORT * block.candidates.shape[2]
        form = replace(method.staging, spare=method.staging.spare + spare)
        depth = lines + (method.background is not None)
        self.chunk = chunk = Chunk(block, form, method.constants, depth, scratch, fewest_chunks)
        self.tile = tiles.for_summaries(method.staging.multiple)
        self.totals = chunk.zeros("totals", chunk.batch, chunk.pitch // self.tile.BLOCK_N, 2)
        if margin is not None:
            assert isinstance(method, Dense)
            step = tiles.cdiv(block.n_rows, min(_PROBED_ROWS, chunk.pitch))
            chunk.stage(block.span(slice(None, None, step)))
            chunk.screening = method.probe(chunk, margin)

    def accumulate(self) -> Statistics:
        method, chunk, tails = self.method, self.chunk, None
        sums = method.no_sums(chunk)
        if method.dof is not None:
            n_tiles = chunk.pitch // self.tile.BLOCK_N
            tails = chunk.zeros("tails", *method.dof.shape, n_tiles, 2)
        for _ in self._chunks():
            if tails is not None:
                self._weigh(tails)
            method.accumulate(chunk, sums, self.cut if tails is None else -math.inf)
        log_likelihood, background = self.totals.sum(1).unbind(1)
        total = method.statistics(sums.sum(0), log_likelihood)
        if tails is not None:
            counts, logs = tails.sum(2).unbind(2)
            total = StudentStatistics.extending(total, plain_counts=counts, logs=logs)
        return total if method.background is None else total.replace(background=background)

    def score(self, wanted: str, result: Tensor) -> None:
        """Write (B, N) or (B, N, K) results."""
        for span in self._chunks():
            scores = self.chunk.table[..., : span.stop - span.start]
            if wanted in ("labels", "log_density"):
                line = normalising.OWNER if wanted == "labels" else normalising.LOG_DENSITY
                result[:, span] = self._summary(line.value, span)
            else:
                result[:, span] = (
                    scores if wanted == "scores" else self._responsibilities(scores, span)
                ).mT

    def rank(self, indices: Tensor, responsibilities: Tensor, log_density: Tensor) -> None:
        """Write the fields of a `Top`."""
        chunk, n_best = self.chunk, indices.shape[2]
        lines = chunk.take("lines", chunk.batch, n_best, chunk.pitch, dtype=torch.int64)
        for span in self._chunks():
            launch(
                normalising.rank, chunk.n_tiles(self.tile), self.tile,
                chunk.table, lines, chunk.depth, n_best, chunk.length, chunk.pitch,
            )  # fmt: skip
            best = lines[..., : span.stop - span.start]
            indices[:, span] = best.mT
            responsibilities[:, span] = self._responsibilities(chunk.table.gather(1, best), span).mT
            log_density[:, span] = self._summary(normalising.LOG_DENSITY.value, span)

    def _chunks(self) -> Iterator[slice]:
        """Stage, score and summarise each chunk in turn, and yield its span of rows."""
        n_rows, chunk = self.block.n_rows, self.chunk
        for start in range(0, n_rows, chunk.pitch):
            span = slice(start, min(start + chunk.pitch, n_rows))
            chunk.stage(self.block if n_rows <= chunk.pitch else self.block.span(span))
            if self.block.candidates is not None:
                chunk.admit_only(self._listed(span))
            self.method.score(chunk)
            if self.method.dof is not None:
                self._student_distances()
            self._summarise()
            yield span

    def _listed(self, span: slice) -> Pairs:
        """The candidates of a span. They stay the same for a round, and so are sorted once."""
        candidates, n_components = self.block.candidates[0, span], self.method.n_components
        listing = partial(self.chunk.by_component, candidates, n_components)
        return self.block.remembered(("pairs", span.start, self.chunk.pitch, n_components), listing)

    def _summarise(self) -> None:
        chunk = self.chunk
        launch(
            normalising.summarise, chunk.n_tiles(self.tile), self.tile,
            chunk.table, chunk.weights, chunk.labels, self.method.background, chunk.summary,
            self.totals, *chunk.sizes, int(self.hard), self.cut, FARTHEST=self.method.farthest,
        )  # fmt: skip

    def _student_distances(self) -> None:
        method, chunk, tile = self.method, self.chunk, self.tile._replace(BLOCK_K=0)
        launch(
            student.student_distances, chunk.n_tiles(tile) * method.n_components, tile,
            chunk.table, method.constants, method.dof, method.n_components, method.n_features,
            *chunk.sizes[:3], FARTHEST=method.farthest,
        )  # fmt: skip

    def _weigh(self, tails: Tensor) -> None:
        method, chunk, tile = self.method, self.chunk, self.tile._replace(BLOCK_K=0)
        launch(
            student.weigh, chunk.n_tiles(tile) * method.n_components, tile,
            chunk.table, chunk.summary, method.constants, method.dof, tails,
            method.n_components, method.n_features, *chunk.sizes[:3], self.cut,
        )  # fmt: skip

    def _summary(self, line: int, span: slice) -> Tensor:
        return self.chunk.summary[:, line, : span.stop - span.start]

    def _responsibilities(self, scores: Tensor, span: slice) -> Tensor:
        """Overwrite scores (B, lines, rows) with their responsibilities."""
        top, scale = (
            self._summary(line.value, span)[:, None]
            for line in (normalising.TOP, normalising.SCALE)
        )
        relative = scores.sub_(top)
        return relative.masked_fill_(relative < self.cut, -math.inf).exp_().mul_(scale)
