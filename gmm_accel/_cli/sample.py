"""``gmm-accel sample``."""

from argparse import Namespace
from collections.abc import Iterator

import numpy as np

from .saved import open_model
from .writing import ROWS_AT_ONCE, check_outputs, write_csv


def run(arguments: Namespace) -> None:
    check_outputs([arguments.output], [arguments.model])
    model, rng = open_model(arguments.model)[0], np.random.default_rng(arguments.seed)
    mixture = model.mixture_
    numbered = [f"x{number + 1}" for number in range(mixture.n_features)]
    names = list(getattr(model, "feature_names_in_", numbered))

    def blocks() -> Iterator[list[np.ndarray]]:
        for start in range(0, arguments.n, ROWS_AT_ONCE):
            rows, labels = mixture.sample(min(ROWS_AT_ONCE, arguments.n - start), rng)
            yield [*rows.T, labels] if arguments.with_labels else list(rows.T)

    write_csv(arguments.output, names + ["component"] * arguments.with_labels, blocks())
