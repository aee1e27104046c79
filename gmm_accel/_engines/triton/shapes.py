"""Block shapes, chosen by rule from the problem's shape."""

from math import inf
from typing import NamedTuple

ROW_MULTIPLE = 512  # every kernel's rows per tile divides this


class Tile(NamedTuple):
    BLOCK_D: int
    BLOCK_K: int
    BLOCK_N: int
    num_warps: int
    num_stages: int


# By dtype and the most columns that it suits: a method, and tiles for the scores and the moments.
_DENSE = {
    "float32": {
        4: ("unrolled", Tile(1, 1, 512, 4, 1), Tile(1, 1, 128, 1, 2)),
        8: ("unrolled", Tile(1, 1, 512, 4, 1), Tile(1, 1, 64, 1, 2)),
        16: ("held", Tile(16, 1, 128, 4, 2), Tile(16, 1, 32, 1, 2)),
        32: ("held", Tile(32, 1, 128, 4, 2), Tile(32, 1, 32, 1, 2)),
        64: ("held", Tile(64, 1, 128, 8, 2), Tile(64, 1, 32, 4, 2)),
        128: ("held", Tile(64, 1, 128, 8, 1), Tile(128, 1, 32, 8, 2)),
        inf: ("tiled", Tile(64, 1, 128, 8, 2), Tile(64, 1, 32, 4, 2)),
    },
    "float64": {
        4: ("unrolled", Tile(1, 1, 512, 4, 1), Tile(1, 1, 128, 1, 2)),
        8: ("unrolled", Tile(1, 1, 512, 4, 1), Tile(1, 1, 32, 1, 2)),
        16: ("held", Tile(16, 1, 64, 4, 2), Tile(16, 1, 32, 1, 2)),
        32: ("held", Tile(32, 1, 64, 4, 2), Tile(32, 1, 16, 1, 2)),
        inf: ("tiled", Tile(32, 1, 64, 4, 2), Tile(32, 1, 16, 1, 2)),
    },
}
_PRODUCTS = {
    "float32": (Tile(32, 64, 64, 4, 2), Tile(128, 64, 32, 4, 2)),
    "float64": (Tile(32, 32, 64, 4, 2), Tile(64, 32, 32, 4, 2)),
}


class Shapes(NamedTuple):
    method: str
    height: int  # columns or features, with their padding
    scores: Tile
    moments: Tile

    @property
    def pieces(self) -> int:
        """Programs that share the moments of one component."""
        tiles = cdiv(self.height, self.moments.BLOCK_D)
        return tiles * (tiles + 1) // 2 if self.method in ("held", "tiled") else tiles

    @property
    def sum_rows(self) -> int:
        return {"products": 1, "diagonal": 3}.get(self.method, self.height + 2)

    @property
    def component_multiple(self) -> int:
        return max(self.scores.BLOCK_K, self.moments.BLOCK_K)


# Triton has these two as well, at ten microseconds a call.
def cdiv(size: int, divisor: int) -> int:
    return -(-size // divisor)


def next_power_of_2(size: int) -> int:
    return 1 << (size - 1).bit_length()


def round_up(size: int, multiple: int) -> int:
    return cdiv(size, multiple) * multiple


def dense_shapes(n_features: int, dtype: str) -> Shapes:
    method, scores, moments = next(v for most, v in _DENSE[dtype].items() if n_features <= most)
    if method == "unrolled":
        return Shapes(method, n_features, scores, moments._replace(BLOCK_D=n_features))
    side = max(scores.BLOCK_D, moments.BLOCK_D)
    return Shapes(method, round_up(n_features, side), scores, moments)


def diagonal_shapes(n_features: int) -> Shapes:
    side = min(next_power_of_2(n_features), 8)
    scores, moments = Tile(1, 1, 512, 4, 1), Tile(side, 1, 128, 1, 2)
    return Shapes("diagonal", round_up(n_features, side), scores, moments)


def product_shapes(n_components: int, n_features: int, dtype: str) -> Shapes:
    height = round_up(2 * n_features + 1, 32)

    def shrunk(tile: Tile) -> Tile:
        group = min(tile.BLOCK_K, max(next_power_of_2(n_components), 16))
        return tile._replace(BLOCK_D=min(tile.BLOCK_D, next_power_of_2(height)), BLOCK_K=group)

    return Shapes("products", height, *map(shrunk, _PRODUCTS[dtype]))
