"""Starts: from seeds to a partition of the rows, and from that to first parameters."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from ..._arrays import records
from ..._arrays.linalg import at_least
from ..._arrays.place import Array, cast, namespace
from ..._core.block import Block
from ..._core.families import Family
from ..._core.families.gaussian import GaussianComponents
from ..._core.forms import DENSE
from ..._core.observations.exact import EXACT
from ..._core.parameters import Parameters
from ..._core.statistics import Estimates, Request
from ..._engines.portable import given_responsibilities
from ..data import Data
from ..iterating.state import Run
from ..problem import Problem
from ..rules.rule import Rule
from ..sample import Sample, weights_of
from .k_means import k_means, k_means_of_at_least
from .labelled import guided, labelled_means
from .scalings import Scalings, without_outliers
from .seeding import at_random, spread_out

INIT_METHODS = ("auto", "kmeans", "k-means++", "random", "random_from_data")

# Seeds are chosen among this many numbers of each data set, or so many rows for each component.
_SEEDING_ELEMENTS, _SEEDING_ROWS = 2**18, 24
_MOST_K_MEANS_PASSES = 300  # scikit-learn's
_SETTLING_PASSES = 10
_WIDE = 32  # past this many columns, rows are all about as far from each other
# There a group needs this multiple of its fewest rows, and a handful; but this part of an even
# share is always enough.
_MARGIN, _HANDFUL, _SMALL = 1.5, 5, 1 / 3


@dataclass(frozen=True)
class Recipe:
    seeds: str  # "spread" as by k-means++, "rows" at random, or "mixed": means of random rows
    scaling: str
    passes: int = 0  # of k-means


@dataclass
class Starter:
    """Start s depends on the seed and s alone. For data set g, it is member s·G + g of a batch."""

    problem: Problem
    rule: Rule
    method: str
    given: Parameters  # the parts that the user gave, with G or 1 members; the rest are None

    def make(self, starts: range) -> Run:
        members = np.arange(len(starts) * self.problem.n_sets)
        if self.method == "random" and self.given.means is None:
            estimates = records.concatenate([self._from_random_responsibilities(s) for s in starts])
        else:
            estimates = self._from_seeds(starts)
        parameters, failed, _ = self.rule.select(members).repair(estimates, None)
        run = Run.begin(with_given(parameters, self.given, self.rule))
        return run if self.given.factors is not None else replace(run, failed=failed)

    @property
    def is_single(self) -> bool:
        """Whether every start would be much the same."""
        told = self._known is not None and bool(self._known[0].all())
        return told or bool(records.arrays(self.given)) or self.problem.n_components == 1

    @cached_property
    def _recipes(self) -> list[Recipe]:
        """No one scaling of the columns suits all data, so "auto" takes turns."""
        if self.method != "auto":
            seeds = "rows" if self.method == "random_from_data" else "spread"
            return [Recipe(seeds, "raw", _MOST_K_MEANS_PASSES * (self.method == "kmeans"))]
        problem, family = self.problem, self.rule.family
        size = family.n_parameters(problem.n_components, problem.n_features)
        # With fewer rows than parameters, EM overfits whatever partition it is given, and hardly
        # moves a row. A wild start could win and mean nothing, so k-means settles it.
        scarce = problem.summary.positive.min() < size
        if problem.n_features > _WIDE:
            recipes = ("mixed", "standardised"), ("spread", "standardised"), ("spread", "raw")
            return [Recipe(*recipe, _SETTLING_PASSES) for recipe in recipes]
        scalings = ["standardised", "raw", *["whitened"] * (family.form is DENSE and not scarce)]
        return [Recipe("spread", scaling, _SETTLING_PASSES * int(scarce)) for scaling in scalings]

    @cached_property
    def _sample(self) -> Sample:
        """Without missing values or errors, and for a robust family without outliers."""
        sample, block = self.problem.sample, self.problem.sample.filled
        block = without_outliers(block) if self.rule.family.is_robust else block
        return replace(sample, block=block, marginalize=False, common_error=None)

    @cached_property
    def _data(self) -> Data:
        """The rows to partition. scikit-learn's k-means sees them all, as ours does if it can."""
        plain = self.problem.data.observation is EXACT and not self.rule.family.is_robust
        return self.problem.data if self.method == "kmeans" and plain else self._sample.data

    @cached_property
    def _thinned(self) -> Sample:
        problem, enough = self.problem, _SEEDING_ELEMENTS // self.problem.n_features
        if self.method != "auto":
            return self._sample.thinned(max(16 * enough, _SEEDING_ROWS * problem.n_components))
        return self._sample.thinned(max(enough, _SEEDING_ROWS * problem.n_components))

    @cached_property
    def _scalings(self) -> Scalings:
        return Scalings(self._thinned.block, self.problem.source.layout.dtype)

    @cached_property
    def _known(self) -> tuple[np.ndarray, Array] | None:
        return (
            labelled_means(self.problem, self._scalings.mean)
            if self.problem.summary.n_labels
            else None
        )

    def _from_seeds(self, starts: range) -> Estimates:
        recipes, n_sets = self._recipes, self.problem.n_sets
        grouped = sorted(starts, key=lambda start: start % len(recipes))
        parts = [
            self._seeded(recipes[index], list(some))
            for index, some in groupby(grouped, lambda start: start % len(recipes))
        ]
        members = (np.argsort(grouped)[:, None] * n_sets + np.arange(n_sets)).ravel()
        return self._from_partition(*records.take(records.concatenate(parts), members))

    def _seeded(self, recipe: Recipe, starts: list[int]) -> tuple[Array, Array]:
        """Means (B, K, D), and the factors (B, 1, D[, D]) that measure distance to them."""
        place, metric = self.problem.parameter_place, self._scalings.metric(recipe.scaling)
        sets = np.arange(len(starts) * self.problem.n_sets) % self.problem.n_sets
        factors = records.pick(place.put(metric, place.wide), sets)[:, None, ...]
        if self.given.means is not None:
            means = records.pick(self.given.means, sets % self.given.means.shape[0])
        else:
            means = place.put(self._seeds(recipe, metric, starts), place.wide)
            means = means if self._known is None else guided(means, factors, *self._known)
            means = self._k_means(means, factors, recipe.passes) if recipe.passes else means
        return means, factors if metric.ndim == 3 else self.rule.family.form.from_diagonal(factors)

    def _seeds(self, recipe: Recipe, metric: Array, starts: list[int]) -> Array:
        scalings, k = self._scalings, self.problem.n_components
        xp, (n_sets, n_rows, n_features) = namespace(scalings.rows), scalings.rows.shape
        rngs = [self.problem.rng(start + 1) for start in starts]
        if recipe.seeds == "mixed":
            indices = at_random(scalings.rows, scalings.weights, n_rows - n_rows % k, rngs)
        else:
            choose = at_random if recipe.seeds == "rows" else spread_out
            indices = choose(
                scalings.points(metric), scalings.weights, k, rngs, self._thinned.fraction
            )
        rows = records.gather(scalings.rows, xp.reshape(indices, (n_sets, -1)))
        seeds = xp.mean(xp.reshape(rows, (n_sets, len(starts), -1, k, n_features)), axis=2)
        return xp.reshape(xp.permute_dims(seeds, (1, 0, 2, 3)), (-1, k, n_features))

    def _k_means(self, seeds: Array, scales: Array, passes: int) -> Array:
        problem = self.problem
        if self.method != "auto" or problem.n_features <= _WIDE or self._known is not None:
            return k_means(self._data, seeds, scales, passes)
        # Among wide rows EM hardly moves a row, so a group that starts undersized stays so.
        rows = max(_MARGIN * self.rule.family.fewest_rows(problem.n_features), _HANDFUL)
        fraction = min(
            rows / float(problem.summary.effective_rows.min()), _SMALL / problem.n_components
        )
        return k_means_of_at_least(fraction, self._data, seeds, scales, passes)

    def _from_partition(self, seeds: Array, factors: Array) -> Estimates:
        family, place, xp = self.rule.family, self.problem.parameter_place, namespace(seeds)
        data = self._data.select(np.arange(seeds.shape[0]))
        components = GaussianComponents(
            means=seeds, factors=factors, constants=xp.zeros_like(seeds[..., 0])
        )
        request = Request(hard=True, pooled=family.request().pooled)
        if request.pooled and not xp.all(family.form.diagonal(factors) > 0):
            request = replace(request, precision="centred")  # a constant column cannot be whitened
        components = components.rounded(data.source.layout.dtype)
        estimates, _ = data.estimates(components, request)
        # Our own seeds lie among their rows, but given means may be anywhere.
        if self.given.means is not None and xp.any(estimates.cancelled(components.means)):
            centres = cast(estimates.means, data.source.layout.dtype)
            estimates, _ = data.estimates(components, replace(request, centres=centres))
        if estimates.is_pooled:
            return estimates
        counts = estimates.weights * place.put(data.weight / data.unit)[:, None]
        return estimates.replace(covariances=borrowing(estimates, counts, family))

    def _from_random_responsibilities(self, start: int) -> Estimates:
        block: Block = self._sample.block
        problem, rows, k = self.problem, block.rows, self.problem.n_components
        place, dtype = problem.source.layout.place, problem.source.layout.dtype
        centres = place.xp.broadcast_to(
            cast(self._scalings.mean, dtype), (rows.shape[0], k, rows.shape[2])
        )
        odds = problem.rng(start + 1).random((1, k, block.n_rows))
        weighted = place.put(odds / odds.sum(axis=1), place.wide) * weights_of(block)[:, None, :]
        statistics = given_responsibilities(self.rule.family.form, rows, weighted, centres)
        return records.transfer(
            statistics.estimates(centres), problem.parameter_place, problem.parameter_place.wide
        )


