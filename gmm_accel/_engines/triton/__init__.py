"""The triton engine: three kernels on each chunk of rows, with scratch memory of a fixed size."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from ..._arrays import cupy_only, records
from ..._arrays.place import Array, Place, dtype_of
from ..._core.parameters import Components
from ..._core.products import around_means
from ..._core.statistics import Block, Statistics
from ..base import Wanted
from .sweep import Sweep, arrange


class Triton:
    name = "triton"

    def accumulate(
        self, block: Block, components: Components, centres: Array = None, hard: bool = False
    ) -> Statistics:
        home, (_, n_components, d) = Place.of(components.means), components.means.shape
        with _as_torch(block.rows) as place:
            model, shapes, products = arrange(components, centres, place, hard)
            block = Block(*[None if part is None else place.put(part) for part in block])
            sweep = Sweep(block, model, shapes, hard)
            sums, log_likelihood = records.transfer(sweep.accumulate(), home)
        if products is None:
            sums = sums[..., :d]
            second = sums[:, :, 0, :] if shapes.method == "diagonal" else sums[:, :, :d, :]
            return Statistics(sums[:, :, -1, 0], sums[:, :, -2, :], second, log_likelihood)
        sums = sums[:, :n_components, 0, :]
        shared = Statistics(sums[..., 2 * d], sums[..., :d], sums[..., d : 2 * d], log_likelihood)
        return around_means(shared, products, components.means)

    def score(self, rows: Array, components: Components, wanted: Wanted) -> Array:
        (batch, n_components), dtype = components.constants.shape, dtype_of(components.means)
        origin, shape = Place.of(rows), (batch, rows.shape[1], n_components)
        kind = getattr(origin.xp, "int64" if wanted == "labels" else dtype)
        result = origin.xp.empty(
            shape if wanted == "responsibilities" else shape[:2], dtype=kind, device=rows.device
        )
        with _as_torch(rows) as place:
            model, shapes, _ = arrange(components, None, place, hard=False)
            sweep = Sweep(Block(place.put(rows)), model, shapes, wanted == "labels")
            target = place.put(result)
            for span in sweep.chunks():
                top, scale, log_density = sweep.summary[..., : span.stop - span.start].unbind(1)
                if wanted == "responsibilities":
                    scores = sweep.table[:, :n_components, : span.stop - span.start]
                    target[:, span] = scores.sub_(top[:, None]).exp_().mul_(scale[:, None]).mT
                else:
                    target[:, span] = top if wanted == "labels" else log_density
        return result


@contextmanager
def _as_torch(rows: Array) -> Iterator[Place]:
    """Make the rows' device and their library's stream current in torch, and give that place."""
    place = Place.of(rows)
    with ExitStack() as stack:
        if place.backend == "cupy":
            device = torch.device("cuda", place.device.id)
            pointer = cupy_only.current_stream(place.device)
            stream = torch.cuda.default_stream(device)
            if pointer:
                stream = torch.cuda.ExternalStream(pointer, device)
            stack.enter_context(torch.cuda.stream(stream))
        else:
            device = torch.device(place.device)
        if place.is_cuda:
            stack.enter_context(torch.cuda.device(device))
        yield Place("torch", device)
