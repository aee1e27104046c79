"""The kernels and helpers that all methods share.

Every kernel works on one chunk of rows, in scratch memory of these shapes:

    rows      (S, pitch, WIDTH)     padded with zeros; S is 1, or B if each member has its own
    weights   (S, pitch)            zero for the padding
    labels    (S, pitch)            each row's known component, or −1
    table     (B, depth, pitch)     the scores: a line for each component, then the background's
    summary   (B, 5, pitch)         what turns a row's scores into responsibilities

In a sparse pass, the table has a line for each of a row's candidates instead. `length` rows are in
use, a whole number of every kernel's tiles, so few loads need a mask. `set_pitch` is the pitch if
each member has its own rows, and otherwise zero. No two programs share a sum, so there are no
atomics, and the order of additions is fixed.

A program that has one component takes a *stripe*: every `n_stripes`-th tile of that component's
rows. Those are all the chunk's rows, or the ones that `cells` lists, as indices into the member's
table. `bounds` (B, K, 2) say where each component's list begins and ends. Without `cells`, an end
of zero turns the component off, so that the device can choose between kernels without the host.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

# The lines of a summary. SCALE is the row's weight over its total odds. OWNER is the line of the
# table that takes the whole row, or −1. FOREGROUND is the weight that the background leaves.
TOP, SCALE, OWNER, LOG_DENSITY, FOREGROUND = map(constexpr, range(5))
LINES = constexpr(5)
NOTHING = constexpr(float("-inf"))


@triton.jit
def bounded(terms: tensor, FARTHEST: constexpr) -> tensor:
    """Terms −δ/2 with a floor, so that a row whose distances overflow gets probabilities."""
    lowest = tl.full(terms.shape, -FARTHEST, terms.dtype)
    return tl.where(terms > lowest, terms, lowest)


@triton.jit
def responsibilities_of(
    table: tensor, summary: tensor, pitch: tensor, line: tensor, n: tensor, cut: tensor
) -> tensor:
    """The weighted responsibilities of these lines of a member's table for rows n."""
    relative = tl.load(table + line * pitch + n) - tl.load(summary + TOP * pitch + n)
    owner = tl.load(summary + OWNER * pitch + n)
    counted = tl.where(owner < 0, relative >= cut, owner == line)
    return tl.where(counted, tl.exp(relative) * tl.load(summary + SCALE * pitch + n), 0)


@triton.jit
def add_to(sums: tensor, values: tensor, mask: tensor = None) -> None:
    tl.store(sums, tl.load(sums, mask=mask) + values.to(tl.float64), mask=mask)


@triton.jit
def tile_of(program: tensor, length: tensor, BLOCK_N: constexpr) -> tl.tuple:
    """The member, tile and rows of a program, in a launch that has one for each tile of rows."""
    program, n_tiles = program.to(tl.int64), length // BLOCK_N
    member, tile = program // n_tiles, program % n_tiles
    return member, tile, tile * BLOCK_N + tl.arange(0, BLOCK_N)


@triton.jit
def assignment(program: tensor, batch: tensor, n_components: tensor) -> tl.tuple:
    """A program's stripe, member and component. Neighbours read the same rows, from the cache."""
    slot = (program % (batch * n_components)).to(tl.int64)
    return program // (batch * n_components), slot // n_components, slot % n_components


@triton.jit
def extent(cells: tensor, bounds: tensor, slot: tensor, length: tensor) -> tl.tuple:
    """Where a component's rows, or its list in `cells`, begin and end."""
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


@triton.jit
def _log_sum_exp(
    table: tensor, pitch: tensor, n_lines: tensor, BLOCK_K: constexpr, FARTHEST: constexpr
) -> tl.tuple:
    """Each row's top score, its odds relative to that, and the first line that has it."""
    tops = 4 * tl.full((BLOCK_K, table.shape[0]), -FARTHEST, table.dtype.element_ty)
    totals, lines = tl.zeros_like(tops), tl.zeros(tops.shape, tl.int32)
    for first in range(0, n_lines, BLOCK_K):
        k = first + tl.arange(0, BLOCK_K)[:, None]
        scores = tl.load(table[None, :] + k * pitch, k < n_lines, NOTHING)
        odds, better = tl.exp(-tl.abs(scores - tops)), scores > tops
        totals = tl.where(better, totals * odds + 1, totals + odds)
        tops, lines = tl.where(better, scores, tops), tl.where(better, k, lines)
    top = tl.max(tops, axis=0)
    total = tl.sum(totals * tl.exp(tops - top[None, :]), axis=0)
    return top, total, tl.min(tl.where(tops == top[None, :], lines, n_lines), axis=0)


