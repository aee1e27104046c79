"""The stages that add a tile's rows to the components' sums."""

import numpy as np

from .tiles import Matrix, stage
from .vectors import (
    DEPTH,
    add_sums,
    fma,
    lanes,
    load,
    load_down,
    load_repeated,
    load_values,
    spread,
    sqrt,
    store,
    store_down,
)


@stage
def compact(
    tile: Matrix, width: int, n_features: int, roots: Matrix, indices: Matrix, few: Matrix
) -> int:
    """Copy the rows that have any responsibility to the front of `few`. Returns their width."""
    alive = 0
    for n in range(width):
        indices[alive], roots[0, alive] = n, roots[0, n]
        alive += roots[0, n] != 0
    padded = -(-alive // lanes(tile)) * lanes(tile)
    for n in range(alive, padded):
        indices[n], roots[0, n] = 0, 0
    for d in range(n_features):
        source, target = tile[d], few[d]
        for n in range(padded):
            target[n] = source[indices[n]]
    return padded


@stage
def moments_diagonal(
    tile: Matrix, width: int, n_features: int, table: Matrix, centres: Matrix,
    first: Matrix, second: Matrix,
) -> None:  # fmt: skip
    """Add to every component's moments, a few columns at a time so that those stay in cache."""
    zero = spread(tile, 0)
    for d in range(0, n_features, DEPTH):
        for k in range(table.shape[0]):
            centre, a, b = load_values(centres, k, d), zero, zero
            for n in range(0, width, lanes(tile)):
                offset = load_down(tile, d, n) - centre
                weighted = offset * load_repeated(table, k, n)
                a, b = a + weighted, fma(weighted, offset, b)
            add_sums(first, k, d, a)
            add_sums(second, k, d, b)


@stage
def moments_dense(
    tile: Matrix, width: int, n_features: int, roots: Matrix, centres: Matrix, k: int,
    scaled: Matrix, first: Matrix, second: Matrix,
) -> None:  # fmt: skip
    """Add to the first moment, and to the lower triangle of the second."""
    zero = spread(tile, 0)
    for d in range(0, n_features, DEPTH):
        centre, total = load_values(centres, k, d), zero
        for n in range(0, width, lanes(tile)):
            root = load_repeated(roots, 0, n)
            y = (load_down(tile, d, n) - centre) * root
            store_down(scaled, d, n, y)
            total = fma(y, root, total)
        add_sums(first, k, d, total)
    add_gram(scaled, width, n_features, second)


@stage
def moments_pooled(
    white: Matrix, width: int, n_features: int, table: Matrix, second: Matrix
) -> None:
    """Add the second moment of all components together. This scales `white` where it lies."""
    for n in range(0, width, DEPTH * lanes(white)):
        total = spread(white, 0)
        for k in range(table.shape[0]):
            total = total + load(table, k, n)
        root = sqrt(total)
        for d in range(n_features):
            store(white, d, n, load(white, d, n) * root)
    add_gram(white, width, n_features, second)


@stage
def add_few(
    table: Matrix, length: int, columns: Matrix, row: np.ndarray, centres: Matrix,
    first: Matrix, second: Matrix,
) -> None:  # fmt: skip
    """Add a row at a time to the components that have a share in it, for when those are few.

    With centres, these are diagonal moments. Without, they are the sums of the columns.
    """
    for n in range(length):
        for d in range(row.shape[0]):
            row[d] = columns[d, n]
        for k in range(table.shape[0]):
            share = table[k, n]
            if share and centres.size:
                add_row(row, share, centres[k], first[k], second[k])
            elif share:
                own = first[k]
                for d in range(row.shape[0]):
                    own[d] += share * row[d]


@stage
def add_row(
    row: np.ndarray, share: float, centre: np.ndarray, first: np.ndarray, second: np.ndarray
) -> None:
    for d in range(row.shape[0]):
        offset = row[d] - centre[d]
        first[d] += share * offset
        second[d] += share * offset * offset


@stage
def add_gram(scaled: Matrix, width: int, n_features: int, second: Matrix) -> None:
    """Add to the lower triangle of `second` that of ``scaled @ scaled.T``."""
    for i in range(0, n_features, 4):
        add_products(scaled, i, scaled, min(i + 4, n_features), width, second)


@stage
def add_products(left: Matrix, i: int, right: Matrix, count: int, width: int, sums: Matrix) -> None:
    """Add ``left[i : i + 4] @ right[:count].T`` to those rows of `sums`, in blocks of 4 × DEPTH."""
    for j in range(0, count, DEPTH):
        a = b = c = e = spread(left, 0)
        for n in range(0, width, lanes(left)):
            y = load_down(right, j, n)
            a = fma(y, load_repeated(left, i, n), a)
            b = fma(y, load_repeated(left, i + 1, n), b)
            c = fma(y, load_repeated(left, i + 2, n), c)
            e = fma(y, load_repeated(left, i + 3, n), e)
        add_sums(sums, i, j, a)
        add_sums(sums, i + 1, j, b)
        add_sums(sums, i + 2, j, c)
        add_sums(sums, i + 3, j, e)
