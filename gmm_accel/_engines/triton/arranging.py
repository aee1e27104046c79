"""Arranging the components for a pass, on the card: their units, halves and bounds.

In array code this would take dozens of small operations before each pass. The docstrings of
`wide.py`, `screen.py` and `products.py` say what the results are for.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from ..._arrays.records import Record
from ..._model.components import Components
from ..._model.products import DiagonalProducts
from . import halves, tiles
from .device import launch

# Whitening a mean's offset from the origin adds terms of up to this size, in deviations. Beyond
# that, their rounding would show in the scores, and the component is centred on its own mean.
_NEAR = constexpr(16.0)
# So is one whose columns' scales differ from the typical ones by more than this factor.
_IMBALANCE = constexpr(2.0**10)
_SUM_ERROR = constexpr(2.0**-16)  # of a float32 sum of 128 products, relative to their sizes' sum
# The narrowest deviation, in a feature's unit. Its square still has 21 bits as halves, and a row is
# not wild until it lies 700 such deviations from the origin.
_DEVIATION = constexpr(1 / 4)


def _two_halves(like: Tensor) -> list[Tensor]:
    return [torch.empty_like(like, dtype=torch.float16) for _ in range(2)]


@triton.jit
def _store_halves(highs: tensor, lows: tensor, places: tensor, x: tensor, mask: tensor) -> None:
    high, low = halves.split(x)
    tl.store(highs + places, high, mask)
    tl.store(lows + places, low, mask)


# Dense components, each centred on its own mean.


def in_halves(factors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Factors (B, K or 1, W, W), transposed and split; and the unit of each of their rows."""
    width, tile = factors.shape[-1], tiles.ARRANGING
    (highs, lows), units = _two_halves(factors), factors.new_empty(factors.shape[:-1])
    programs = units.numel() // tile.BLOCK_D
    launch(split_factors, programs, tile, factors, highs, lows, units, WIDTH=width)
    return highs, lows, units


