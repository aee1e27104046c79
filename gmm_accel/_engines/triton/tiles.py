"""Tile shapes, by rule from the problem's shape and the card's shared memory.

They are fixed, and not tuned at run time, because a tile decides the order of sums. Those marked
as measured were the fastest for a prototype of their kernel on an H200. The others are the largest
that compile without spilling registers.
"""

from math import inf
from typing import NamedTuple

# A chunk is padded to a multiple of one of these, which all of its kernels' tiles divide.
LONG, SHORT = 512, 128
NARROW = 8  # up to this many columns, plain arithmetic beats padding them for tensor cores
_FEWEST_FOR_DOT = 16  # the shortest side of a product on tensor cores
_WARPS = 4224  # 32 for each unit of an H100: enough to fill any card

# The shared memory that a program may have tells the cards apart. An H100's tensor cores also read
# their operands from it, which leaves registers for larger tiles. The smallest fit AMD's 64 kB.
A100, H100 = 163 * 1024, 227 * 1024


class Tile(NamedTuple):
    BLOCK_N: int  # rows
    BLOCK_D: int = 0  # columns, for kernels that take them a tile at a time
    BLOCK_K: int = 0  # components, likewise
    num_warps: int = 4
    num_stages: int = 1

    @property
    def options(self) -> dict[str, int]:
        return {name: value for name, value in self._asdict().items() if value}


class Tiles(NamedTuple):
    width: int  # columns or features, with their padding
    scores: Tile
    moments: Tile
    pieces: int = 1  # programs that share the moments of one component


# The most columns, the least shared memory, and the tiles for scores and moments. The first line
# that applies is used.
_DENSE = {
    "float32": [
        (16, 0, Tile(128, 16), Tile(32, 16, num_warps=1, num_stages=2)),
        (32, 0, Tile(128, 32), Tile(32, 32, num_warps=1, num_stages=2)),
        (64, 0, Tile(64, 64), Tile(64, 64, num_stages=2)),
        (128, A100, Tile(128, 64, num_warps=8), Tile(64, 128, num_warps=8)),
        (128, 0, Tile(128, 64, num_warps=8), Tile(32, 64)),
        (inf, H100, Tile(128, 64, num_warps=8), Tile(32, 64)),
        (inf, 0, Tile(128, 32), Tile(32, 64)),
    ],
    "float64": [
        (16, 0, Tile(64, 16), Tile(32, 16, num_warps=1, num_stages=2)),
        (inf, 0, Tile(64, 32), Tile(16, 32, num_warps=1, num_stages=2)),
    ],
}
_PRODUCTS = {
    "float32": (Tile(128, 32, 64, 8, 3), Tile(32, 64, 64, 4, 2)),
    "float64": (Tile(64, 32, 32, 4, 2), Tile(32, 64, 32, 4, 2)),
}
# For large models on an H100: tiles twice as long halve the reading and splitting of features.
_LARGE_PRODUCTS = Tile(128, 32, 128, 8, 3), Tile(32, 128, 128, 8, 2)
MANY_COMPONENTS, _MANY_FEATURES = 65, 512
MEASURING = Tile(32, 32, num_warps=8)
# For the kernels that take a component's parameters and no rows: as a line, and as a matrix.
UPDATING, ARRANGING = Tile(512), Tile(64, 16)
SELECTING, MOST_SEGMENTS = Tile(1024), 128
WIDEST_HELD = 128  # columns of a tile of rows that fit in registers as halves


# Triton's own versions of these two take ten microseconds a call.
def cdiv(size: int, divisor: int) -> int:
    return -(-size // divisor)


def next_power_of_2(size: int) -> int:
    return 1 << (size - 1).bit_length()


def round_up(size: int, multiple: int) -> int:
    return cdiv(size, multiple) * multiple


def n_stripes(programs: int, tile: Tile, n_rows: int) -> int:
    """How many stripes of rows fill a card, if each stripe takes this many programs."""
    return max(min(_WARPS // (programs * tile.num_warps), n_rows // LONG), 1)


def n_segments(programs: int, n_rows: int) -> int:
    """Into how many runs of consecutive rows the screen's selection is cut."""
    return max(min(_WARPS // (programs * SELECTING.num_warps), n_rows // SHORT, MOST_SEGMENTS), 1)


def for_staging(width: int, multiple: int) -> Tile:
    side = min(next_power_of_2(width), 32)
    return Tile(min(2048 // side, multiple), side)


def for_summaries(multiple: int) -> Tile:
    return Tile(multiple, BLOCK_K=1024 // multiple)


def for_in_place(n_moments: int) -> Tile:
    """Two rows a thread (measured), where that many moments fit its registers twice."""
    return Tile(256 if n_moments <= 32 else 128)


def for_narrow(n_features: int, dtype: str) -> Tiles:
    rows = 128 if n_features <= 4 else 64 if dtype == "float32" else 32
    return Tiles(n_features, Tile(LONG), Tile(rows, num_warps=1, num_stages=2))


def for_diagonal(n_features: int) -> Tiles:
    side = min(next_power_of_2(n_features), 16)
    moments = Tile(32, side, num_warps=1, num_stages=2)
    return Tiles(round_up(n_features, side), Tile(128, side), moments, cdiv(n_features, side))


def for_dense(n_features: int, dtype: str, shared: int) -> Tiles:
    suited = (
        tiles for most, least, *tiles in _DENSE[dtype] if n_features <= most and shared >= least
    )
    scores, moments = next(suited)
    width = round_up(n_features, max(scores.BLOCK_D, moments.BLOCK_D))
    side = width // moments.BLOCK_D
    return Tiles(width, scores, moments, side * (side + 1) // 2)  # those of a lower triangle


def for_shared_origin(width: int, shared: int, *, is_exact: bool) -> Tile:
    """For rows around one origin. On an H100, those for 32 and 128 columns are measured.

    But three stages of both halves of the widest factors do not fit sm_100, which has an H100's
    shared memory and keeps more of the operands in it.
    """
    stages = 3 if width < 64 or shared >= A100 else 1
    stages = min(stages, 2) if is_exact and width > 64 else stages
    return Tile(128, min(width, 64), num_warps=4 if width < 64 else 8, num_stages=stages)


def for_products(n_components: int, n_features: int, dtype: str, shared: int) -> Tiles:
    large = n_components >= MANY_COMPONENTS and n_features >= _MANY_FEATURES
    if large and dtype == "float32" and shared >= H100:
        scores, moments = _LARGE_PRODUCTS
        width = round_up(n_features, moments.BLOCK_D)
    else:
        width = round_up(n_features, _PRODUCTS[dtype][0].BLOCK_D)
        scores, moments = (_shrunk(tile, width, n_components) for tile in _PRODUCTS[dtype])
    return Tiles(width, scores, moments, cdiv(width, moments.BLOCK_D))


def _shrunk(tile: Tile, width: int, n_components: int) -> Tile:
    side = min(tile.BLOCK_D, next_power_of_2(width))
    group = tile.BLOCK_K if n_components > _FEWEST_FOR_DOT else _FEWEST_FOR_DOT
    return Tile(tile.BLOCK_N, side, group, tile.num_warps, tile.num_stages)
