"""`StudentMixture`."""

from collections.abc import Collection
from typing import Any

import numpy as np

from .._arrays.place import HOST, Array
from .._arrays.random import RandomState
from .._arrays.validation import as_array
from .._core.families import Family
from .._core.families.student import Student
from .._core.parameters import Parameters
from .._fitting.problem import Problem
from . import combinations
from .gaussian import GaussianMixture
from .likelihood import LikelihoodEstimator
from .priors import Prior


class StudentMixture(LikelihoodEstimator):
    """A mixture of Student's t components, for rows with heavy tails.

    Parameters
    ----------
    n_components : int
    dof : "auto", float or array (K,)
        Degrees of freedom. "auto" estimates each component's, between 1 and 500.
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

    def __init__(
        self,
        n_components: int = 1,
        *,
        dof: Any = "auto",
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        init_params: str = "auto",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: RandomState = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        backend: str | None = None,
        device: Any = None,
        engine: str = "auto",
        accelerate: bool = True,
        n_jobs: int | None = None,
        missing: str = "raise",
        shrinkage: float | str = 0.0,
        prior: Prior | None = None,
        fixed: Collection[str] = (),
        background: bool | float = False,
    ) -> None:
        self.n_components = n_components
        self.dof = dof
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.backend = backend
        self.device = device
        self.engine = engine
        self.accelerate = accelerate
        self.n_jobs = n_jobs
        self.missing = missing
        self.shrinkage = shrinkage
        self.prior = prior
        self.fixed = fixed
        self.background = background

    def _own_family(self, *, fitted: bool) -> Family:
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

    def _current(self, problem: Problem) -> Parameters:
        current, family = super()._current(problem), self._own_family(fitted=False)
        assert isinstance(family, Student)
        if family.estimated:
            return current
        dof = np.broadcast_to(family.first_dof, (1, self.n_components))
        return current.replace(dof=problem.home.put(dof, problem.home.wide))


def estimator_for(n_components: int, **settings: Any) -> LikelihoodEstimator:
    """A Student mixture if the settings hold `dof`, and else a Gaussian one."""
    return (StudentMixture if "dof" in settings else GaussianMixture)(n_components, **settings)
