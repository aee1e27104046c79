"""The moves of split and merge, each with its estimated change in log-likelihood.

A move merges two components, which frees one. The freed one has a *use*: it splits a third
component, or is inserted among rows that none fits (a birth).
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import entr

from .._arrays import records
from .._arrays.linalg import TINY
from .._arrays.place import HOST, Array, namespace, to_numpy
from .._em.state import Run
from .._model.families.protocol import LEAST_LEFT, Family
from .._model.forms import DENSE
from .._model.parameters import Parameters
from .._model.statistics import Estimates
from .k_means import neighbours
from .problem import Problem
from .seeding import Labelled
from .splits import Splits, best_splits
from .starts import with_borrowed
from .survey import Births, Survey, best_births

_MOST_NUMBERS = 2**22  # in the matrices of one batch of pairs


@dataclass(frozen=True)
class Move:
    pair: tuple[int, int]  # merged into the first
    use: int  # the component to split, or K + the number of a birth
    donor: int  # the component that gives up rows to the freed one

    def components(self, n_components: int) -> list[int]:
        """Those that it changes."""
        return [*self.pair, self.use] if self.use < n_components else [*self.pair]


@dataclass
class Measured:
    """What the parts of earlier moves lost and gained. These take the place of the estimates."""

    losses: dict[tuple[int, int], float] = field(default_factory=dict)  # by pair
    gains: dict[int, float] = field(default_factory=dict)  # by use

    def record(self, moves: list[Move], losses: np.ndarray, gains: np.ndarray) -> None:
        for move, loss, gain in zip(moves, losses, gains, strict=True):
            self.losses[move.pair], self.gains[move.use] = loss, gain

    def forget(self, is_changed: np.ndarray) -> None:
        """All that is known of some components (K,), and of births, whose numbers will change."""
        unchanged = set(np.flatnonzero(~is_changed).tolist())
        self.losses = {pair: x for pair, x in self.losses.items() if unchanged.issuperset(pair)}
        self.gains = {use: x for use, x in self.gains.items() if use in unchanged}


@dataclass
class Moves:
    """The moves that are possible from one member's parameters."""

    problem: Problem
    parameters: Parameters

    def best(self, least_gain: float, measured: Measured) -> list[Move]:
        """Moves that share no component, best first."""
        if not (self._merges and self._survey.components.size):  # every row may be an outlier
            return []
        losses = self._merges | {p: x for p, x in measured.losses.items() if p in self._merges}
        gains = dict(enumerate(self._gains.tolist())) | measured.gains
        free, found = sorted(losses, key=losses.__getitem__), []
        donors = np.concatenate([np.arange(self.problem.n_components), self._births.donors])
        taken: set[int] = set()
        for use in sorted(gains, key=gains.__getitem__, reverse=True):
            pair = next((pair for pair in free if use not in pair), None)
            if use in taken or pair is None:
                continue
            if gains[use] - max(losses[pair], 0) > least_gain:
                found.append(Move(pair, use, int(donors[use])))
                taken |= {use, *pair}
                free = [other for other in free if taken.isdisjoint(other)]
        return found

    def applied(self, moves: list[Move]) -> Run:
        """A run from the parameters after these moves."""
        family, k = self.problem.rule.family, self.problem.n_components
        pairs = np.array([move.pair for move in moves])
        uses = np.array([move.use for move in moves])
        (kept, freed), splits = pairs.T, uses < k
        # Each component of the result is an old one, a merged one, a half, or a birth.
        pool = [self._own, merged(family, self._own, pairs)]
        pool += self._halves(uses[splits]) if splits.any() else []
        pool += [self._born(uses[~splits] - k)]
        slots = np.concatenate([kept, uses[splits], freed[splits], freed[~splits]])
        origins, parents = np.arange(k), np.arange(k)
        origins[slots] = k + np.arange(len(slots))
        heavier = self._heavier(pairs)
        parents[kept], parents[freed] = heavier, np.where(splits, uses, heavier)
        return self._assembled(pool, origins, parents)

    def _assembled(self, pool: list[Estimates], origins: np.ndarray, parents: np.ndarray) -> Run:
        """Each component takes its moments from the pool, and all else from its present parent."""
        family = self.problem.rule.family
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
        parameters, failed, _ = self.problem.rule.repair(estimates, previous)
        return Run.begin(parameters, failed=failed)

    def _heavier(self, pairs: np.ndarray) -> np.ndarray:
        return pairs[np.arange(len(pairs)), self._counts[pairs].argmax(axis=1)]

    @cached_property
    def _merges(self) -> dict[tuple[int, int], float]:
        """The estimated loss of merging each pair of neighbours.

        The first of a pair keeps its place, so only it may have labelled rows.
        """
        points = self._whitened(HOST.put(self.parameters.means)[0])
        pairs = neighbours(points - points.mean(axis=0), self.problem.tuning.neighbours)
        if self._labelled:
            pairs = np.where(
                np.isin(pairs[:, 1:], self._labelled.components), pairs[:, ::-1], pairs
            )
            pairs = pairs[~np.isin(pairs[:, 1], self._labelled.components)]
        if not len(pairs):
            return {}
        losses = merge_losses(self._own, points, pairs, self._counts, self.problem.family)
        return dict(zip(map(tuple, pairs.tolist()), losses.tolist(), strict=True))

    @cached_property
    def _gains(self) -> np.ndarray:
        """The estimated gain of each use."""
        birth_gains = self._n_rows * self._births.gains - self._overfit
        # With two components, none is left to split after a merge.
        split_gains = self._split_gains if self.problem.n_components > 2 else np.full(2, -np.inf)
        return np.nan_to_num(np.concatenate([split_gains, birth_gains]), nan=-np.inf)

    @cached_property
    def _labelled(self) -> Labelled | None:
        return Labelled.of(self.problem.dataset)

    @property
    def _n_rows(self) -> float:
        return float(self.problem.summary.most_rows[0])

    @cached_property
    def _counts(self) -> np.ndarray:
        return self._n_rows * to_numpy(self.parameters.weights)[0]

    @property
    def _own_rows(self) -> np.ndarray:
        """How many rows (K,) determine each component."""
        return self._counts

    @property
    def _overfit(self) -> float:
        """What a new mean gains on any rows, by chance."""
        return self.problem.n_features / 2

    @property
    def _fewest(self) -> int:
        return self.problem.family.fewest_rows(self.problem.n_features)

    @cached_property
    def _own(self) -> Estimates:
        """The components as sample moments. Undersized ones borrow, if they have not yet."""
        own = self.problem.family.as_estimates(self.parameters).moments()
        return (
            own
            if self.problem.rule.floor
            else with_borrowed(own, self.problem.n_rows, self.problem.family)
        )

    @cached_property
    def _typical(self) -> tuple[Array, Array]:
        """The pooled covariance (1, 1, D[, D]), and its precision's factor."""
        covariance = self._own.average_covariance()
        return covariance, self._own.form.factorise(covariance)[0]

    def _whitened(self, vectors: np.ndarray) -> np.ndarray:
        factor = HOST.put(self._typical[1])[0, 0]
        return vectors @ factor if factor.ndim == 2 else vectors * factor

    @cached_property
    def _survey(self) -> Survey:
        return Survey.of(self.problem, self.parameters)

    @cached_property
    def _splits(self) -> Splits:
        block, labels = self._survey.own, self._survey.components
        means, factor = self.parameters.means[0, ...], self._typical[1]
        least = 2 * max(self._fewest, 2) / np.maximum(self._own_rows, 1e-9)
        if self.problem.n_features > self.problem.tuning.wide:
            factor = self._own.form.diagonal(self._typical[0]) ** -0.5
        return best_splits(block, labels, means, factor[0, 0, ...], least)

    @cached_property
    def _split_gains(self) -> np.ndarray:
        splits, gains = self._splits, self._splits.gains
        if self._own.form is not DENSE and not self._own.is_pooled:
            gains = np.where(np.isfinite(gains), np.fmax(gains, self._gains_by_column()), gains)
        gains = gains - self._overfit / np.maximum(splits.n_rows, 1)
        gains = gains - self.problem.family.null_split_gain(self.parameters)
        return np.where(np.isnan(gains), -np.inf, np.maximum(self._counts, 1e-9) * gains)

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
        """The first keeps the parent's place, so it is the one nearer to any labelled rows."""
        split, put = self.problem.family.split, self.problem.parameter_place.put
        splits = records.take(self._splits, parents)
        if self._labelled:
            means = HOST.put(self.parameters.means)[0]
            offsets = np.zeros_like(means)
            offsets[self._labelled.components] = (
                self._labelled.means - means[self._labelled.components]
            )
            along = self._whitened(offsets[parents]) * self._whitened(splits.differences)
            splits = splits.swapped(along.sum(axis=1) > 0)
        splits = splits.map(lambda part: put(part[None, ...]))
        whole = self._own.of_components(parents[None, :])
        whole = whole.replace(means=whole.means + splits.shifts)
        first = split(whole, -splits.differences, 1 - splits.fractions)
        return [first, split(whole, splits.differences, splits.fractions)]

    @cached_property
    def _births(self) -> Births:
        variances = HOST.put(self._own.form.diagonal(self._typical[0]))[0, 0]
        most, is_robust = self.problem.n_components // 2, self.problem.family.is_robust
        return best_births(self._survey.worst, variances, most, is_robust)

    def _born(self, chosen: np.ndarray) -> Estimates:
        place, usual = self.problem.parameter_place, self._typical[0]
        weights = place.put(self._births.weights[None, chosen])
        means = place.put(self._births.means[None, chosen])
        covariances = place.xp.broadcast_to(usual, (1, len(chosen), *usual.shape[2:]))
        return Estimates(weights=weights, means=means, covariances=covariances)


