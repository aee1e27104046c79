"""Moves that might repair a fit: each merges two components, and uses the freed one elsewhere."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import entr

from ..._arrays import records
from ..._arrays.linalg import at_least
from ..._arrays.place import HOST, Array, namespace, to_numpy
from ..._core.families.student import gain_over_normal
from ..._core.forms import DENSE
from ..._core.parameters import Parameters
from ..._core.statistics import Estimates
from ..problem import Problem
from ..rules.rule import Rule
from .births import Births, best_births, worst_rows
from .merges import log_volumes, merge_costs, merged, neighbours
from .splits import Splits, best_splits
from .starts import borrowing

_LEAST_LEFT = 0.02  # of a component's variance, when the gap between its halves is taken out
_HANDFUL = 4  # rows; with no more, a component is starved whatever its type


@dataclass(frozen=True)
class Proposal:
    pair: tuple[int, int]  # merged into the first
    use: int  # the component to split, or K + the number of a birth
    gain: float  # in total log-likelihood


@dataclass
class Survey:
    """The prices of all moves from one member's parameters."""

    problem: Problem
    rule: Rule
    parameters: Parameters

    def proposals(self, least_gain: float, barred: Collection[int]) -> list[Proposal]:
        """Moves that share no component, best first. None has a `barred` use."""
        points = self._whitened(HOST.put(self.parameters.means)[0])
        pairs = neighbours(points - points.mean(axis=0))
        costs = merge_costs(self._own, points, pairs, self._counts, self.rule.family)
        gains = np.concatenate(
            [self._split_gains(), self._n_rows * self._births.gains - self._overfit]
        )
        cheapest, found = list(np.argsort(costs)), []
        taken: set[int] = set()
        for use in np.argsort(-gains).tolist():
            free = (
                index
                for index in cheapest
                if taken.isdisjoint(pairs[index]) and use not in pairs[index]
            )
            if use in taken or use in barred or (index := next(free, None)) is None:
                continue
            if not gains[use] - max(costs[index], self._least_cost(pairs[index])) > least_gain:
                continue
            found.append(Proposal(tuple(pairs[index].tolist()), use, gains[use] - costs[index]))
            taken |= {use, *found[-1].pair}
            cheapest = [index for index in cheapest if taken.isdisjoint(pairs[index])]
        return found

    def moved(self, proposals: list[Proposal]) -> Parameters | None:
        """The parameters after these moves, unless a covariance cannot be had."""
        home, family, k = self.problem.home, self.rule.family, self.problem.n_components
        pairs, uses = np.array([p.pair for p in proposals]), np.array([p.use for p in proposals])
        split = uses < k
        # Every component of the result is one of the old ones, the merged, the halves or the born.
        pool = [
            self._own,
            merged(self._own, pairs),
            *self._halves(uses[split]),
            self._born(uses[~split] - k),
        ]
        slots = np.concatenate(
            [np.arange(k), pairs[:, 0], uses[split], pairs[split, 1], pairs[~split, 1]]
        )
        origins, parents = np.arange(k), np.arange(k)
        origins[slots[k:]] = np.arange(k, len(slots))
        # What moments do not give, such as tails and loadings, comes from a well-fed parent.
        heavier = pairs[np.arange(len(pairs)), self._counts[pairs].argmax(axis=1)]
        parents[pairs[:, 0]], parents[pairs[:, 1]] = heavier, np.where(split, uses, heavier)
        pool = [part.replace(covariances=None) for part in pool] if self._keeps_spreads else pool
        new = records.concatenate(pool, axis=1).map(
            lambda field: records.pick(field, origins, axis=1)
        )
        previous = self.parameters.of_components(home.put(parents[None, :]))
        estimates = family.as_estimates(previous)
        estimates = estimates.replace(
            shares=new.shares / home.xp.sum(new.shares), means=new.means,
            covariances=estimates.covariances if self._keeps_spreads else new.covariances,
        )  # fmt: skip
        parameters, failed, _ = self.rule.repair(estimates, previous)
        return None if failed[0] else parameters

    @property
    def inflation(self) -> float:
        """What the mean log-likelihood owes to components with too few rows for a covariance."""
        if self._keeps_spreads:
            return 0.0
        actual = self._own.replace(covariances=self.parameters.covariances)
        return float(self._counts @ (log_volumes(self._own) - log_volumes(actual))) / self._n_rows

    @property
    def _n_rows(self) -> float:
        return float(self.problem.census.effective_rows[0])

    @cached_property
    def _counts(self) -> np.ndarray:
        return self._n_rows * to_numpy(self.parameters.weights)[0]

    @property
    def _keeps_spreads(self) -> bool:
        return self.rule.family.kind.shared or self.parameters.loadings is not None

    @property
    def _overfit(self) -> float:
        """What a new mean gains on any rows."""
        return self.problem.n_features / 2

    def _least_cost(self, pair: np.ndarray) -> float:
        """Only the loss of a starved component is a gain in itself."""
        return -np.inf if self._is_starved[pair].any() else 0.0

    @property
    def _fewest(self) -> int:
        return self.rule.family.fewest_rows(self.problem.n_features)

    @cached_property
    def _is_starved(self) -> np.ndarray:
        return self._counts < max(self._fewest, _HANDFUL) + 0.5

    @cached_property
    def _own(self) -> Estimates:
        """The components as sample moments, in which a starved one has a usual covariance."""
        own = self.rule.family.as_estimates(self.parameters).replace(background=None, cross=None)
        if own.is_pooled:
            return own
        trusted = np.where(self._is_starved, self._counts / 2, self._counts)
        counts = self.problem.home.put(trusted[None, :])
        return own.replace(covariances=borrowing(own, counts, self.rule.family))

    @cached_property
    def _typical(self) -> tuple[Array, Array]:
        """A usual covariance (1, 1, D[, D]) and its factor. Wide components count for less."""
        own, xp = self._own, namespace(self._own.means)
        logs = xp.log(at_least(own.form.diagonal(own.covariances), 1e-300))
        shares = own.shares * xp.exp(xp.min(xp.mean(logs, axis=-1)) - xp.mean(logs, axis=-1))
        covariance = own.replace(shares=shares / xp.sum(shares)).average_covariance()
        return covariance, own.form.factorise(covariance)[0]

    def _whitened(self, vectors: np.ndarray) -> np.ndarray:
        factor = HOST.put(self._typical[1])[0, 0]
        return vectors @ factor if factor.ndim == 2 else vectors * factor

    @cached_property
    def _splits(self) -> Splits:
        sample, dtype = self.problem.sample, self.problem.source.layout.dtype
        components = self.rule.components(self.parameters).rounded(dtype)
        reader, block = sample.data.reader(components, self.rule.request()), sample.block
        labels = to_numpy(reader.score(block, "labels"))[0]
        if sample.marginalize:
            block = block.replace(rows=reader.score(block, "expected"))
        means, (covariance, factor) = self.parameters.means[0, ...], self._typical
        least = 2 * max(self._fewest, 2) / np.maximum(self._counts, 1e-9)
        splits = best_splits(block, labels, means, factor[0, 0, ...], least)
        if not (self._own.form is DENSE and self._own.is_pooled):
            return splits
        # Among many columns a shared covariance has itself grown along each gap, and hides it.
        scales = DENSE.diagonal(covariance)[0, 0, ...] ** -0.5
        other = best_splits(block, labels, means, scales, least)
        return records.choose(other.gains > splits.gains, other, splits)

    def _split_gains(self) -> np.ndarray:
        splits, gains = self._splits, self._splits.gains
        if self._own.form is not DENSE and not self._own.is_pooled:
            gains = np.where(np.isfinite(gains), np.fmax(gains, self._gains_by_column()), gains)
        gains = gains - self._overfit / np.maximum(splits.n_rows, 1)
        if self.parameters.dof is not None:  # two normals also gain on tails that it already has
            gains = gains - gain_over_normal(to_numpy(self.parameters.dof)[0])
        return np.maximum(self._counts, 1e-9) * gains

    def _gains_by_column(self) -> np.ndarray:
        """A diagonal component pays for the gap between its halves in each column that it crosses.

        Mergers are priced so. On a line alone, no split of wide rows could pay for one.
        """
        parts, offsets = self._splits.parts, self._splits.offsets
        variances = HOST.put(self._own.covariances)[0]
        between = parts.prod(axis=1, keepdims=True) * (offsets[:, 1] - offsets[:, 0]) ** 2
        left = np.maximum(1 - between / variances, _LEAST_LEFT)
        return -np.log(left).sum(axis=1) / 2 - entr(parts).sum(axis=1)

    def _halves(self, parents: np.ndarray) -> list[Estimates]:
        home, form, splits = self.problem.home, self._own.form, records.take(self._splits, parents)
        xp, parts = home.xp, home.put(splits.parts[None, ...])
        whole = self._own.map(
            lambda field: records.pick(field, parents, axis=1) if field.shape[1] > 1 else field
        )
        offsets = home.put(splits.offsets.mT[None, ...])
        gap, between = offsets[..., 1] - offsets[..., 0], parts[..., 0] * parts[..., 1]
        if not self._keeps_spreads and len(parents):
            if form is DENSE:
                white = form.apply(
                    form.transpose(form.factorise(whole.covariances)[0]), gap[..., None]
                )
                between = xp.minimum(
                    between, (1 - _LEAST_LEFT) / xp.sum(white * white, axis=(-2, -1))
                )
            left = whole.spread_by(gap, -between)
            whole = whole.replace(
                covariances=left
                if form is DENSE
                else xp.maximum(left, _LEAST_LEFT * whole.covariances)
            )
        return [
            whole.replace(
                shares=whole.shares * parts[..., half], means=whole.means + offsets[..., half]
            )
            for half in (0, 1)
        ]

    @cached_property
    def _births(self) -> Births:
        problem, form = self.problem, self._own.form
        components = self.rule.components(self.parameters).rounded(problem.source.layout.dtype)
        worst = worst_rows(
            problem.data, components, self.rule.request(), int(problem.census.positive[0])
        )
        variances = HOST.put(form.diagonal(self._typical[0]))[0, 0]
        return best_births(worst, variances, problem.n_components // 2, self.rule.family.is_robust)

    def _born(self, chosen: np.ndarray) -> Estimates:
        home, usual = self.problem.home, self._typical[0]
        births = records.take(self._births, chosen).map(lambda field: home.put(field[None, ...]))
        covariances = home.xp.broadcast_to(usual, (1, len(chosen), *usual.shape[2:]))
        return Estimates(shares=births.shares, means=births.means, covariances=covariances)
