"""Candidate moves for split and merge, each with its estimated change in log-likelihood.

A move merges two components, which frees one. That is used to split a third component, or is
inserted among rows that none fits (a birth).
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import entr

from ..._arrays import records
from ..._arrays.linalg import at_least
from ..._arrays.place import HOST, Array, namespace, to_numpy
from ..._core.families.gaussian import LEAST_LEFT
from ..._core.forms import DENSE
from ..._core.parameters import Parameters
from ..._core.statistics import Estimates
from ..problem import Problem
from ..rules.rule import Rule
from .births import Births, best_births
from .merges import log_volumes, merge_losses, merged, neighbours
from .splits import Splits, best_splits
from .starts import borrowing

_HANDFUL = 4  # rows; with no more, a component is undersized whatever its type


@dataclass(frozen=True)
class Move:
    pair: tuple[int, int]  # merged into the first
    use: int  # the component to split, or K + the number of a birth


@dataclass
class Candidates:
    """The moves that are possible from one member's parameters."""

    problem: Problem
    rule: Rule
    parameters: Parameters

    def best(self, least_gain: float, excluded: Collection[int]) -> list[Move]:
        """Moves that share no component, best first. None has an `excluded` use."""
        points = self._whitened(HOST.put(self.parameters.means)[0])
        pairs = neighbours(points - points.mean(axis=0))
        losses = merge_losses(self._own, points, pairs, self._counts, self.rule.family)
        # Only the loss of an undersized component is a gain in itself.
        counted = np.where(self._is_undersized[pairs].any(axis=1), losses, np.maximum(losses, 0))
        birth_gains = self._n_rows * self._births.gains - self._overfit
        gains = np.concatenate([self._split_gains(), birth_gains])
        free, found = list(np.argsort(losses)), []
        taken: set[int] = set()
        for use in np.argsort(-gains).tolist():
            if use in taken or use in excluded:
                continue
            index = next((index for index in free if use not in pairs[index]), None)
            if index is not None and gains[use] - counted[index] > least_gain:
                found.append(Move(tuple(pairs[index].tolist()), use))
                taken |= {use, *found[-1].pair}
                free = [index for index in free if taken.isdisjoint(pairs[index])]
        return found

    def applied(self, moves: list[Move]) -> Parameters | None:
        """The parameters after these moves, or None if a covariance would be singular."""
        family, k = self.rule.family, self.problem.n_components
        pairs, uses = (
            np.array([move.pair for move in moves]),
            np.array([move.use for move in moves]),
        )
        (kept, freed), splits = pairs.T, uses < k
        # Each component of the result is an old one, a merged one, a half, or a birth.
        pool = [self._own, merged(family, self._own, pairs)]
        pool += self._halves(uses[splits]) if splits.any() else []
        pool += [self._born(uses[~splits] - k)]
        slots = np.concatenate([kept, uses[splits], freed[splits], freed[~splits]])
        origins, parents = np.arange(k), np.arange(k)
        origins[slots] = k + np.arange(len(slots))
        # Whatever else a family's components have comes from the heavier parent.
        heavier = pairs[np.arange(len(pairs)), self._counts[pairs].argmax(axis=1)]
        parents[kept], parents[freed] = heavier, np.where(splits, uses, heavier)

        previous = self.parameters.of_components(parents[None, :])
        estimates = family.as_estimates(previous)
        if family.inherits_covariances:
            pool = [part.replace(covariances=None) for part in pool]
        new = records.concatenate(pool, axis=1).of_components(origins[None, :])
        estimates = estimates.replace(
            weights=new.weights / namespace(new.weights).sum(new.weights),
            means=new.means,
            covariances=estimates.covariances if family.inherits_covariances else new.covariances,
        )
        parameters, failed, _ = self.rule.repair(estimates, previous)
        return None if failed[0] else parameters

    @property
    def inflation(self) -> float:
        """What the mean log-likelihood owes to components with too few rows for a covariance."""
        if self.rule.family.inherits_covariances:
            return 0.0
        actual = self._own.replace(covariances=self.parameters.covariances)
        return float(self._counts @ (log_volumes(self._own) - log_volumes(actual))) / self._n_rows

    @property
    def _n_rows(self) -> float:
        return float(self.problem.summary.effective_rows[0])

    @cached_property
    def _counts(self) -> np.ndarray:
        return self._n_rows * to_numpy(self.parameters.weights)[0]

    @property
    def _overfit(self) -> float:
        """What a new mean gains on any rows, by chance."""
        return self.problem.n_features / 2

    @property
    def _fewest(self) -> int:
        return self.rule.family.fewest_rows(self.problem.n_features)

    @cached_property
    def _is_undersized(self) -> np.ndarray:
        return self._counts < max(self._fewest, _HANDFUL) + 0.5

    @cached_property
    def _own(self) -> Estimates:
        """The components as sample moments, in which an undersized one has a usual covariance."""
        own = self.rule.family.as_estimates(self.parameters).moments()
        if own.is_pooled:
            return own
        trusted = np.where(self._is_undersized, self._counts / 2, self._counts)
        counts = self.problem.parameter_place.put(trusted[None, :])
        return own.replace(covariances=borrowing(own, counts, self.rule.family))

    @cached_property
    def _typical(self) -> tuple[Array, Array]:
        """A usual covariance (1, 1, D[, D]) and its factor. Wide components count for less."""
        own, xp = self._own, namespace(self._own.means)
        logs = xp.mean(xp.log(at_least(own.form.diagonal(own.covariances), 1e-300)), axis=-1)
        weights = own.weights * xp.exp(xp.min(logs) - logs)
        covariance = own.replace(weights=weights / xp.sum(weights)).average_covariance()
        return covariance, own.form.factorise(covariance)[0]

    def _whitened(self, vectors: np.ndarray) -> np.ndarray:
        factor = HOST.put(self._typical[1])[0, 0]
        return vectors @ factor if factor.ndim == 2 else vectors * factor

    @cached_property
    def _splits(self) -> Splits:
        sample, dtype = self.problem.sample, self.problem.source.layout.dtype
        components = self.rule.components(self.parameters).rounded(dtype)
        reader, block = sample.data.reader(components, self.rule.request), sample.block
        labels = to_numpy(reader.score(block, "labels"))[0]
        if sample.marginalize:
            block = block.replace(rows=reader.score(block, "expected"))
        means, (covariance, factor) = self.parameters.means[0, ...], self._typical
        least = 2 * max(self._fewest, 2) / np.maximum(self._counts, 1e-9)
        splits = best_splits(block, labels, means, factor[0, 0, ...], least)
        if not (self._own.form is DENSE and self._own.is_pooled):
            return splits
        # Among many columns, a shared covariance has itself grown in the direction between two
        # groups that one component covers. Whitening by it hides them, so try its diagonal too.
        scales = DENSE.diagonal(covariance)[0, 0, ...] ** -0.5
        other = best_splits(block, labels, means, scales, least)
        return records.choose(other.gains > splits.gains, other, splits)

    def _split_gains(self) -> np.ndarray:
        splits, gains = self._splits, self._splits.gains
        if self._own.form is not DENSE and not self._own.is_pooled:
            gains = np.where(np.isfinite(gains), np.fmax(gains, self._gains_by_column()), gains)
        gains = gains - self._overfit / np.maximum(splits.n_rows, 1)
        gains = gains - self.rule.family.idle_split_gain(self.parameters)
        return np.maximum(self._counts, 1e-9) * gains

    def _gains_by_column(self) -> np.ndarray:
        """A split narrows a diagonal component in every column in which its halves differ.

        Merges are estimated in that way. Among many columns, the gain along one line alone could
        never outweigh a merge's loss.
        """
        fractions, variances = self._splits.fractions, HOST.put(self._own.covariances)[0]
        between = (fractions * (1 - fractions))[:, None] * self._splits.differences**2
        left = np.maximum(1 - between / variances, LEAST_LEFT)
        return -np.log(left).sum(axis=1) / 2 - entr(fractions) - entr(1 - fractions)

    def _halves(self, parents: np.ndarray) -> list[Estimates]:
        split, put = self.rule.family.split, self.problem.parameter_place.put
        splits = records.take(self._splits, parents).map(lambda field: put(field[None, ...]))
        whole = self._own.of_components(parents[None, :])
        whole = whole.replace(means=whole.means + splits.shifts)
        first = split(whole, -splits.differences, 1 - splits.fractions)
        return [first, split(whole, splits.differences, splits.fractions)]

    @cached_property
    def _births(self) -> Births:
        variances = HOST.put(self._own.form.diagonal(self._typical[0]))[0, 0]
        return best_births(self.problem, self.parameters, variances, self.problem.n_components // 2)

    def _born(self, chosen: np.ndarray) -> Estimates:
        place, usual = self.problem.parameter_place, self._typical[0]
        births = records.take(self._births, chosen).map(lambda field: place.put(field[None, ...]))
        covariances = place.xp.broadcast_to(usual, (1, len(chosen), *usual.shape[2:]))
        return Estimates(weights=births.weights, means=births.means, covariances=covariances)