def borrowing(estimates: Estimates, counts: Array, family: Family) -> Array:
    """Covariances in which a group too small to have one borrows from the pooled one."""
    enough = family.fewest_rows(estimates.means.shape[-1]) + 1
    borrowed = estimates.form.broadcast(at_least(1 - counts / enough, 0.0))
    return estimates.covariances + borrowed * (
        estimates.average_covariance() - estimates.covariances
    )


def with_given(parameters: Parameters, given: Parameters, rule: Rule) -> Parameters:
    """A start with the given parts in the place of its own, within the family's constraint."""
    members = np.arange(parameters.weights.shape[0])
    given = given.map(lambda part: records.pick(part, members % part.shape[0]))
    if given.weights is not None:
        given = given.replace(weights=parameters.with_weights(given.weights).weights)
    if given.factors is not None and not (rule.family.kind.linear or "covariances" in rule.fixed):
        weights = parameters.weights if given.weights is None else given.weights
        covariances = rule.family.kind.constrain(
            given.covariances, weights / namespace(weights).sum(weights, axis=1, keepdims=True)
        )
        given = given.replace(
            covariances=covariances, factors=rule.family.form.factorise(covariances)[0]
        )
    return parameters.replace(
        **{name: part for name, part in vars(given).items() if part is not None}
    )
