"""One pass over a block, a chunk at a time.

Each chunk is staged, scored by a method, and summarised: each row gets the normaliser that turns
its scores into responsibilities. Then the method sums the moments, or the results are copied out.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..._model.block import NO_CANDIDATE, Block, spans
from ..._model.components import FITTING_CUT, SCORING_CUT, Top, Wanted
from ..._model.families.student import StudentStatistics
from ..._model.statistics import Statistics
from . import common, tiles
from .chunk import Chunk, Pairs
from .device import Scratch, launch
from .method import Method
from .screen import SharedOrigin

_PROBED_ROWS = 512  # spread over the block, to decide whether to screen it
_TO_SORT = 8  # numbers that sorting holds for each candidate


class Sweep:
    def __init__(
        self, method: Method, block: Block, wanted: Wanted | None, margin: float | None,
        scratch: Scratch, fewest_chunks: int,
    ) -> None:  # fmt: skip
        """If `wanted` is None, the sweep is for statistics.

        Scores more than `margin` under a row's best may be rough. With None, all are exact.
        """
        self.method, self.block = method, block
        self.hard = method.request.hard if wanted is None else wanted == "labels"
        self.cut = (FITTING_CUT if wanted is None else SCORING_CUT)[method.dtype]
        lines, spare = method.n_components, 0 if margin is None else method.n_components
        if block.candidates is not None:  # the table has a line for each candidate
            lines, spare = block.candidates.shape[2], _TO_SORT * block.candidates.shape[2]
        form = replace(method.staging, spare=method.staging.spare + spare)
        depth = lines + (method.background is not None)
        self.chunk = chunk = Chunk(block, form, method.constants, depth, scratch, fewest_chunks)
        self.tile = tiles.for_summaries(method.staging.multiple)
        self.totals = chunk.zeros("totals", chunk.batch, chunk.pitch // self.tile.BLOCK_N, 2)
        if margin is not None:
            assert isinstance(method, SharedOrigin)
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
                self._by_component(common.student_weights, chunk.summary, tails, self.cut)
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
            if wanted == "labels":
                result[:, span] = self._summary(common.OWNER, span)
            elif wanted == "log_density":
                result[:, span] = self._summary(common.LOG_DENSITY, span)
            elif wanted == "scores":
                result[:, span] = scores.mT
            else:
                result[:, span] = self._responsibilities(scores, span).mT

    def rank(self, top: Top) -> None:
        """Write each row's best components."""
        chunk, n_best = self.chunk, top.indices.shape[2]
        lines = chunk.take("lines", chunk.batch, n_best, chunk.pitch, dtype=torch.int64)
        for span in self._chunks():
            launch(
                common.rank, chunk.n_tiles(self.tile), self.tile,
                chunk.table, lines, chunk.depth, n_best, chunk.length, chunk.pitch,
            )  # fmt: skip
            best = lines[..., : span.stop - span.start]
            if self.block.candidates is None:
                top.indices[:, span] = best.mT
            else:  # the table has a line for each candidate
                top.indices[:, span] = self._candidates(span)[None].gather(2, best.mT)
            scores = chunk.table.gather(1, best)
            top.responsibilities[:, span] = self._responsibilities(scores, span).mT
            top.log_density[:, span] = self._summary(common.LOG_DENSITY, span)

    def _chunks(self) -> Iterator[slice]:
        """Stage, score and summarise each chunk in turn, and yield its span of rows."""
        n_rows, method, chunk = self.block.n_rows, self.method, self.chunk
        for span in spans(n_rows, chunk.pitch):
            chunk.stage(self.block if n_rows <= chunk.pitch else self.block.span(span))
            if self.block.candidates is not None:
                chunk.admit_only(self._listed(span))
            method.score(chunk)
            if method.dof is not None:
                self._by_component(common.student_scores, FARTHEST=method.farthest)
            launch(
                common.summarise, chunk.n_tiles(self.tile), self.tile,
                chunk.table, chunk.weights, chunk.labels, method.background, chunk.summary,
                self.totals, *chunk.sizes, int(self.hard), self.cut, FARTHEST=method.farthest,
            )  # fmt: skip
            yield span

    def _listed(self, span: slice) -> Pairs:
        """The candidates of a span. They stay the same for several passes, and are sorted once."""
        n_components = self.method.n_components
        return self.block.remembered(
            ("pairs", span.start, self.chunk.pitch, n_components),
            lambda: self.chunk.by_component(self._candidates(span), n_components),
        )

    def _candidates(self, span: slice) -> Tensor:
        """A span's candidates (rows, C), with a gap in the place of each repeat."""
        ordered = self.block.candidates[0, span].sort(dim=1).values
        ordered[:, 1:].masked_fill_(ordered[:, 1:] == ordered[:, :-1], NO_CANDIDATE)
        return ordered

    def _by_component(self, kernel: Any, *arguments: Any, **constants: Any) -> None:
        """Launch a Student kernel, with a program for each tile of each component's scores."""
        method, chunk, tile = self.method, self.chunk, tiles.Tile(self.tile.BLOCK_N)
        launch(
            kernel, chunk.n_tiles(tile) * method.n_components, tile,
            chunk.table, method.constants, method.dof, method.n_components, method.n_features,
            *chunk.sizes[:3], *arguments, **constants,
        )  # fmt: skip

    def _summary(self, line: Any, span: slice) -> Tensor:
        return self.chunk.summary[:, line.value, : span.stop - span.start]

    def _responsibilities(self, scores: Tensor, span: slice) -> Tensor:
        """Overwrite scores (B, lines, rows) with their responsibilities."""
        top, scale = (self._summary(line, span)[:, None] for line in (common.TOP, common.SCALE))
        relative = scores.sub_(top)
        return relative.masked_fill_(relative < self.cut, -math.inf).exp_().mul_(scale)
