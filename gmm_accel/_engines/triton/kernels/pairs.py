"""Which pairs of a row and a component a program takes.

Each program has one component, and every `n_stripes`-th tile of that component's rows. Those are
all the rows of the chunk, or else the ones that `cells` lists, as places in the member's table.
`bounds` (B, K, 2) say where each component's list begins and ends. Without `cells`, an end of
zero turns the component off, so that the device can choose between kernels without the host.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def assignment(program: tensor, batch: tensor, n_components: tensor) -> tl.tuple:
    """A stripe, member and component. Neighbours read the same rows, which then come from cache."""
    slot = (program % (batch * n_components)).to(tl.int64)
    return program // (batch * n_components), slot // n_components, slot % n_components


@triton.jit
def extent(cells: tensor, bounds: tensor, slot: tensor, length: tensor) -> tl.tuple:
    begin, end = 0, length
    if cells is not None:
        begin, end = tl.load(bounds + 2 * slot), tl.load(bounds + 2 * slot + 1)
    elif bounds is not None:
        end = tl.where(tl.load(bounds + 2 * slot + 1) > 0, length, 0)
    return begin, end


@triton.jit
def locate(
    cells: tensor, offset: tensor, k: tensor, start: tensor, end: tensor, pitch: tensor,
    BLOCK_N: constexpr,
) -> tl.tuple:  # fmt: skip
    """A tile's lines of the table, its rows, and which of them are real."""
    places = tl.arange(0, BLOCK_N) + start
    if cells is None:
        line, n, real = k, tl.multiple_of(places, BLOCK_N), tl.full((BLOCK_N,), True, tl.int1)
    else:
        real = places < end
        cell = tl.load(cells + offset + places, real, 0)
        line, n = cell // pitch, cell % pitch
    return line, n, real
