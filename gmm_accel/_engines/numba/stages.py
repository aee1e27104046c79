"""The stages of the fused pass. Each works on a tile whose rows lie across the vector lanes.

`width` is the tile's number of rows, rounded up to whole packs; the rows added have no weight.
Matrices with a row for each column of the data are padded with zeros to whole register blocks.
"""

import numba
import numpy as np

from .vectors import (
    DEPTH,
    add_sums,
    count_nonzero,
    exp,
    fma,
    if_greater,
    lanes,
    load,
    load_down,
    load_repeated,
    load_value,
    load_values,
    log,
    spread,
    sqrt,
    store,
    store_down,
)

Matrix = np.ndarray
# The rows of `summary`, which holds one value for each row of the tile.
WEIGHT, LOG_DENSITY, LABEL, SCALE = range(4)

# Nothing here allocates, and counting references to arrays would cost more than a small tile does.
OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
stage = numba.njit(no_cpython_wrapper=True, **OPTIONS)


@stage
def load_tile(rows: Matrix, start: int, count: int, width: int, tile: Matrix) -> None:
    """Transpose `count` rows into the tile."""
    for first in range(0, count, 64):  # so few that they stay in the nearest cache
        for d in range(rows.shape[1]):
            source = rows[start + first : start + min(first + 64, count), d]
            target = tile[d, first:]
            for n in range(source.shape[0]):
                target[n] = source[n]
    for d in range(rows.shape[1]):
        for n in range(count, width):
            tile[d, n] = 0


@stage
def load_weights(
    weights: Matrix, b: int, start: int, count: int, width: int, summary: Matrix, tile: Matrix
) -> None:
    """Weigh the tile's rows, by one if there are no weights. A weightless row may hold anything."""
    target = summary[WEIGHT]
    for n in range(width):
        target[n] = n < count
    for n in range(count if weights.size else 0):
        target[n] = weights[b, start + n]
    for d in range(tile.shape[0] if weights.size else 0):
        for n in range(0, width, DEPTH * lanes(tile)):
            zero = spread(tile, 0)
            store(tile, d, n, if_greater(load(summary, WEIGHT, n), zero, load(tile, d, n), zero))


@stage
def score_dense(
    tile: Matrix, width: int, means: Matrix, k: int, lower: Matrix, offsets: Matrix, out: Matrix
) -> None:
    """Squared distances to component k, whitening four columns at a time by the triangle alone."""
    n_features, zero = lower.shape[0], spread(tile, 0)
    ragged = n_features % 4
    for n in range(0, width, DEPTH * lanes(tile)):
        for d in range(n_features):
            store(offsets, d, 0, load(tile, d, n) - load_value(means, k, d))
        total = zero
        for j in range(ragged):
            a = zero
            for i in range(j + 1):
                a = fma(load(offsets, i, 0), load_value(lower, j, i), a)
            total = fma(a, a, total)
        for j in range(ragged, n_features, 4):
            a = b = c = e = zero
            for i in range(j + 1):
                x = load(offsets, i, 0)
                a = fma(x, load_value(lower, j, i), a)
                b = fma(x, load_value(lower, j + 1, i), b)
                c = fma(x, load_value(lower, j + 2, i), c)
                e = fma(x, load_value(lower, j + 3, i), e)
            x = load(offsets, j + 1, 0)
            b = fma(x, load_value(lower, j + 1, j + 1), b)
            c = fma(x, load_value(lower, j + 2, j + 1), c)
            e = fma(x, load_value(lower, j + 3, j + 1), e)
            x = load(offsets, j + 2, 0)
            c = fma(x, load_value(lower, j + 2, j + 2), c)
            e = fma(x, load_value(lower, j + 3, j + 2), e)
            e = fma(load(offsets, j + 3, 0), load_value(lower, j + 3, j + 3), e)
            total = fma(e, e, fma(c, c, fma(b, b, fma(a, a, total))))
        store(out, k, n, total)


@stage
def score_diagonal(tile: Matrix, width: int, means: Matrix, factors: Matrix, out: Matrix) -> None:
    """Squared distances to every component, two at a time."""
    last = factors.shape[0] - 1
    for n in range(0, width, DEPTH * lanes(tile)):
        for k in range(0, last + 1, 2):
            other = min(k + 1, last)
            a = b = spread(tile, 0)
            for d in range(factors.shape[1]):
                x = load(tile, d, n)
                y = (x - load_value(means, k, d)) * load_value(factors, k, d)
                z = (x - load_value(means, other, d)) * load_value(factors, other, d)
                a, b = fma(y, y, a), fma(z, z, b)
            store(out, k, n, a)
            store(out, other, n, b)


