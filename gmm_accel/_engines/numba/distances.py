"""The stages that fill a table with a tile's squared distances from each component."""

from .tiles import NORM, Matrix, stage
from .vectors import DEPTH, fma, if_greater, lanes, load, load_value, log, spread, store


@stage
def score_dense(
    tile: Matrix, width: int, means: Matrix, k: int, lower: Matrix, offsets: Matrix,
    out: Matrix, row: int, white: Matrix,
) -> None:  # fmt: skip
    """Squared distances to mean k, whitening four columns at a time by the triangle alone.

    They go to that `row` of `out`, and the whitened columns to `white`, unless that is empty.
    """
    n_features, zero = lower.shape[0], spread(tile, 0)
    ragged, keep = n_features % 4, white.shape[0] > 0
    for n in range(0, width, DEPTH * lanes(tile)):
        for d in range(n_features):
            store(offsets, d, 0, load(tile, d, n) - load_value(means, k, d))
        total = zero
        for j in range(ragged):
            a = zero
            for i in range(j + 1):
                a = fma(load(offsets, i, 0), load_value(lower, j, i), a)
            total = fma(a, a, total)
            if keep:
                store(white, j, n, a)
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
            if keep:
                store(white, j, n, a)
                store(white, j + 1, n, b)
                store(white, j + 2, n, c)
                store(white, j + 3, n, e)
        store(out, row, n, total)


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
def mask_powers(width: int, n_features: int, powers: Matrix) -> None:
    """Zero the powers of missing values, and put under them a one for each that is there."""
    zero, one = spread(powers, 0), spread(powers, 1)
    for d in range(n_features):
        for n in range(0, width, DEPTH * lanes(powers)):
            square = load(powers, n_features + d, n)
            seen = square + one  # NaN is greater than nothing
            store(powers, d, n, if_greater(seen, zero, load(powers, d, n), zero))
            store(powers, n_features + d, n, if_greater(seen, zero, square, zero))
            store(powers, 2 * n_features + d, n, if_greater(seen, zero, one, zero))


@stage
def score_products(
    features: Matrix, width: int, coefficients: Matrix, summary: Matrix, out: Matrix
) -> None:
    """Squared distances but for a constant, to four components at a time."""
    for n in range(0, width, DEPTH * lanes(features)):
        for k in range(0, coefficients.shape[0], 4):
            a = b = c = e = load(summary, NORM, n)
            for d in range(coefficients.shape[1]):
                x = load(features, d, n)
                a = fma(x, load_value(coefficients, k, d), a)
                b = fma(x, load_value(coefficients, k + 1, d), b)
                c = fma(x, load_value(coefficients, k + 2, d), c)
                e = fma(x, load_value(coefficients, k + 3, d), e)
            store(out, k, n, a)
            store(out, k + 1, n, b)
            store(out, k + 2, n, c)
            store(out, k + 3, n, e)


@stage
def fatten_tails(
    table: Matrix, width: int, dof: Matrix, n_features: int, limits: Matrix, spare: Matrix
) -> None:
    """Put (ν + D) log(1 + δ / ν) in each distance's place, and keep the log and u in `spare`."""
    one, farthest, count = spread(table, 1), load_value(limits, 0, 1), dof.shape[1]
    for k in range(count):
        total = load_value(dof, 0, k) + spread(table, n_features)
        inverse = one / load_value(dof, 0, k)
        for n in range(0, width, DEPTH * lanes(table)):
            ratio = load(table, k, n) * inverse
            ratio = if_greater(farthest, ratio, ratio, farthest)
            grown = one + ratio
            shrink = one / grown
            logs = fma(ratio - (grown - one), shrink, log(grown))  # gives back what one + rounded
            store(table, k, n, total * logs)
            store(spare, k, n, logs)
            store(spare, count + k, n, total * inverse * shrink)