@triton.jit(do_not_specialize=["depth", "hard"])
def summarise(
    table: tensor, weights: tensor, labels: tensor, background: tensor, summary: tensor,
    totals: tensor, depth: tensor, length: tensor, pitch: tensor, set_pitch: tensor,
    hard: tensor, cut: tensor, FARTHEST: constexpr, BLOCK_K: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """Write the summary. Add each tile's log-likelihood and background count to (B, tiles, 2)."""
    member, tile, n = tile_of(tl.program_id(0), length, BLOCK_N)
    table += member * depth * pitch + n
    weight = tl.load(weights + member * set_pitch + n)
    label = tl.load(labels + member * set_pitch + n)

    n_lines = depth if background is None else depth - 1
    top, total, best = _log_sum_exp(table, pitch, n_lines, BLOCK_K, FARTHEST)
    stray = tl.zeros_like(total)
    if background is not None:
        flat = tl.load(background + member) + stray
        tl.store(table + n_lines * pitch, flat)
        best, higher = tl.where(flat > top, n_lines, best), tl.maximum(top, flat)
        stray = tl.where(flat - higher >= cut, tl.exp(flat - higher), 0)
        top, total = higher, total * tl.exp(top - higher)

    owner = tl.where(label >= 0, label, tl.where(hard != 0, best, -1))
    known = (label >= 0) & (label < n_lines)
    top = tl.where(known, tl.load(table + label * pitch, known, 0), top)
    if background is not None:
        top = tl.where(owner == n_lines, flat, top)
    total = tl.where(owner < 0, total, (owner < n_lines).to(total.dtype))
    stray = tl.where(owner < 0, stray, 1 - total)
    scale = tl.where(weight > 0, weight / (total + stray), 0)
    log_density = top + tl.log(total + stray)

    summary += member * LINES * pitch + n
    tl.store(summary + TOP * pitch, top)
    tl.store(summary + SCALE * pitch, scale)
    tl.store(summary + OWNER * pitch, owner.to(top.dtype))
    tl.store(summary + LOG_DENSITY * pitch, log_density)
    tl.store(summary + FOREGROUND * pitch, total * scale)
    totals += (member * (pitch // BLOCK_N) + tile) * 2
    add_to(totals, tl.sum(tl.where(weight > 0, weight * log_density, 0).to(tl.float64)))
    add_to(totals + 1, tl.sum((stray * scale).to(tl.float64)))


@triton.jit(do_not_specialize=["depth", "n_best"])
def rank(
    table: tensor, lines: tensor, depth: tensor, n_best: tensor, length: tensor, pitch: tensor,
    BLOCK_K: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """Write each row's best lines to (B, n_best, pitch). Of equal scores, the first is better."""
    member, _, n = tile_of(tl.program_id(0), length, BLOCK_N)
    table += member * depth * pitch + n[None, :]
    last_score = tl.full((BLOCK_N,), -NOTHING, table.dtype.element_ty)
    last_line = tl.full((BLOCK_N,), -1, tl.int32)
    for place in range(n_best):
        tops = tl.full((BLOCK_K, BLOCK_N), NOTHING, last_score.dtype)
        found = tl.zeros(tops.shape, tl.int32) + depth
        for first in range(0, depth, BLOCK_K):
            k = first + tl.arange(0, BLOCK_K)[:, None]
            scores = tl.load(table + k * pitch, k < depth, NOTHING)
            tied = (scores == last_score[None, :]) & (k > last_line[None, :])
            left = ((scores < last_score[None, :]) | tied) & (k < depth)
            better = left & ((scores > tops) | (found == depth))
            tops, found = tl.where(better, scores, tops), tl.where(better, k, found)
        last_score = tl.max(tops, axis=0)
        last_line = tl.min(tl.where(tops == last_score[None, :], found, depth), axis=0)
        tl.store(lines + (member * n_best + place) * pitch + n, tl.minimum(last_line, depth - 1))


@triton.jit
def _log1p(x: tensor) -> tensor:
    """The quotient undoes the rounding of 1 + x."""
    rounded = 1 + x
    return tl.where(rounded == 1, x, tl.log(rounded) * (x / (rounded - 1)))


@triton.jit(do_not_specialize=["n_components", "n_features", "depth"])
def student_scores(
    table: tensor, constants: tensor, dof: tensor, n_components: tensor, n_features: tensor,
    depth: tensor, length: tensor, pitch: tensor, FARTHEST: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """Turn −δ/2 in the table into a Student component's score."""
    slot, _, n = tile_of(tl.program_id(0), length, BLOCK_N)
    table += (slot // n_components * depth + slot % n_components) * pitch + n
    nu, farthest = tl.load(dof + slot), tl.full((BLOCK_N,), FARTHEST, table.dtype.element_ty)
    logs = _log1p(tl.minimum(-2 * tl.load(table), farthest) / nu)
    tl.store(table, tl.load(constants + slot) - 0.5 * (nu + n_features) * logs)


@triton.jit(do_not_specialize=["n_components", "n_features", "depth"])
def student_weights(
    table: tensor, constants: tensor, dof: tensor, n_components: tensor, n_features: tensor,
    depth: tensor, length: tensor, pitch: tensor, summary: tensor, tails: tensor, cut: tensor,
    BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """Add log u to the scores, so that the moments weigh each row by u.

    `tails` (B, K, tiles, 2) gets the two sums of `StudentStatistics` that are not weighted by u.
    """
    slot, tile, n = tile_of(tl.program_id(0), length, BLOCK_N)
    member, k = slot // n_components, slot % n_components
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
