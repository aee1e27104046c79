"""A progress bar over the passes of a fit."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from .loop import Observer
from .step import Move


@contextmanager
def progress(verbose: int, interval: int) -> Iterator[Observer | None]:
    """An observer that counts passes, and shows the best objective every `interval` of them."""
    if not verbose:
        yield None
        return
    from tqdm.auto import tqdm

    with tqdm(desc="EM", unit=" passes") as bar:
        best = np.nan

        def observe(move: Move) -> None:
            nonlocal best
            best = np.fmax.reduce(move.objective)
            if bar.n % interval == 0:
                bar.set_postfix(objective=f"{best:.6g}", refresh=False)
            bar.update()

        yield observe
        bar.set_postfix(objective=f"{best:.6g}")
