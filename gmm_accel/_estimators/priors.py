"""`Prior`, and the defaults that it takes from the rows."""

from dataclasses import dataclass, replace
from typing import Any

from .._arrays.place import Array, detached
from .._arrays.validation import as_array, check_number, check_shape
from .._em.prior import Beliefs, Conjugate
from .._model.forms import DIAGONAL
from .._model.parameters import check_finite, checked_factors
from .._search.overview import overall_moments
from .._search.problem import Problem
from .given import for_kept


@dataclass(frozen=True)
class Prior:
    """A normal-inverse-Wishart prior, under which no covariance can collapse.

    What is left at None takes the default of Fraley and Raftery (2007), as in mclust.

    Parameters
    ----------
    mean : array (D,), optional
        Where the means are expected. By default, at the mean of the rows.
    mean_precision : float
        How many rows that belief is worth.
    degrees_of_freedom : float, optional
        By default D + 2.
    scale : array, optional
        Shaped as one covariance of the type, or a number for that multiple of the identity. By
        default the rows' covariance over K^(2/D), and for diagonal types the mean of its diagonal.

    Examples
    --------
    >>> import gmm_accel as ga
    >>> from sklearn.datasets import load_iris
    >>> ga.GaussianMixture(3, prior=ga.Prior(), random_state=0).fit(load_iris().data).converged_
    True
    """

    mean: Any = None
    mean_precision: float = 0.01
    degrees_of_freedom: float | None = None
    scale: Any = None


def conjugate(
    prior: Prior, problem: Problem, moments: tuple[Array, Array] | None = None
) -> Conjugate:
    """The prior with its defaults, which come from `moments`, or else from the problem's rows."""
    kind, d, place = problem.family.kind, problem.n_features, problem.parameter_place
    precision = number_above("The prior's mean_precision", prior.mean_precision, 0)
    fewest = 0 if kind.form is DIAGONAL else d - 1
    freedom = number_above(
        "The prior's degrees_of_freedom", prior.degrees_of_freedom, fewest, d + 2
    )
    scale = None if prior.scale is None else place.put(as_array(prior.scale, "scale"))
    if scale is not None and scale.ndim == 0 and not kind.isotropic:
        scale = float(scale) * kind.form.from_diagonal(place.put([1.0] * problem.n_given_features))
    believed = beliefs(
        problem, (prior.mean, "The prior's mean"), (scale, "The prior's scale"), moments
    )
    if scale is None:
        scale = believed.scale / problem.n_components ** (2 / d)
        if kind.form is DIAGONAL:
            scale = place.xp.broadcast_to(place.xp.mean(scale, axis=-1, keepdims=True), scale.shape)
        believed = believed.replace(scale=scale)
    return Conjugate(kind, believed, precision, freedom)


def beliefs(
    problem: Problem,
    mean: tuple[Any, str],
    scale: tuple[Any, str],
    moments: tuple[Array, Array] | None = None,
) -> Beliefs:
    """From a mean and a scale, each with its name. One that is None is taken from the rows."""
    place, d = problem.parameter_place, problem.n_given_features
    single = replace(problem.family.kind, shared=True)

    def array(value: Any, name: str, shape: tuple[int, ...]) -> Array:
        values = place.put(detached(as_array(value, name)), place.wide)
        check_shape(values, shape, name)
        check_finite(values, name)
        return values[None, ...]

    if mean[0] is None or scale[0] is None:
        centre, spread = moments or overall_moments(problem)
    if mean[0] is not None:
        centre = for_kept(problem, array(*mean, (d,))[None, ...])
    if scale[0] is not None:
        spread = single.expand(array(*scale, single.shape(1, d)), d)
        checked_factors(single.form, spread, scale[1])
        spread = for_kept(problem, spread)
    return Beliefs(mean=centre, scale=spread, n_rows=problem.n_rows)


def number_above(name: str, value: Any, above: float, default: float | None = None) -> float:
    if value is None and default is not None:
        return default
    check_number(name, value, above)
    if value == above:
        raise ValueError(f"{name} must be greater than {above}; got {value!r}.")
    return float(value)