@triton.jit
def split_factors(
    factors: tensor, highs: tensor, lows: tensor, units: tensor,
    WIDTH: constexpr, BLOCK_D: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """A program takes a few rows of one matrix."""
    lines = tl.program_id(0).to(tl.int64) * BLOCK_D + tl.arange(0, BLOCK_D)
    factors, largest = factors + lines[:, None] * WIDTH, tl.zeros((BLOCK_D,), tl.float32)
    for first in range(0, WIDTH, BLOCK_N):
        j = first + tl.arange(0, BLOCK_N)[None, :]
        largest = tl.maximum(largest, tl.max(tl.abs(tl.load(factors + j, j < WIDTH, 0)), axis=1))
    up, unit = halves.scales(tl.maximum(largest, halves.TINY))
    tl.store(units + lines, unit)
    transposed = (lines // WIDTH * WIDTH * WIDTH + lines % WIDTH)[:, None]
    for first in range(0, WIDTH, BLOCK_N):
        j = first + tl.arange(0, BLOCK_N)[None, :]
        scaled = tl.load(factors + j, j < WIDTH, 0) * up[:, None]
        _store_halves(highs, lows, transposed + j * WIDTH, scaled, j < WIDTH)


# Dense components around one origin.


class AroundOrigin(Record):
    origins: Tensor  # (B, W)
    row_units: Tensor  # (B, W): what each column of the rows is multiplied by
    highs: Tensor  # (B, K or 1, W, W): the factors, transposed and divided by those and the scales
    lows: Tensor
    scales: Tensor  # (B, K or 1)
    shifts: Tensor  # (B, K, W): the whitened means
    gains: Tensor  # (B, K or 1): by how much whitening can lengthen a row's error
    slacks: Tensor  # (B, K): the rounding of the shifts
    far: Tensor  # (B, K, 2): bounds that turn on the components that must be centred
    everyone: Tensor  # (B,): ones


def around_origin(means: Tensor, factors: Tensor, units: Tensor) -> AroundOrigin:
    """The origin is the means' median, and a column's unit is the geometric mean of its `units`.

    With those, one unusual component costs the others no accuracy.
    """
    (batch, k, width), n_factors, new = means.shape, factors.shape[1], means.new_empty
    highs, lows = _two_halves(factors)
    own = AroundOrigin(
        origins=new((batch, width)), row_units=new((batch, width)), highs=highs, lows=lows,
        scales=new((batch, n_factors)), shifts=new(means.shape), gains=new((batch, n_factors)),
        slacks=new((batch, k)), far=new((batch, k, 2), dtype=torch.int32),
        everyone=new((batch,), dtype=torch.int32),
    )  # fmt: skip
    exponents = units.view(torch.int32).sum(1)  # a float's bits are about its logarithm
    launch(
        move_to_origin, batch * k, tiles.Tile(tiles.ARRANGING.BLOCK_D, num_warps=8),
        means, means.sort(dim=1).values, factors, units, exponents, *vars(own).values(),
        k, n_factors, WIDTH=width,
    )  # fmt: skip
    return own


@triton.jit
def _row_units(exponents: tensor, n_factors: tensor) -> tensor:
    mean = (tl.load(exponents) // n_factors).to(tl.int32).to(tl.float32, bitcast=True)
    return halves.power_of_two(mean) * (halves.LIMIT / 2)


@triton.jit(do_not_specialize=["n_components", "n_factors"])
def move_to_origin(
    means: tensor, ordered: tensor, factors: tensor, units: tensor, exponents: tensor,
    origins: tensor, row_units: tensor, highs: tensor, lows: tensor, scales: tensor,
    shifts: tensor, gains: tensor, slacks: tensor, far: tensor, everyone: tensor,
    n_components: tensor, n_factors: tensor, WIDTH: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """A program takes one component, a few rows of its factor at a time."""
    slot = tl.program_id(0).to(tl.int64)
    member, k = slot // n_components, slot % n_components
    own, j = member * n_factors + tl.minimum(k, n_factors - 1), tl.arange(0, WIDTH)
    median = ordered + (member * n_components + n_components // 2) * WIDTH
    exponents += member * WIDTH
    if k == 0:
        tl.store(origins + member * WIDTH + j, tl.load(median + j))
        tl.store(row_units + member * WIDTH + j, _row_units(exponents + j, n_factors))
        tl.store(everyone + member, 1)
    relative = tl.load(units + own * WIDTH + j)
    relative = halves.over_power_of_two(relative, _row_units(exponents + j, n_factors))
    scale = tl.max(relative)

    shift, extents = tl.zeros((WIDTH,), tl.float32), tl.zeros((WIDTH,), tl.float32)
    by_column, squares = tl.zeros((WIDTH,), tl.float32), tl.zeros((WIDTH,), tl.float32)
    by_row = tl.zeros((BLOCK_N,), tl.float32)
    for first in range(0, WIDTH, BLOCK_N):
        i = first + tl.arange(0, BLOCK_N)[:, None]
        factor = tl.load(factors + (own * WIDTH + i) * WIDTH + j[None, :])
        terms = (tl.load(means + slot * WIDTH + i) - tl.load(median + i)) * factor
        shift, extents = shift + tl.sum(terms, axis=0), extents + tl.sum(tl.abs(terms), axis=0)
        factor = halves.over_power_of_two(factor, _row_units(exponents + i, n_factors))
        places = (own * WIDTH + j[None, :]) * WIDTH + i
        if k < n_factors:
            _store_halves(highs, lows, places, halves.over_power_of_two(factor, scale), None)
        by_row = tl.maximum(by_row, tl.sum(tl.abs(factor), axis=1))
        by_column += tl.sum(tl.abs(factor), axis=0)
        squares += tl.sum(factor * factor, axis=0)

    # Each of the two is an upper bound on the spectral norm of the factor's absolute values.
    gain = tl.minimum(tl.sqrt(tl.max(by_row) * tl.max(by_column)), tl.sqrt(tl.sum(squares)))
    is_near = (tl.max(extents) <= _NEAR) & (scale <= tl.min(relative) * _IMBALANCE)
    if k < n_factors:
        tl.store(scales + own, scale)
        tl.store(gains + own, gain)
    tl.store(shifts + slot * WIDTH + j, shift)
    tl.store(slacks + slot, tl.sqrt(tl.sum(extents * extents)) * _SUM_ERROR)
    tl.store(far + 2 * slot + tl.arange(0, 2), tl.where(is_near, 0, 1))


# Matrix products.


def diagonal_products(components: Components, dtype: str) -> DiagonalProducts:
    """`DiagonalProducts.of`, in a dtype."""
    means, kind = components.means, getattr(torch, dtype)
    batch, k, d = means.shape
    own = DiagonalProducts(
        origin=means.new_empty((batch, d), dtype=kind),
        coefficients=means.new_empty((batch, k, 2 * d), dtype=kind),
        constants=means.new_empty((batch, k), dtype=kind),
        background=components.background and components.background.map(lambda a: a.to(kind)),
    )
    launch(
        expand, batch * k, tiles.UPDATING,
        means, components.factors, components.constants, *torch.aminmax(means, dim=1),
        own.origin, own.coefficients, own.constants, k, components.factors.shape[1], d,
    )  # fmt: skip
    return own


@triton.jit(do_not_specialize=["n_components", "n_factors", "d"])
def expand(
    means: tensor, factors: tensor, given_constants: tensor, lowest: tensor, highest: tensor,
    origins: tensor, coefficients: tensor, constants: tensor,
    n_components: tensor, n_factors: tensor, d: tensor, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    slot = tl.program_id(0).to(tl.int64)
    member, k = slot // n_components, slot % n_components
    factors += (member * n_factors + tl.minimum(k, n_factors - 1)) * d
    distances = tl.zeros((BLOCK_N,), tl.float64)
    for first in range(0, d, BLOCK_N):
        i = first + tl.arange(0, BLOCK_N)
        column = member * d + i
        origin = (tl.load(lowest + column, i < d, 0) + tl.load(highest + column, i < d, 0)) / 2
        if k == 0:
            tl.store(origins + column, origin, i < d)
        offset = tl.load(means + slot * d + i, i < d, 0).to(tl.float64) - origin
        factor = tl.load(factors + i, i < d, 0).to(tl.float64)
        tl.store(coefficients + 2 * slot * d + i, offset * factor * factor, i < d)
        tl.store(coefficients + (2 * slot + 1) * d + i, -0.5 * factor * factor, i < d)
        distances += offset * offset * factor * factor
    tl.store(constants + slot, tl.load(given_constants + slot) - 0.5 * tl.sum(distances))


def coefficients_in_halves(coefficients: Tensor, n_scaled: int) -> tuple[Tensor, ...]:
    """The features' units (B, W), and the coefficients' halves (B, K, W) and scales (B, K).

    The first `n_scaled` features and their squares get the unit of the narrowest component.
    """
    (batch, k, width), (highs, lows) = coefficients.shape, _two_halves(coefficients)
    units, scales = coefficients.new_empty((batch, width)), coefficients.new_empty((batch, k))
    launch(
        split_coefficients, batch * k, tiles.UPDATING,
        coefficients, coefficients.amin(1), units, highs, lows, scales, k, n_scaled, width,
    )  # fmt: skip
    return units, highs, lows, scales


@triton.jit
def _feature_units(least: tensor, i: tensor, d: tensor) -> tensor:
    """`least` holds each feature's least coefficient: for a square, −½ of the top precision."""
    precision = -2 * tl.load(least + tl.where(i < d, i + d, i), i < 2 * d, -1)
    unit = halves.power_of_two(tl.sqrt(precision) * (2 * _DEVIATION))
    return tl.where(i < d, unit, tl.where(i < 2 * d, halves.power_of_two(unit * unit), 1))


@triton.jit(do_not_specialize=["n_components", "d", "width"])
def split_coefficients(
    coefficients: tensor, least: tensor, units: tensor, highs: tensor, lows: tensor, scales: tensor,
    n_components: tensor, d: tensor, width: tensor, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    slot = tl.program_id(0).to(tl.int64)
    own, member = coefficients + slot * width, slot // n_components
    least, largest = least + member * width, tl.zeros((BLOCK_N,), tl.float32)
    for first in range(0, width, BLOCK_N):
        i = first + tl.arange(0, BLOCK_N)
        unit = _feature_units(least, i, d)
        if slot % n_components == 0:
            tl.store(units + member * width + i, unit, i < width)
        scaled = halves.over_power_of_two(tl.load(own + i, i < width, 0), unit)
        largest = tl.maximum(largest, tl.abs(scaled))
    up, scale = halves.scales(tl.maximum(tl.max(largest), halves.TINY))
    tl.store(scales + slot, scale)
    for first in range(0, width, BLOCK_N):
        i = first + tl.arange(0, BLOCK_N)
        unit = _feature_units(least, i, d)
        scaled = halves.over_power_of_two(tl.load(own + i, i < width, 0), unit) * up
        _store_halves(highs, lows, slot * width + i, scaled, i < width)
