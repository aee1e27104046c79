"""The public `Mixture`: parameters alone, and what follows from them."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._arrays import records
from ._arrays.backends import choose_place
from ._arrays.place import HOST, Array, Place, cast, detached, dtype_of, to_numpy, widened
from ._arrays.random import RandomState, generator
from ._arrays.validation import as_array, check_number, check_shape, working_dtype
from ._core.block import Block
from ._core.checks import check_finite, check_shapes, check_weights, checked_factors
from ._core.conditioning import conditioned, of_columns
from ._core.covariance import CovarianceType
from ._core.families import LOW_RANK, covariance_type_named, family_of, unconstrained
from ._core.moments import component_covariances, mixture_moments
from ._core.parameters import Components, Parameters, Uniform
from ._core.sampling import sample
from ._engines.base import Wanted
from ._fitting.scoring import Scorer
from ._sources.array import ArraySource


class Mixture:
    """A Gaussian mixture, or a batch of them along a leading axis. Treat it as immutable.

    Parameters
    ----------
    weights : array (K,)
    means : array (K, D)
        All three are kept in the array type, on the device and in the dtype of the means.
    covariances : array
        In scikit-learn's shape for the type. On torch, gradients reach each of the three.
    covariance_type : str
        As for `GaussianMixture`. A low-rank or Student mixture, or one with a background, comes
        from an estimator's `mixture_`.

    Examples
    --------
    >>> import gmm_accel as ga
    >>> pair = ga.Mixture([0.5, 0.5], [[-1.0], [1.0]], [1.0, 1.0], "spherical")
    >>> pair.responsibilities([[0.0]])
    array([[0.5, 0.5]])
    """

    def __init__(
        self, weights: Any, means: Any, covariances: Any, covariance_type: str = "full"
    ) -> None:
        if (kind := covariance_type_named(covariance_type)) is LOW_RANK:
            raise ValueError(
                "A low-rank Mixture comes from an estimator's mixture_. To make one by hand, "
                "assign its weights_, means_, loadings_ and residual_variances_."
            )
        given = (
            as_array(means, "means"),
            as_array(covariances, "covariances"),
            as_array(weights, "weights"),
        )
        place = next((place for place in map(Place.of, given) if place != HOST), HOST)
        dtype = working_dtype(dtype_of(given[0]), place)
        means, covariances, weights = (place.put(part, dtype) for part in given)
        check_shapes(kind, (weights, means, covariances), ("weights", "means", "covariances"))
        self._kind, self._batched = kind, means.ndim == 3
        weights, means, covariances = map(self._with_batch, (weights, means, covariances))
        covariances = kind.expand(covariances, means.shape[-1])
        check_weights(weights, "weights", 1e-4 if "16" not in dtype_of(given[2]) else 1e-2)
        check_finite(detached(means), "means")
        with place.active():
            factors = checked_factors(kind.form, widened(covariances), "covariances")
        if getattr(covariances, "requires_grad", False):
            factors = None  # each use needs its own graph, and an optimiser's latest values
        self._stored = Parameters(
            weights=weights, means=means, covariances=covariances, factors=factors
        )

    @classmethod
    def _trusted(cls, kind: CovarianceType, stored: Parameters, *, batched: bool) -> "Mixture":
        """A mixture from sound stored parameters. The covariances or the factors may be None."""
        self = cls.__new__(cls)
        self._kind, self._stored, self._batched = kind, stored, batched
        return self

    @property
    def covariance_type(self) -> str:
        """The name that it was given or fitted with."""
        return self._kind.name

    @property
    def n_components(self) -> int:
        """K, without any background."""
        return self._stored.means.shape[1]

    @property
    def n_features(self) -> int:
        """D, the number of columns."""
        return self._stored.means.shape[2]

    @property
    def weights(self) -> Array:
        """(K,). What they leave of one is the background's."""
        return self._as_given(self._stored.weights)

    @property
    def means(self) -> Array:
        """(K, D)."""
        return self._as_given(self._stored.means)

    @property
    def covariances(self) -> Array:
        """In scikit-learn's shape for the type, and (K, D, D) for a low-rank one."""
        with self._place.active():
            stored = self._stored.replace(covariances=self._stored_covariances)
            return self._as_given(component_covariances(self._kind, stored))

    def log_prob(self, X: Any) -> Array:
        """The log-density of each row.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)

        Returns
        -------
        array (N,), or for a batch (B, N)
        """
        return self._score(X, "log_density")

    def responsibilities(self, X: Any) -> Array:
        """Each component's probability given each row.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)

        Returns
        -------
        array (N, K), or for a batch (B, N, K)
            A background adds a last column.
        """
        return self._score(X, "responsibilities")

    def sample(self, n: int = 1, random_state: RandomState = None) -> tuple[Array, Array]:
        """Draw rows, in mixed order.

        Parameters
        ----------
        n : int
        random_state : None, int, Generator or RandomState

        Returns
        -------
        rows : array (n, D)
        labels : array (n,)
            The component that each came from, or -1 for a background.
        """
        check_number("The number of samples", n, 1, whole=True)
        with self._place.active():
            stored = self._stored.replace(factors=self._stored_factors).map(detached)
            rows, labels = sample(stored, n, generator(random_state))
        return self._as_given(rows), self._without_batch(labels)

    def mean(self) -> Array:
        """The mean of the whole mixture.

        Returns
        -------
        array (D,)
        """
        return self._as_given(self._moments()[0])

    def covariance(self) -> Array:
        """The covariance of the whole mixture, whatever the type of its components.

        Returns
        -------
        array (D, D)
        """
        return self._as_given(self._moments()[1])

    def marginal(self, columns: Sequence[int]) -> "Mixture":
        """The mixture of some columns alone.

        Parameters
        ----------
        columns : sequence of int
            In the order wanted.

        Returns
        -------
        Mixture
        """
        kept = self._place.put(self._columns(columns))
        with self._place.active():
            stored = of_columns(self._stored.replace(covariances=self._stored_covariances), kept)
        return Mixture._trusted(unconstrained(self._kind), stored, batched=self._batched)

    def condition(self, columns: Sequence[int], values: Any) -> "Mixture":
        """The mixture of the other columns, given the values of some.

        Parameters
        ----------
        columns : sequence of int (C,)
        values : array (C,) or (M, C)

        Returns
        -------
        Mixture
            One, or a batch of M, in the array type and on the device of the values.
        """
        if self._stored.dof is not None or self._stored.background:
            raise ValueError("condition needs normal components, and no background.")
        given, values, means = (
            self._columns(columns),
            as_array(values, "values"),
            self._stored.means,
        )
        if len(given) == self.n_features:
            raise ValueError("columns names every column, so none is left to have a mixture.")
        single = values.ndim == 1 and values.shape[0] == len(given)
        if values.ndim == 1:
            values = values[None, :] if single else values[:, None]
        n_values = means.shape[0] if self._batched and not single else None
        check_shape(values, (n_values or (*values.shape, 1)[0], len(given)), "values")
        check_finite(detached(values), "values")
        place = Place.of(values) if Place.of(values) != HOST else self._place
        with place.active():
            stored = conditioned(self._parameters(place), given, place.put(values, place.wide))
        kind, batched = unconstrained(self._kind), self._batched or not single
        own = Place.of(values) == place and "float" in dtype_of(values)
        dtype = working_dtype(dtype_of(values if own else means), place)
        return Mixture._trusted(kind, stored, batched=batched)._at(place, dtype)

    def to(self, backend: str | None = None, device: Any = None) -> "Mixture":
        """The same mixture somewhere else.

        Parameters
        ----------
        backend : "numpy", "cupy" or "torch", optional
        device : optional

        Returns
        -------
        Mixture
        """
        place = choose_place(backend, device, self._place)
        return self._at(place, working_dtype(self._dtype, place))

    def __len__(self) -> int:
        if not self._batched:
            raise TypeError("This is one mixture, not a batch of them.")
        return self._stored.means.shape[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int | slice) -> "Mixture":
        members = np.arange(len(self))[index if isinstance(index, slice) else operator.index(index)]
        stored = records.take(self._stored, members.reshape(-1))
        return Mixture._trusted(self._kind, stored, batched=members.ndim == 1)

    def __repr__(self) -> str:
        batch = f"batch={len(self)}, " if self._batched else ""
        extras = "Student, " * (self._stored.dof is not None)
        extras += "background, " * bool(self._stored.background)
        return (
            f"Mixture({batch}n_components={self.n_components}, n_features={self.n_features}, "
            f"covariance_type={self.covariance_type!r}, {extras}{self._dtype}, {self._place})"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Names and arrays alone, so that a pickle outlives any private class."""
        uniform = self._stored.background
        arrays = vars(self._stored) | {"background": uniform and dict(vars(uniform))}
        return {"covariance_type": self._kind.name, "batched": self._batched, **arrays}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_kind" in state:  # as release 4e46716 wrote it
            names = "batched", "weights", "means", "covariances", "factors"
            state = {"covariance_type": state["_kind"].name} | {n: state[f"_{n}"] for n in names}
        arrays = dict(state)
        self._kind = covariance_type_named(arrays.pop("covariance_type"))
        self._batched, uniform = arrays.pop("batched"), arrays.pop("background", None)
        self._stored = Parameters(**arrays, background=uniform and Uniform(**uniform))

    @property
    def _place(self) -> Place:
        return Place.of(self._stored.means)

    @property
    def _dtype(self) -> str:
        return dtype_of(self._stored.means)

    @property
    def _stored_covariances(self) -> Array:
        if self._stored.covariances is not None:
            return self._stored.covariances
        return self._kind.form.covariances(widened(self._stored.factors))

    @property
    def _stored_factors(self) -> Array:
        if self._stored.factors is not None:
            return self._stored.factors
        form = self._kind.form
        return form.factorise(form.symmetric(widened(self._stored.covariances)))[0]

    def _parameters(self, place: Place) -> Parameters:
        """All the parameters at a place, in its widest dtype."""
        whole = self._stored.replace(
            covariances=self._stored_covariances, factors=self._stored_factors
        )
        return whole.map(lambda part: place.put(part, place.wide))

    def _components(self) -> Components:
        stored = self._stored.replace(covariances=None, factors=self._stored_factors).map(widened)
        with self._place.active():
            return family_of(self._kind, stored).components(stored)

    def _at(self, place: Place, dtype: str) -> "Mixture":
        stored = self._stored.map(lambda part: place.put(part, dtype))
        return Mixture._trusted(self._kind, stored, batched=self._batched)

    def _with_batch(self, part: Array) -> Array:
        return part if self._batched else part[None, ...]

    def _without_batch(self, stored: Array) -> Array:
        return stored if self._batched else stored[0, ...]

    def _as_given(self, stored: Array) -> Array:
        return self._without_batch(cast(stored, self._dtype))

    def _source(self, X: Any, sample_weight: Any = None) -> ArraySource:
        given = Block(rows=X, weights=sample_weight)
        source = ArraySource.of(given, ndim=(2, 3) if self._batched else (2,))
        if (n_sets := source.whole.rows.shape[0]) not in (1, self._stored.means.shape[0]):
            raise ValueError(f"X holds {n_sets} data sets, but the batch has {len(self)} mixtures.")
        return source

    def _score(self, X: Any, wanted: Wanted) -> Array:
        scorer = Scorer(self._components(), "Mixture")
        return records.apply(self._without_batch, scorer.batched(self._source(X), wanted))

    def _moments(self) -> tuple[Array, Array]:
        with self._place.active():
            stored = self._stored.replace(covariances=self._stored_covariances)
            return mixture_moments(stored.map(widened))

    def _columns(self, columns: Any) -> np.ndarray:
        chosen, width = np.atleast_1d(to_numpy(columns)), self.n_features
        whole = chosen.ndim == 1 and chosen.size and chosen.dtype.kind in "iu"
        within = whole and -width <= chosen.min() and chosen.max() < width
        if not within or len(set(chosen % width)) < chosen.size:
            raise ValueError(f"columns must be different indices under {width}; got {columns!r}.")
        return chosen.astype(np.int64) % width
