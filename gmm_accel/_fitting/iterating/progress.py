"""A progress bar over the passes of a fit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from .state import State

# It is told the stage of the search, and the state after a pass.
Observer: TypeAlias = Callable[[str, State], None]


@contextmanager
def progress(verbose: int, interval: int) -> Iterator[Observer | None]:
    """An observer that counts passes, and shows the best objective every `interval` of them."""
    if not verbose:
        yield None
        return
    from tqdm.auto import tqdm

    with tqdm(desc="Starting", unit=" passes") as bar:
        best = np.nan

        def observe(stage: str, state: State) -> None:
            nonlocal best
            best = np.fmax.reduce(state.objective)
            if bar.n % interval == 0:
                bar.set_postfix(objective=f"{best:.6g}", refresh=False)
            if stage != bar.desc:
                bar.set_description_str(stage)
            bar.update()

        yield observe
        bar.set_postfix(objective=f"{best:.6g}")