def merged(family: Family, own: Estimates, pairs: np.ndarray) -> Estimates:
    """The moments (1, M, ...) of each pair together."""
    return family.merge(own.of_components(pairs[None, :, 0]), own.of_components(pairs[None, :, 1]))


def merge_losses(
    own: Estimates, points: np.ndarray, pairs: np.ndarray, counts: np.ndarray, family: Family
) -> np.ndarray:
    """The log-likelihood that each merge would lose. `points` are the means, whitened."""
    together, n_features = counts[pairs].sum(axis=1), points.shape[1]
    parts = counts[pairs] / np.maximum(together, TINY)[:, None]
    if own.is_pooled:
        distances = ((points[pairs[:, 0]] - points[pairs[:, 1]]) ** 2).sum(axis=1)
        growth = np.log1p(parts.prod(axis=1) * distances) / 2
    else:
        batches = np.array_split(pairs, 1 + len(pairs) * n_features**own.form.axes // _MOST_NUMBERS)
        volumes = np.concatenate([_log_volumes(merged(family, own, some)) for some in batches])
        growth = np.maximum(volumes - (parts * _log_volumes(own)[pairs]).sum(axis=1), 0)
    # Overlapping components lose less, by the mutual information of a row and its component. That
    # is at most the growth and at most the entropy of the parts, and near this smooth minimum.
    information = (growth**-4.0 + entr(parts).sum(axis=1) ** -4.0) ** -0.25
    overfit = (family.n_parameters(2, n_features) - family.n_parameters(1, n_features)) / 2
    return together * (growth - information) - overfit


def _log_volumes(own: Estimates) -> np.ndarray:
    """Half the log-determinant (K,) of each covariance."""
    lower, _ = own.form.cholesky(own.covariances)
    return HOST.put(own.form.log_determinant(lower))[0]
