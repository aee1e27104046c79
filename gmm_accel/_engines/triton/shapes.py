"""Block shapes, chosen by rule from the problem's shape."""

from typing import NamedTuple

from triton import next_power_of_2

ROW_MULTIPLE = 512  # every kernel's rows per tile divides this
MOST_UNROLLED = 8


class Tile(NamedTuple):
    BLOCK_D: int
    BLOCK_K: int
    BLOCK_N: int
    num_warps: int
    num_stages: int


class Shapes(NamedTuple):
    method: str
    height: int  # columns or features, with their padding
    scores: Tile
    moments: Tile

    @property
    def pieces(self) -> int:
        """Programs that share the moments of one component."""
        tiles = -(-self.height // self.moments.BLOCK_D)
        return tiles * (tiles + 1) // 2 if self.method == "tiled" else tiles

    @property
    def sum_rows(self) -> int:
        return {"products": 1, "diagonal": 3}.get(self.method, self.height + 2)

    @property
    def component_multiple(self) -> int:
        return max(self.scores.BLOCK_K, self.moments.BLOCK_K)


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def dense_shapes(n_features: int, dtype: str) -> Shapes:
    if n_features <= MOST_UNROLLED:
        rows = 128 if n_features <= 4 else 64 if dtype == "float32" else 32
        return Shapes(
            "unrolled", n_features, Tile(1, 1, 512, 4, 1), Tile(n_features, 1, rows, 1, 2)
        )
    side = min(next_power_of_2(n_features), 64 if dtype == "float32" else 32)
    scores = Tile(side, 1, 64, 4, 2)
    moments = Tile(side, 1, 32, 4 if side == 64 else 1, 2)
    return Shapes("tiled", round_up(n_features, side), scores, moments)


def diagonal_shapes(n_features: int) -> Shapes:
    side = min(next_power_of_2(n_features), 8)
    return Shapes(
        "diagonal", round_up(n_features, side), Tile(1, 1, 512, 4, 1), Tile(side, 1, 128, 1, 2)
    )


def product_shapes(n_components: int, n_features: int, dtype: str) -> Shapes:
    height, most = round_up(2 * n_features + 1, 32), 64 if dtype == "float32" else 32
    group = min(max(next_power_of_2(n_components), 16), most)
    side = min(next_power_of_2(height), 2 * most)
    return Shapes("products", height, Tile(32, group, 64, 4, 2), Tile(side, group, 32, 4, 2))
