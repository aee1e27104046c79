"""The stages that turn a table of distances into each component's share of each row."""

import numpy as np

from .tiles import KNOWN, LABEL, LOG_DENSITY, SCALE, WEIGHT, Matrix, fill, stage
from .vectors import (
    DEPTH,
    add_sums,
    count_nonzero,
    exp,
    fma,
    if_greater,
    lanes,
    load,
    load_value,
    log,
    spread,
    sqrt,
    store,
)


@stage
def obey_labels(table: Matrix, width: int, summary: Matrix, limits: Matrix) -> None:
    """Move each labelled row as far as can be from all components but its own."""
    zero, farthest = spread(table, 0), load_value(limits, 0, 1)
    for n in range(0, width, DEPTH * lanes(table)):
        known = load(summary, KNOWN, n)
        labelled = if_greater(zero, known, zero, spread(table, 1))
        for k in range(table.shape[0] if count_nonzero(labelled) else 0):
            gap = (known - spread(table, k)) * labelled
            store(table, k, n, if_greater(gap * gap, zero, farthest, load(table, k, n)))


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
def rank(table: Matrix, width: int, constants: Matrix, limits: Matrix, best: Matrix) -> None:
    """Keep each row's highest scores in the upper half of `best`, and their components below."""
    count, half = best.shape[0] // 2, spread(table, 0.5)
    zero, farthest = spread(table, 0), load_value(limits, 0, 1)
    for place in range(count):
        fill(best, place, width, -np.inf)
    for n in range(0, width, DEPTH * lanes(table)):
        for k in range(table.shape[0]):
            distance = load(table, k, n)
            distance = if_greater(farthest, distance, distance, farthest)
            score, index = load_value(constants, 0, k) - half * distance, spread(table, k)
            score = if_greater(score, zero - farthest, score, zero - farthest)
            if not count_nonzero(if_greater(score, load(best, count - 1, n), half, zero)):
                continue
            new = score
            for place in range(count):  # once the new one is in, all below it move down
                held, whose = load(best, place, n), load(best, count + place, n)
                store(best, place, n, if_greater(new, held, score, held))
                store(best, count + place, n, if_greater(new, held, index, whose))
                score = if_greater(new, held, held, score)
                index = if_greater(new, held, whose, index)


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
def weigh_all(table: Matrix, width: int, summary: Matrix, counts: Matrix) -> int:
    """Turn the table into weighted responsibilities. Returns how many are not zero."""
    alive = 0
    for k in range(table.shape[0]):
        total = spread(table, 0)
        for n in range(0, width, DEPTH * lanes(table)):
            root = load(table, k, n) * load(summary, SCALE, n)
            store(table, k, n, root * root)
            total = fma(root, root, total)
            alive += count_nonzero(root)
        add_sums(counts, k, 0, total)
    return alive


@stage
def weigh_tails(table: Matrix, width: int, summary: Matrix, spare: Matrix, sums: Matrix) -> None:
    """Add up a Student's plain responsibilities and its logs, then weigh each row by its u."""
    count = spare.shape[0] // 2
    for k in range(count):
        total = logs = spread(table, 0)
        for n in range(0, width, DEPTH * lanes(table)):
            odds = load(table, k, n)
            root = odds * load(summary, SCALE, n)
            total, logs = fma(root, root, total), fma(root * root, load(spare, k, n), logs)
            store(table, k, n, odds * sqrt(load(spare, count + k, n)))
        add_sums(sums, k, 0, total)
        add_sums(sums, count + k, 0, logs)


@stage
def write_each(
    table: Matrix, width: int, constants: Matrix, limits: Matrix, raw: bool, summary: Matrix,
    out: Matrix,
) -> None:  # fmt: skip
    """Write the responsibilities (rows, K), or if `raw` the scores."""
    if not raw:
        normalise(table, width, constants, limits, raw, summary)
    half, farthest = spread(table, 0.5), load_value(limits, 0, 1)
    for k in range(table.shape[0]):
        for n in range(0, width, DEPTH * lanes(table)):
            value = load(table, k, n)
            if raw:
                value = load_value(constants, 0, k) - half * if_greater(
                    farthest, value, value, farthest
                )
            else:
                value = value * load(summary, SCALE, n)
                value = value * value
            store(table, k, n, value)
    for n in range(out.shape[0]):
        source, target = table[:, n], out[n]
        for k in range(table.shape[0]):
            target[k] = source[k]


@stage
def write_best(best: Matrix, summary: Matrix, indices: Matrix, out: Matrix) -> None:
    """Write the components (rows, k) that `rank` found, and their responsibilities."""
    length, count = out.shape
    for place in range(count):
        for n in range(length):
            indices[n, place] = best[count + place, n]
            out[n, place] = np.exp(best[place, n] - best[0, n]) * summary[SCALE, n] ** 2