@stage
def load_powers(tile: Matrix, width: int, n_features: int, origin: Matrix, powers: Matrix) -> None:
    """The rows' offsets from the origin, and under them their squares."""
    for d in range(n_features):
        for n in range(0, width, DEPTH * lanes(tile)):
            offset = load(tile, d, n) - load_value(origin, 0, d)
            store(powers, d, n, offset)
            store(powers, n_features + d, n, offset * offset)


@stage
def score_products(powers: Matrix, width: int, coefficients: Matrix, out: Matrix) -> None:
    """Squared distances but for a constant, to four components at a time."""
    for n in range(0, width, DEPTH * lanes(powers)):
        for k in range(0, coefficients.shape[0], 4):
            a = b = c = e = spread(powers, 0)
            for d in range(coefficients.shape[1]):
                x = load(powers, d, n)
                a = fma(x, load_value(coefficients, k, d), a)
                b = fma(x, load_value(coefficients, k + 1, d), b)
                c = fma(x, load_value(coefficients, k + 2, d), c)
                e = fma(x, load_value(coefficients, k + 3, d), e)
            store(out, k, n, a)
            store(out, k + 1, n, b)
            store(out, k + 2, n, c)
            store(out, k + 3, n, e)


@stage
def normalise(
    table: Matrix, width: int, constants: Matrix, limits: Matrix, hard: bool, summary: Matrix
) -> None:
    """Turn distances into square roots of odds; times SCALE, those of weighted responsibilities.

    Roots let the second moment be a product of one matrix with itself, and cost no more to make.
    """
    zero, half, one = spread(table, 0), spread(table, 0.5), spread(table, 1)
    cut, farthest = load_value(limits, 0, 0) * half, load_value(limits, 0, 1)
    for n in range(0, width, DEPTH * lanes(table)):
        top, label, total = spread(table, -np.inf), zero, zero
        for k in range(table.shape[0]):
            distance = load(table, k, n)
            distance = if_greater(farthest, distance, distance, farthest)
            score = load_value(constants, 0, k) - half * distance
            store(table, k, n, score)
            top = if_greater(score, top, score, top)
        if hard:
            for k in range(table.shape[0] - 1, -1, -1):
                label = if_greater(top, load(table, k, n), label, spread(table, k))
            for k in range(table.shape[0]):
                gap = label - spread(table, k)
                store(table, k, n, if_greater(gap * gap, zero, zero, one))
            total = one
        else:
            for k in range(table.shape[0]):
                exponent = half * (load(table, k, n) - top)
                root = if_greater(exponent, cut, exp(exponent), zero)
                store(table, k, n, root)
                total = fma(root, root, total)
        store(summary, LOG_DENSITY, n, top + log(total))
        store(summary, LABEL, n, label)
        store(summary, SCALE, n, sqrt(load(summary, WEIGHT, n) / total))


@stage
def add_log_likelihood(summary: Matrix, width: int, totals: Matrix) -> None:
    for n in range(0, width, DEPTH * lanes(summary)):
        add_sums(totals, 0, 0, load(summary, WEIGHT, n) * load(summary, LOG_DENSITY, n))


@stage
def weigh(table: Matrix, k: int, width: int, summary: Matrix, roots: Matrix, counts: Matrix) -> int:
    """Component k's roots of weighted responsibilities. Returns how many are not zero."""
    total, alive = spread(table, 0), 0
    for n in range(0, width, DEPTH * lanes(table)):
        root = load(table, k, n) * load(summary, SCALE, n)
        store(roots, 0, n, root)
        total = fma(root, root, total)
        alive += count_nonzero(root)
    add_sums(counts, k, 0, total)
    return alive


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
def weigh_all(table: Matrix, width: int, summary: Matrix, counts: Matrix) -> None:
    """Turn the table into weighted responsibilities."""
    for k in range(table.shape[0]):
        total = spread(table, 0)
        for n in range(0, width, DEPTH * lanes(table)):
            root = load(table, k, n) * load(summary, SCALE, n)
            store(table, k, n, root * root)
            total = fma(root, root, total)
        add_sums(counts, k, 0, total)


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
