"""What Student's t components add to a pass. Both kernels rewrite one line of the table."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .normalising import LINES, NOTHING, add_to, responsibilities_of


@triton.jit
def _log1p(x: tensor) -> tensor:
    """The quotient undoes the rounding of 1 + x."""
    rounded = 1 + x
    return tl.where(rounded == 1, x, tl.log(rounded) * (x / (rounded - 1)))


@triton.jit(do_not_specialize=["n_components", "n_features", "depth"])
def student_distances(
    table: tensor, constants: tensor, dof: tensor, n_components: tensor, n_features: tensor,
    depth: tensor, length: tensor, pitch: tensor, FARTHEST: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """Turn −δ/2 into the score."""
    program, n_tiles = tl.program_id(0).to(tl.int64), length // BLOCK_N
    slot, n = program // n_tiles, program % n_tiles * BLOCK_N + tl.arange(0, BLOCK_N)
    table += (slot // n_components * depth + slot % n_components) * pitch + n
    nu, farthest = tl.load(dof + slot), tl.full((BLOCK_N,), FARTHEST, table.dtype.element_ty)
    logs = _log1p(tl.minimum(-2 * tl.load(table), farthest) / nu)
    tl.store(table, tl.load(constants + slot) - 0.5 * (nu + n_features) * logs)


@triton.jit(do_not_specialize=["n_components", "n_features", "depth"])
def weigh(
    table: tensor, summary: tensor, constants: tensor, dof: tensor, tails: tensor,
    n_components: tensor, n_features: tensor, depth: tensor, length: tensor, pitch: tensor,
    cut: tensor, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """Add `Tails` to (B, K, tiles, 2), and log u to the scores, so that the moments weigh by u."""
    program, n_tiles = tl.program_id(0).to(tl.int64), length // BLOCK_N
    slot, tile = program // n_tiles, program % n_tiles
    member, k = slot // n_components, slot % n_components
    n = tile * BLOCK_N + tl.arange(0, BLOCK_N)
    table += member * depth * pitch
    responsibilities = responsibilities_of(
        table, summary + member * LINES * pitch, pitch, k, n, cut
    )
    nu, scores = tl.load(dof + slot), tl.load(table + k * pitch + n)
    logs = tl.where(
        responsibilities > 0, 2 * (tl.load(constants + slot) - scores) / (nu + n_features), 0
    )
    tails += (slot * (pitch // BLOCK_N) + tile) * 2
    add_to(tails, tl.sum(responsibilities))
    add_to(tails + 1, tl.sum(responsibilities * logs))
    weighed = scores + (_log1p(n_features / nu) - logs)
    tl.store(table + k * pitch + n, tl.where(responsibilities > 0, weighed, NOTHING))
