"""Starts: from seeds to a partition of the rows, and from that to first parameters.

With few columns, the partition comes from equal spherical components around the seeds. A sphere has
too few parameters to overfit, so EM moves rows freely between spheres, where it would leave them
with the full covariances that they began in. With many columns, the partition comes from k-means.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from .._arrays import records
from .._arrays.linalg import at_least
from .._arrays.place import Array, Place, cast, dtype_of, namespace, to_numpy
from .._data.sample import Sample
from .._em.floor import borrowing
from .._em.loop import iterate
from .._em.passes import Data
from .._em.rule import Rule
from .._em.state import Run, SmallChange, State
from .._em.step import Step
from .._engines.portable import given_responsibilities
from .._model.block import Block, weights_of
from .._model.covariance import covariance_type_named
from .._model.families import Family
from .._model.families.gaussian import Gaussian, GaussianComponents, gaussians
from .._model.forms import DENSE, form_of
from .._model.observations import EXACT
from .._model.observations.patterns import count_patterns
from .._model.parameters import Parameters, log_weights
from .._model.statistics import Estimates, Request
from .k_means import fewer_means, k_means, k_means_of_at_least
from .problem import Problem
from .seeding import Seeder, without_outliers

INIT_METHODS = ("auto", "kmeans", "k-means++", "random", "random_from_data")

_RESPONSIBILITIES = 3  # the purpose of their random numbers; the seeds have the lower ones
_LEAST_VARIANCE = 1e-12  # for when the seeds are all the distinct rows
_MOST_K_MEANS_PASSES = 300  # scikit-learn's
_MOST_SEEDING_ELEMENTS = 2**22  # for the methods that scikit-learn has, which there see every row

_BATCH_ELEMENTS = 2**18  # in the matrices of the starts that advance together
_COPIED_ELEMENTS = 2**21  # in the copies of the rows that they are seeded on


def batch_size(problem: Problem) -> int:
    """Starts that advance together."""
    matrices = problem.n_sets * problem.matrix_size
    copied = problem.n_sets * problem.start_sample.block.n_rows * problem.n_features
    return max(1, min(_BATCH_ELEMENTS // matrices, _COPIED_ELEMENTS // copied))


def count_starts(problem: Problem) -> tuple[int, int]:
    """The fewest and the most starts for each data set."""
    tuning = problem.tuning
    allowed = min(problem.options.max_iter / tuning.unhurried_passes, 1)
    each = _start_work(problem)
    if tuning.fewest_agreeing * each > allowed * tuning.most_work:
        return 1, 1
    work = min(max(problem.summary.n_rows * problem.row_work, tuning.least_work), tuning.most_work)
    fewest = min(int(allowed * tuning.free_work / (problem.n_sets * each)), tuning.most_free_starts)
    most = min(int(allowed * work / each), tuning.most_starts)
    return max(fewest, tuning.fewest_agreeing), max(most, tuning.fewest_agreeing)


def _start_work(problem: Problem) -> int:
    """About the multiply-adds in one pass of one start."""
    tuning, block, kind = problem.tuning, problem.start_sample.block, problem.family.kind
    rows = block.n_rows
    if kind.form is DENSE and not kind.shared:
        rows += tuning.update_cost * problem.n_features
    if kind.form is DENSE and problem.summary.has_missing:
        missing = to_numpy(namespace(block.rows).isnan(block.rows[0, ...]))
        rows += tuning.pattern_cost * (count_patterns(missing) - 1)
    if problem.source.layout.error_form:
        rows *= tuning.error_cost * problem.n_features
    if block.censored is not None:
        n_censored = namespace(block.rows).count_nonzero(block.censored[0, ...])
        rows += tuning.censored_cost * int(n_censored)
    return rows * problem.row_work


@dataclass
class Starter:
    """Start s depends on the problem's seed and s alone. Of data set g, it is member s·G + g."""

    problem: Problem
    given: Parameters  # the parts that the user gave, with G or 1 members; the rest are None
    is_quick: bool = False  # each row goes to its nearest seed, with no passes to refine those

    def __post_init__(self) -> None:
        self.rule, self.method = self.problem.rule, self.problem.options.init_params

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
        k, labelled = self.problem.n_components, self._seeder.labelled
        all_labelled = labelled is not None and len(labelled.components) == k
        return all_labelled or bool(records.arrays(self.given)) or k == 1

    @property
    def _is_wide(self) -> bool:
        return self.method == "auto" and self.problem.n_features > self.problem.tuning.wide

    @cached_property
    def _is_overparameterised(self) -> bool:
        """With fewer rows than parameters, EM overfits its first partition, and moves few rows."""
        return self.problem.summary.positive.min() < self.problem.n_parameters

    @cached_property
    def _sample(self) -> Sample:
        """Without missing values or errors, and for a robust family without outliers."""
        problem = self.problem
        sample = problem.start_sample if self.method == "auto" else problem.dataset.sample
        block = sample.filled
        if self.rule.family.is_robust:
            block = without_outliers(block, problem.tuning.trimmed)
        return replace(sample, block=block, marginalize=False, common_error=None)

    @cached_property
    def _data(self) -> Data:
        """The rows to partition. scikit-learn's k-means sees them all, as ours does if it can."""
        plain = self.problem.data.observation is EXACT and not self.rule.family.is_robust
        sees_all = self.method == "kmeans" and plain
        return self._shown(self.problem.data if sees_all else self.problem.data_of(self._sample))

    def _shown(self, data: Data) -> Data:
        return replace(data, on_pass=partial(self.problem.show, "Starts"))

    @cached_property
    def _seeder(self) -> Seeder:
        """No one scaling of the columns suits all data, so with "auto" they take turns."""
        problem, tuning = self.problem, self.problem.tuning
        rows = tuning.seeding_rows if problem.n_sets == 1 else tuning.seeding_rows_of_several_sets
        scalings: tuple[str, ...] = ("standardised", "raw", "whitened")
        if self.method != "auto":
            rows, scalings = _MOST_SEEDING_ELEMENTS // problem.n_features, ("raw",)
        elif self.rule.family.form is not DENSE or self._is_wide or self._is_overparameterised:
            scalings = ("standardised", "standardised", "raw")
        rows = max(rows, tuning.seeding_rows_per_component * problem.n_components)
        sample = self._sample.thinned(rows)
        if self.method == "auto":  # so few rows are as quickly seeded as the model is updated
            sample = replace(sample, block=records.transfer(sample.block, problem.parameter_place))
        return Seeder(problem, sample, scalings)

    def _from_seeds(self, starts: range) -> Estimates:
        is_soft = self.method == "auto" and not (self._is_wide or self.is_quick)
        if is_soft and self.given.means is None:
            return self._moments(self._spheres(starts), hard=False)
        place = self.problem.parameter_place
        factors = place.put(self._seeder.metrics(starts), place.wide)[:, None, ...]
        means = self._centres(starts, factors)
        zeros = namespace(means).zeros_like(means[..., 0])
        nearest = GaussianComponents(means=means, factors=factors, constants=zeros)
        return self._moments(nearest, hard=True)

    def _spheres(self, starts: range) -> GaussianComponents:
        """Spherical components in each start's scaled columns, as components of the rows."""
        problem, tuning, place = self.problem, self.problem.tuning, self.problem.parameter_place
        seeds, spread = self._seeder.spread_out(starts, problem.n_components)
        # In these units the rows have the variance one around their seeds, so that the same
        # softness and ridge suit every start.
        xp, metrics = namespace(seeds), self._seeder.metrics(starts)
        units = at_least(spread / problem.n_features, _LEAST_VARIANCE) ** -0.5
        metrics = metrics * form_of(metrics, spread[:, None]).broadcast(units)
        softness = np.repeat(np.take(tuning.softness, starts, mode="wrap"), problem.n_sets)
        ones = xp.ones_like(seeds[:, :1, :] if problem.family.kind.shared else seeds)
        variances = ones * Place.of(seeds).put(softness[:, None, None], dtype_of(seeds))
        spheres = Parameters(
            weights=xp.full_like(seeds[..., 0], 1 / problem.n_components),
            means=seeds,
            covariances=variances,
            factors=variances**-0.5,
        )
        work = self._sample.block.n_rows * problem.row_work
        if self._is_overparameterised or tuning.refining_work < work < tuning.most_work:
            spheres = self._refined(spheres, metrics)
        spheres = records.transfer(spheres, place, place.wide)
        scales = spheres.factors[..., :1, None] if metrics.ndim == 3 else spheres.factors
        components = gaussians(log_weights(spheres.weights), spheres.means, spheres.factors)
        return components.replace(factors=place.put(metrics, place.wide)[:, None, ...] * scales)

    def _refined(self, spheres: Parameters, metrics: Array) -> Parameters:
        """The spheres after a short run of EM, which sees the columns scaled by the metrics."""
        problem, tuning, sample = self.problem, self.problem.tuning, self._sample
        scalings, place = self._seeder.scalings, problem.parameter_place
        spheres = spheres.replace(means=scalings.scaled(spheres.means, metrics))
        points = scalings.scaled(sample.block.rows, metrics)
        block = records.repeated(sample.block, points.shape[0])
        block = block.replace(rows=cast(points, problem.source.layout.dtype))
        kind = covariance_type_named("EII" if problem.family.kind.shared else "VII")
        rule = Rule(family=Gaussian(kind), ridge=tuning.sphere_ridge)
        step = Step(self._shown(problem.data_of(replace(sample, block=block))), rule)
        state = State(Run.begin(records.transfer(spheres, place, place.wide)))
        stop = SmallChange(tuning.short_tol)
        found = iterate(state, step, stop, tuning.refining_passes, accelerate=True).parameters
        found = records.transfer(found, Place.of(metrics))
        return found.replace(means=scalings.unscaled(found.means, metrics))

    def _centres(self, starts: range, factors: Array) -> Array:
        """Means (B, K, D), of which each row will go to the nearest under the factors."""
        place, seeder = self.problem.parameter_place, self._seeder
        if self.given.means is not None:
            return records.pick(
                self.given.means, np.arange(factors.shape[0]) % self.given.means.shape[0]
            )
        if self.method == "random_from_data":
            return place.put(seeder.at_random(starts), place.wide)
        if self._is_wide and not self.is_quick:
            return self._wide_centres(starts, factors)
        seeds = place.put(seeder.spread_out(starts, self.problem.n_components)[0], place.wide)
        if self.method == "kmeans":
            return k_means(self._data, seeds, factors, _MOST_K_MEANS_PASSES)
        return seeds

    def _wide_centres(self, starts: range, factors: Array) -> Array:
        problem, tuning, seeder = self.problem, self.problem.tuning, self._seeder
        k, place = problem.n_components, problem.parameter_place
        spare = min(tuning.spare_seeds * k, tuning.most_spare_seeds, seeder.sample.block.n_rows - k)
        spare = 0 if seeder.labelled or k == 1 else max(spare, 0)
        seeds = place.put(seeder.for_wide_rows(starts, k + spare), place.wide)
        if spare:
            seeds = fewer_means(k, self._data, seeds, factors, tuning.settling_passes)
        passes = tuning.refining_passes
        return k_means_of_at_least(self._least_share, self._data, seeds, factors, passes)

    @property
    def _least_share(self) -> float:
        """Among wide rows EM hardly moves a row, so a group that starts undersized stays so."""
        if self._seeder.labelled:  # a restart would take a component from its labelled rows
            return 0.0
        problem, tuning = self.problem, self.problem.tuning
        fewest = self.rule.family.fewest_rows(problem.n_features)
        rows = max(tuning.group_margin * fewest, tuning.handful + 1)
        share = rows / float(problem.summary.most_rows.min())
        return min(share, tuning.small_share / problem.n_components)

    def _moments(self, components: GaussianComponents, hard: bool) -> Estimates:
        """The moments of the groups that these components make of the rows."""
        family, place = self.rule.family, self.problem.parameter_place
        xp = namespace(components.means)
        data = self._data.select(np.arange(components.means.shape[0]))
        if components.form is not family.form:
            components = components.replace(factors=DENSE.from_diagonal(components.factors))
        request = Request(hard=hard, pooled=family.request().pooled)
        if request.pooled and not xp.all(DENSE.diagonal(components.factors) > 0):
            request = replace(request, precision="centred")  # a constant column cannot be whitened
        components = components.rounded(data.source.layout.dtype)
        estimates, _ = data.estimates(components, request)
        # Our own seeds lie among their rows, but given means may be anywhere.
        if self.given.means is not None and xp.any(estimates.cancelled(components.means)):
            centres = cast(estimates.means, data.source.layout.dtype)
            estimates, _ = data.estimates(components, replace(request, centres=centres))
        n_rows = np.resize(self.problem.summary.most_rows, len(data.weight))
        n_rows = np.minimum(n_rows, data.sampled_rows)
        return with_borrowed(estimates, place.put(n_rows[:, None], place.wide), family)

    def _from_random_responsibilities(self, start: int) -> Estimates:
        block: Block = self._sample.block
        problem, rows, k = self.problem, block.rows, self.problem.n_components
        place, dtype = problem.source.layout.place, problem.source.layout.dtype
        centres = place.xp.broadcast_to(
            cast(self._seeder.scalings.mean, dtype), (rows.shape[0], k, rows.shape[2])
        )
        rng = np.random.default_rng([problem.dataset.seed, _RESPONSIBILITIES, start])
        odds = rng.random((1, k, block.n_rows))
        weighted = place.put(odds / odds.sum(axis=1), place.wide) * weights_of(block)[:, None, :]
        statistics = given_responsibilities(self.rule.family.form, rows, weighted, centres)
        return records.transfer(
            statistics.estimates(centres), problem.parameter_place, problem.parameter_place.wide
        )


def with_borrowed(groups: Estimates, n_rows: Array, family: Family) -> Estimates:
    """Groups for a start. Under every rule, one that is too small for a covariance borrows one."""
    enough = family.fewest_rows(groups.means.shape[-1]) + 1
    covariances = borrowing(groups.form, groups.covariances, groups.counts(n_rows), enough)
    return groups.replace(covariances=covariances)


def with_given(parameters: Parameters, given: Parameters, rule: Rule) -> Parameters:
    """A start with the given parts in the place of its own, within the family's constraint."""
    members = np.arange(parameters.weights.shape[0])
    given = given.map(lambda part: records.pick(part, members % part.shape[0]))
    if given.weights is not None:
        given = given.replace(weights=parameters.with_weights(given.weights).weights)
    is_constrained = not (rule.family.kind.linear or "covariances" in rule.fixed.whole)
    if given.factors is not None and is_constrained:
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
