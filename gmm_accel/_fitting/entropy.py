"""How crisply a fit classifies its rows: the entropy of their responsibilities."""

import math
from dataclasses import replace
from functools import partial
from operator import itemgetter

import numpy as np

from .._arrays.place import HOST, namespace, widened
from .._core.block import Block, spans, weights_of
from .._core.families import Family
from .._core.parameters import Parameters
from .._engines.selection import choose_engine
from .data import Data, Reader

_RESPONSIBILITIES_AT_ONCE = 2**22


def relative_entropy(data: Data, family: Family, parameters: Parameters) -> float:
    """One minus the mean entropy over log K (Ramaswamy et al., 1993): 1 for crisp classes."""
    layout = data.source.layout
    components = family.components(parameters).rounded(layout.dtype)
    if components.n_scores == 1:
        return 1.0
    if layout.place.is_gpu:  # one pass does not repay compiling another kernel
        data = replace(data, engine=choose_engine("portable", layout.place, None))
    total = data.source.total(partial(_entropy, data.reader(components, family.request())))
    return 1 - float(total[0] / data.weight[0]) / math.log(components.n_scores)


def _entropy(reader: Reader, block: Block) -> np.ndarray:
    xp, total = namespace(block.rows), np.zeros(1)
    for span in spans(
        block.n_rows, max(1, _RESPONSIBILITIES_AT_ONCE // reader.components.n_scores)
    ):
        part = block.map(itemgetter((slice(None), span, ...)))
        responsibilities, weights = reader.score(part, "responsibilities"), weights_of(part)
        logs = xp.log(xp.where(responsibilities > 0, responsibilities, 1.0))
        each = widened(xp.sum(responsibilities * logs, axis=-1))
        total -= HOST.put(xp.sum(xp.where(weights > 0, weights * each, 0.0), axis=1), "float64")
    return total
