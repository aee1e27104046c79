"""`StudentMixture`."""

from typing import Any

import numpy as np

from .._arrays.place import HOST, Array
from .._arrays.validation import as_array
from .._model.families.student import Student
from . import combinations
from .gaussian import GaussianMixture
from .likelihood import LikelihoodEstimator
from .settings import StudentSettings


class StudentMixture(StudentSettings, LikelihoodEstimator):
    """A mixture of Student's t components, for rows with heavy tails.

    Parameters
    ----------
    n_components : int
    dof : "auto", float or array (K,)
        Degrees of freedom. "auto" estimates each component's, between 1 and 500. It warns if one
        ends at 1. One that ends at 500 means a normal.
    **others
        As for `GaussianMixture`. The covariance type constrains the scales.

    Attributes
    ----------
    dof_ : array (K,)
    scales_ : array
        Shaped as `GaussianMixture.covariances_`. `precisions_` and `precisions_cholesky_` are
        theirs. `covariances_` is built when asked for, and is infinite up to 2 degrees of freedom.
    others
        As for `GaussianMixture`.

    Examples
    --------
    >>> import numpy as np, gmm_accel as ga
    >>> X = np.random.default_rng(0).standard_t(3, (20_000, 1))
    >>> ga.StudentMixture().fit(X).dof_.round()
    array([3.])
    """

    _saved_as = "StudentMixture"

    dof_: Array
    scales_: Array

    def _own_family(self, *, fitted: bool) -> Student:
        if isinstance(self.dof, str) and self.dof == "auto":
            return Student(self._kind)
        given = np.array(
            [np.nan] if isinstance(self.dof, str) else HOST.put(as_array(self.dof, "dof"))
        )
        if given.shape not in ((), (self.n_components,)) or not (
            0 < given.min() <= given.max() < np.inf
        ):
            raise ValueError(
                f"dof must be 'auto', a positive number, or {self.n_components} of them; "
                f"got {self.dof!r}."
            )
        return Student(self._kind, estimated=False, first_dof=tuple(given.ravel().tolist()))

    def _features(self) -> set[str]:
        return {*super()._features(), combinations.STUDENT}


def estimator_for(n_components: int, **settings: Any) -> LikelihoodEstimator:
    """A Student mixture if the settings hold `dof`, and else a Gaussian one."""
    return (StudentMixture if "dof" in settings else GaussianMixture)(n_components, **settings)
