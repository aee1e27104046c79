"""What every method does, and what those share that centre the rows on each mean."""

from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor

from ...._arrays import records
from ...._arrays.place import Place, dtype_of
from ...._core.components import Components
from ...._core.expectation import FARTHEST
from ...._core.families.student import StudentComponents
from ...._core.forms import DENSE
from ...._core.statistics import Request, Statistics
from ..chunk import Chunk, Staging
from ..device import torch_place
from ..tiles import Tiles, n_stripes


class Method(ABC):
    """Components, arranged once as one family of kernels takes them."""

    tiles: Tiles
    staging: Staging
    # On the device, in the dtype to work in.
    constants: Tensor  # (B, K)
    background: Tensor | None  # (B,)
    dof: Tensor | None = None  # (B, K): then `score` leaves −δ/2 alone in the table

    def __init__(self, components: Components, request: Request, place: Place) -> None:
        self.components, self.request, self.place = components, request, torch_place(place)
        self.batch, self.n_components, self.n_features = components.means.shape

    @property
    def farthest(self) -> float:
        return FARTHEST[dtype_of(self.constants)]

    @abstractmethod
    def score(self, chunk: Chunk) -> None:
        """Fill the components' lines of the table."""

    @abstractmethod
    def no_sums(self, chunk: Chunk) -> Tensor:
        """Zeros, with a first axis of stripes of rows."""

    @abstractmethod
    def accumulate(self, chunk: Chunk, sums: Tensor, cut: float) -> None:
        """Add the moments of a chunk that has been scored and summarised."""

    @abstractmethod
    def statistics(self, sums: Tensor, log_likelihood: Tensor) -> Statistics:
        """The statistics on the device, from the sums over all stripes."""

    def finished(self, sums: Statistics) -> Statistics:
        """What was requested, from the statistics once they lie with the components."""
        return sums


class Centred(Method):
    """A component's sums are its second moment, then its first, then its count."""

    def __init__(self, components: Components, request: Request, place: Place) -> None:
        super().__init__(components, request, place)
        model, centres = records.transfer((components, request.centres), self.place)
        self.dense, self.tiles = components.form is DENSE, self.choose_tiles(dtype_of(model.means))
        self.staging, width = Staging(self.tiles.width), self.tiles.width
        self.means = padded(model.means, width)
        self.factors = padded(model.factors, *[width] * components.form.axes)
        self.centres = self.means if centres is None else padded(centres, width)
        self.constants = model.constants.contiguous()
        self.background = model.background.score.contiguous() if model.background else None
        self.dof = model.dof.contiguous() if isinstance(model, StudentComponents) else None

    @abstractmethod
    def choose_tiles(self, dtype: str) -> Tiles: ...

    @property
    def pieces(self) -> int:
        """Programs that share the moments of one component."""
        return 1

    @cached_property
    def addends(self) -> Tensor:
        """What the kernels add to −δ/2."""
        return self.constants if self.dof is None else torch.zeros_like(self.constants)

    def no_sums(self, chunk: Chunk) -> Tensor:
        width, programs = self.tiles.width, self.batch * self.n_components * self.pieces
        stripes, size = (
            n_stripes(programs, self.tiles.moments, chunk.pitch),
            width + 2 if self.dense else 3,
        )
        return chunk.zeros("sums", stripes, self.batch, self.n_components, size * width)

    def statistics(self, sums: Tensor, log_likelihood: Tensor) -> Statistics:
        width, d = self.tiles.width, self.n_features
        size = width * width if self.dense else width
        second = sums[..., :d]
        if self.dense:
            second = sums[..., :size].unflatten(-1, (width, width))[..., :d, :d]
            second = second.sum(1, keepdim=True) if self.request.pooled else second
        first, counts = sums[..., size : size + d], sums[..., size + width]
        return Statistics(counts=counts, first=first, second=second, log_likelihood=log_likelihood)


def padded(array: Tensor, *sides: int) -> Tensor:
    """A contiguous array whose last axes have these lengths."""
    margins = [
        m
        for side, own in zip(sides[::-1], array.shape[::-1], strict=False)
        for m in (0, side - own)
    ]
    return (torch.nn.functional.pad(array, margins) if any(margins) else array).contiguous()
