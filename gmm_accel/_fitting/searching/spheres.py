"""Spherical mixtures in scaled columns, whose responsibilities give a start its first moments.

A sphere has too few parameters to overfit. So EM moves rows freely between spheres, where it would
leave them with the full covariances that they began in. Unlike k-means, spheres also find groups
that differ in spread more than in position.
"""

from dataclasses import dataclass, replace

from ..._arrays import records
from ..._arrays.linalg import at_least
from ..._arrays.place import Array, Place, cast, namespace
from ..._core.covariance import covariance_type_named
from ..._core.families import Gaussian
from ..._core.families.gaussian import GaussianComponents, gaussians
from ..._core.forms import form_of
from ..._core.parameters import Parameters, log_weights
from ..iterating.loop import iterate
from ..iterating.state import Run, State
from ..iterating.step import Step
from ..iterating.stopping import SmallChange
from ..problem import Problem
from ..rules.rule import Rule
from ..sample import Sample
from .scalings import Scalings

_LEAST_VARIANCE = 1e-12  # where the seeds are all the distinct rows


@dataclass(frozen=True)
class Spheres:
    """A batch of mixtures, each in the coordinates of its own metric."""

    problem: Problem
    scalings: Scalings
    metrics: Array  # (B, D[, D])

    @staticmethod
    def in_units_of(
        spread: Array, problem: Problem, scalings: Scalings, metrics: Array
    ) -> "Spheres":
        """With the metrics scaled so that a mean squared distance (B,) is one for each column.

        One ridge then suits every member, and none depends on the others in its batch.
        """
        units = at_least(spread / problem.n_features, _LEAST_VARIANCE) ** -0.5
        return Spheres(
            problem, scalings, metrics * form_of(metrics, spread[:, None]).broadcast(units)
        )

    def around(self, seeds: Array, variances: Array) -> Parameters:
        """Equal spheres at seeds (B, K, D), with one variance (B,) for each member."""
        problem, xp = self.problem, namespace(seeds)
        shape = seeds[:, :1, :].shape if problem.family.kind.shared else seeds.shape
        covariances = xp.broadcast_to(variances[:, None, None], shape)
        spheres = Parameters(
            weights=xp.ones_like(seeds[..., 0]) / problem.n_components,
            means=self.scalings.scaled(seeds, self.metrics),
            covariances=covariances,
            factors=covariances**-0.5,
        )
        return records.transfer(spheres, problem.parameter_place, problem.parameter_place.wide)

    def refined(self, spheres: Parameters, sample: Sample) -> Parameters:
        """The spheres after a short run of EM."""
        problem, tuning = self.problem, self.problem.tuning
        points = self.scalings.scaled(sample.block.rows, self.metrics)
        block = records.repeated(sample.block, points.shape[0])
        block = block.replace(rows=cast(points, problem.source.layout.dtype))
        kind = covariance_type_named("EII" if problem.family.kind.shared else "VII")
        rule = Rule(family=Gaussian(kind), ridge=tuning.sphere_ridge)
        step = Step(replace(sample, block=block).data, rule)
        state, stop = State(Run.begin(spheres)), SmallChange(tuning.short_tol)
        return iterate(state, step, stop, tuning.refining_passes, accelerate=True).parameters

    def components(self, spheres: Parameters) -> GaussianComponents:
        """The spheres in the rows' own coordinates."""
        place, metrics = self.problem.parameter_place, self.metrics
        means = self.scalings.unscaled(Place.of(metrics).put(spheres.means), metrics)
        scales = spheres.factors[..., :1, None] if metrics.ndim == 3 else spheres.factors
        return gaussians(log_weights(spheres.weights), spheres.means, spheres.factors).replace(
            means=place.put(means, place.wide),
            factors=place.put(metrics, place.wide)[:, None, ...] * scales,
        )
