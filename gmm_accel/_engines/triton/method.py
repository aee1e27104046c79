"""A method is one way to score a chunk and sum its moments. These are their base classes."""

from abc import ABC, abstractmethod

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from ..._arrays import records
from ..._arrays.place import HOST, Array, Place, dtype_of, namespace
from ..._arrays.records import Tree
from ..._model.components import FARTHEST, Components
from ..._model.families.student import StudentComponents
from ..._model.forms import DENSE
from ..._model.statistics import Request, Statistics
from .chunk import Chunk, Staging
from .device import on_device, torch_place
from .tiles import Tiles, n_stripes


class Method(ABC):
    """Components, arranged once for one set of kernels."""

    tiles: Tiles
    staging: Staging
    # On the device, in the dtype that the kernels work in.
    constants: Tensor  # (B, K)
    background: Tensor | None  # (B,)
    dof: Tensor | None = None  # (B, K), of Student components: `score` then writes only −δ/2

    def __init__(self, components: Components, request: Request, place: Place) -> None:
        self.components, self.request, self.place = components, request, torch_place(place)
        self.dtype = dtype_of(components.means)
        self.batch, self.n_components, self.n_features = components.means.shape

    def at_hand(self, tree: Tree) -> Tree:
        """Parameters as NumPy's or torch's arrays, without moving them between host and device.

        A small model's are on the host, where a small operation costs far less than a launch.
        """
        is_on_host = Place.of(self.components.means) == HOST
        return tree if is_on_host else records.transfer(tree, self.place)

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
        """The statistics, from the sums over all stripes."""

    def finished(self, sums: Statistics) -> Statistics:
        """The requested statistics, from those that have been moved to the components' device."""
        return sums


class Centred(Method):
    """A method that subtracts each mean from each row.

    A component's sums are its second moment, then its first, then its count.
    """

    def __init__(
        self, components: Components, request: Request, place: Place, tiles: Tiles
    ) -> None:
        super().__init__(components, request, place)
        model, centres = self.at_hand((components, request.centres))
        self.dense, self.tiles, width = components.form is DENSE, tiles, tiles.width
        self.n_factors = model.factors.shape[1]
        means = padded(model.means, width)
        factors = padded(model.factors, *[width] * components.form.axes)
        dof = model.dof if isinstance(model, StudentComponents) else None
        # What the kernels add to −δ/2.
        addends = model.constants if dof is None else namespace(dof).zeros_like(dof)
        background = model.background.score if model.background else None
        centres = None if centres is None else padded(centres, width)
        arrays = means, factors, centres, model.constants, addends, background, dof
        (
            self.means,
            self.factors,
            centres,
            self.constants,
            self.addends,
            self.background,
            self.dof,
        ) = on_device(arrays, self.place)
        self.centres = self.means if centres is None else centres
        self.staging = Staging(width)

    def no_sums(self, chunk: Chunk) -> Tensor:
        width, programs = self.tiles.width, self.batch * self.n_components * self.tiles.pieces
        stripes = n_stripes(programs, self.tiles.moments, chunk.pitch)
        size = width + 2 if self.dense else 3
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


def padded(array: Array, *sides: int) -> Array:
    """The array with zeros added, until its last axes have these lengths."""
    lacking = [
        side - length for side, length in zip(sides, array.shape[-len(sides) :], strict=True)
    ]
    if not any(lacking):
        return array
    if isinstance(array, Tensor):
        return pad(array, [amount for more in reversed(lacking) for amount in (0, more)])
    larger: Array = np.zeros((*array.shape[: -len(sides)], *sides), array.dtype)
    larger[(..., *map(slice, array.shape[-len(sides) :]))] = array
    return larger
