"""What a fit owes to components of a handful of rows (McLachlan and Peel, 2000, section 3.10).

Among many rows, some handful lies closer together than its number deserves. A component on those
is not singular, but its likelihood says nothing about new rows.
"""

from functools import partial

import numpy as np

from ..._arrays.place import HOST, Place, widened
from ..._arrays.records import pick
from ..._core.block import Block
from ..._core.parameters import Parameters
from ..data import Reader
from ..sample import weights_of
from .collapse import counts_of, is_held_up
from .runner import Runner

_FEW_TO_SPARE = 6  # rows beyond those that a covariance needs; with more, the criteria hold


def chance_gains(runner: Runner, parameters: Parameters) -> np.ndarray:
    """The log-likelihood (B, K) that each component may owe to chance.

    The criteria charge the same for a parameter however few rows it has. This is Hurvich and Tsai's
    (1989) correction for that. It is zero unless the component has only a handful of rows.
    """
    family, d = runner.rule.family, runner.problem.n_features
    needed, size = family.fewest_rows(d) + 1, family.n_parameters(2, d) - family.n_parameters(1, d)
    spare = counts_of(runner.problem, parameters) - needed
    is_exposed = ~is_held_up(runner.rule, len(spare)) & (not family.kind.shared)
    return np.where(is_exposed & (spare < _FEW_TO_SPARE), size * needed / np.maximum(spare, 1), 0.0)


def gain_on_rows(
    runner: Runner, parameters: Parameters, components: np.ndarray, rival: Runner, other: Parameters
) -> float:
    """The log-likelihood that a fit gains over a rival's, on the rows of some of its components."""

    def reader(runner: Runner, parameters: Parameters) -> Reader:
        rule, data = runner.rule, runner.problem.data
        return data.reader(
            rule.components(parameters).rounded(data.source.layout.dtype), rule.request
        )

    gain = partial(_gain, reader(runner, parameters), components, reader(rival, other))
    return float(runner.problem.data.source.total(gain)[0])


def _gain(own: Reader, components: np.ndarray, rival: Reader, block: Block) -> np.ndarray:
    if not block.n_rows:
        return np.zeros(1)
    top, place = own.score(block, 1), Place.of(block.rows)
    is_chosen = place.put(np.isin(range(own.components.n_scores), components))
    xp, weights = place.xp, widened(weights_of(block))[0, :]
    is_counted = pick(is_chosen, top.indices[0, :, 0]) & (weights > 0)
    gains = widened(top.log_density - rival.score(block, "log_density"))[0, :]
    return HOST.put(xp.sum(xp.where(is_counted, weights * gains, 0.0), keepdims=True), "float64")
