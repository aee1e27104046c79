"""What is fitted (`ModelSpec`), and how (`FitOptions`). Estimators make both from their settings.

Arrays in them are still as the user gave them, since their shapes depend on the rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from .._arrays.random import RandomState
from .._data.sources import Source
from .._em.fixed import NOTHING_FIXED, Fixed
from .._model.covariance import CovarianceType
from .._model.density import Density
from .._model.families.protocol import Family
from .tuning import TUNING, Tuning


@dataclass(frozen=True)
class Prior:
    """A normal-inverse-Wishart prior, under which no covariance can collapse.

    What is left at None takes the default of Fraley and Raftery (2007), as in mclust.

    Parameters
    ----------
    mean : array (D,), optional
        Where the means are expected. By default, at the mean of the rows.
    mean_precision : float, default 0.01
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


@dataclass(frozen=True, kw_only=True)
class VariationalPrior:
    """The priors of variational Bayes. What is None takes scikit-learn's default."""

    weight_type: str
    weight_concentration: float | None
    mean_precision: float | None
    degrees_of_freedom: float | None
    mean: Any
    scale: Any


@dataclass(frozen=True, eq=False)
class ModelSpec:
    n_components: int
    family: Family  # with its covariance type
    reg_covar: Any = "auto"  # a ridge; or "auto" for the floor, borrowing and restarts
    shrinkage: Any = 0.0  # a fraction; one (G, 1) for each data set; or "auto" until it is chosen
    prior: Prior | VariationalPrior | None = None
    fixed: Fixed = NOTHING_FIXED
    # Which redundant columns are set aside. The torch layer stores no relations between columns,
    # so it sets aside only those that its covariances can express.
    sets_aside: Literal["all", "expressible", "none"] = "all"
    n_targets: int = 0  # so many of the last columns are to be predicted from the others

    @property
    def kind(self) -> CovarianceType:
        return self.family.kind

    @property
    def uses_floor(self) -> bool:
        """Whether the floor and borrowing keep the likelihood finite, in the place of a ridge."""
        return isinstance(self.reg_covar, str)

    @property
    def chooses_shrinkage(self) -> bool:
        return isinstance(self.shrinkage, str)

    def n_free(self, n_features: int) -> int:
        """The parameters that are fitted."""
        counts = self.family.parameter_counts(self.n_components, n_features)
        return int(self.fixed.n_free(counts, self.n_components))


@dataclass(frozen=True, eq=False)
class GivenStart:
    """With several data sets, each part may have an entry for every one."""

    weights: Any = None
    means: Any = None
    precisions: Any = None

    def __bool__(self) -> bool:
        return any(part is not None for part in vars(self).values())


@dataclass(frozen=True, eq=False, kw_only=True)
class FitOptions:
    """Those without a comment are the estimators' settings of the same names."""

    tol: float | str = "auto"
    max_iter: int = 1000
    accelerate: bool = True
    n_init: int | str = "auto"
    init_params: str = "auto"
    start: GivenStart = field(default_factory=GivenStart)
    previous: Density | None = None  # an earlier fit to go on from, in the place of any start
    previous_objective: float = -math.inf
    random_state: RandomState = None
    engine: str = "auto"
    n_jobs: int | None = None
    verbose: int = 0
    verbose_interval: int = 10
    callback: Callable[[Any], Any] | None = None  # is shown a `Progress` after each pass
    validation: Source | None = None  # held-out rows, which decide when to stop
    # Whether its likelihood will be compared with others. Even a large fit must then converge.
    is_compared: bool = False
    tuning: Tuning = TUNING
