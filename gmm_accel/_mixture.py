"""The public `Mixture`: parameters alone, and what follows from them."""

import operator
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ._arrays import records
from ._arrays.backends import choose_place
from ._arrays.place import HOST, Array, Place, cast, detached, dtype_of, to_numpy, widened
from ._arrays.random import RandomState, generator
from ._arrays.validation import as_array, check_number, check_shape, working_dtype
from ._core.checks import check_finite, check_shapes, check_weights, checked_factors
from ._core.conditioning import conditioned, submatrices
from ._core.covariance import CovarianceType, covariance_type_named
from ._core.parameters import Components, Parameters, gaussians, log_weights, overall_moments
from ._core.sampling import sample
from ._engines.base import Wanted
from ._fitting.scoring import Scorer
from ._sources.array import ArraySource
from ._sources.base import Target


class Mixture:
    """A Gaussian mixture, or a batch of them along a leading axis. Treat it as immutable.

    `weights` (K,), `means` (K, D) and `covariances` have scikit-learn's shapes. They are kept in
    the array type, on the device and in the dtype of the means. On torch, gradients reach each.
    """

    def __init__(
        self, weights: Any, means: Any, covariances: Any, covariance_type: str = "full"
    ) -> None:
        kind = covariance_type_named(covariance_type)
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
        self._weights, self._means = self._with_batch(weights), self._with_batch(means)
        self._covariances = kind.expand(self._with_batch(covariances), means.shape[-1])
        check_weights(self._weights, "weights", 1e-4 if "16" not in dtype_of(given[2]) else 1e-2)
        check_finite(detached(means), "means")
        with place.active():
            self._factors = checked_factors(kind.form, widened(self._covariances), "covariances")
        if getattr(covariances, "requires_grad", False):
            self._factors = None  # each use needs its own graph, and an optimiser's latest values

    @classmethod
    def _trusted(cls, kind: CovarianceType, stored: Parameters, *, batched: bool) -> "Mixture":
        """A mixture from sound stored parameters. The covariances or the factors may be None."""
        self = cls.__new__(cls)
        self._kind, self._batched = kind, batched
        self._weights, self._means, self._covariances, self._factors = stored
        return self

    @property
    def covariance_type(self) -> str:
        return self._kind.name

    @property
    def n_components(self) -> int:
        return self._means.shape[1]

    @property
    def n_features(self) -> int:
        return self._means.shape[2]

    @property
    def weights(self) -> Array:
        return self._as_given(self._weights)

    @property
    def means(self) -> Array:
        return self._as_given(self._means)

    @property
    def covariances(self) -> Array:
        return self._as_given(self._kind.squeeze(self._stored_covariances))

    def log_prob(self, X: Any) -> Array:
        """The log-density of each row: (N,), or for a batch (B, N) from (N, D) or (B, N, D)."""
        return self._score(X, "log_density")

    def responsibilities(self, X: Any) -> Array:
        """Each component's probability given each row: (N, K), or for a batch (B, N, K)."""
        return self._score(X, "responsibilities")

    def sample(self, n: int = 1, random_state: RandomState = None) -> tuple[Array, Array]:
        """`n` rows in mixed order, and the component that each came from."""
        check_number("The number of samples", n, 1, whole=True)
        with self._place.active():
            stored = self._weights, self._means, self._stored_factors
            weights, means, factors = map(detached, stored)
            rows, labels = sample(weights, means, factors, n, generator(random_state))
        return self._as_given(rows), self._without_batch(labels)

    def mean(self) -> Array:
        """The mean (D,) of the whole mixture."""
        return self._as_given(self._moments()[0])

    def covariance(self) -> Array:
        """The covariance (D, D) of the whole mixture, whatever the type of its components."""
        return self._as_given(self._moments()[1])

    def marginal(self, columns: Sequence[int]) -> "Mixture":
        """The mixture of these columns alone, in this order."""
        kept = self._place.put(self._columns(columns))
        covariances = submatrices(self._stored_covariances, self._means, kept)
        stored = Parameters(self._weights, records.pick(self._means, kept, -1), covariances, None)
        return Mixture._trusted(self._kind, stored, batched=self._batched)

    def condition(self, columns: Sequence[int], values: Any) -> "Mixture":
        """The mixture of the other columns, given that these have the values.

        Values (M, C) give a batch of M mixtures, and (C,) gives one. The result follows the values.
        """
        given, values = self._columns(columns), as_array(values, "values")
        if len(given) == self.n_features:
            raise ValueError("columns names every column, so none is left to have a mixture.")
        single = values.ndim == 1 and values.shape[0] == len(given)
        if values.ndim == 1:
            values = values[None, :] if single else values[:, None]
        n_values = self._means.shape[0] if self._batched and not single else None
        check_shape(values, (n_values or (*values.shape, 1)[0], len(given)), "values")
        check_finite(detached(values), "values")
        place = Place.of(values) if Place.of(values) != HOST else self._place
        with place.active():
            stored = conditioned(self._parameters(place), given, place.put(values, place.wide))
        mixture = Mixture._trusted(self._kind, stored, batched=self._batched or not single)
        own = Place.of(values) == place and "float" in dtype_of(values)
        return mixture._at(place, working_dtype(dtype_of(values if own else self._means), place))

    def to(self, backend: str | None = None, device: Any = None) -> "Mixture":
        """The same mixture on another backend or device."""
        place = choose_place(backend, device, self._place)
        return self._at(place, working_dtype(dtype_of(self._means), place))

    def __len__(self) -> int:
        if not self._batched:
            raise TypeError("This is one mixture, not a batch of them.")
        return self._means.shape[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int | slice) -> "Mixture":
        members = np.arange(len(self))[index if isinstance(index, slice) else operator.index(index)]
        parts = (
            None if part is None else records.pick(part, members.reshape(-1))
            for part in self._parts
        )
        return Mixture._trusted(self._kind, Parameters(*parts), batched=members.ndim == 1)

    def __repr__(self) -> str:
        batch = f"batch={len(self)}, " if self._batched else ""
        return (
            f"Mixture({batch}n_components={self.n_components}, n_features={self.n_features}, "
            f"covariance_type={self.covariance_type!r}, {dtype_of(self._means)}, {self._place})"
        )

    @property
    def _place(self) -> Place:
        return Place.of(self._means)

    @property
    def _parts(self) -> Parameters:
        return Parameters(self._weights, self._means, self._covariances, self._factors)

    @cached_property
    def _stored_covariances(self) -> Array:
        if self._covariances is not None:
            return self._covariances
        return self._kind.form.covariances(widened(self._factors))

    @property
    def _stored_factors(self) -> Array:
        if self._factors is not None:
            return self._factors
        form, covariances = self._kind.form, widened(self._covariances)
        return form.factorise((covariances + form.transpose(covariances)) / 2)[0]

    def _parameters(self, place: Place) -> Parameters:
        """The stored parameters at a place, in its widest dtype."""
        stored = self._weights, self._means, self._stored_covariances, self._stored_factors
        return Parameters(*[place.put(part, place.wide) for part in stored])

    def _components(self) -> Components:
        weights, means, factors = map(widened, (self._weights, self._means, self._stored_factors))
        return gaussians(log_weights(weights), means, factors)

    def _at(self, place: Place, dtype: str) -> "Mixture":
        parts = (None if part is None else place.put(part, dtype) for part in self._parts)
        return Mixture._trusted(self._kind, Parameters(*parts), batched=self._batched)

    def _with_batch(self, part: Array) -> Array:
        return part if self._batched else part[None, ...]

    def _without_batch(self, stored: Array) -> Array:
        return stored if self._batched else stored[0, ...]

    def _as_given(self, stored: Array) -> Array:
        return self._without_batch(cast(stored, dtype_of(self._means)))

    def _source(self, X: Any, sample_weight: Any = None) -> ArraySource:
        source = ArraySource.of(X, sample_weight, Target(), (2, 3) if self._batched else (2,))
        if (n_sets := source.whole.rows.shape[0]) not in (1, self._means.shape[0]):
            raise ValueError(f"X holds {n_sets} data sets, but the batch has {len(self)} mixtures.")
        return source

    def _score(self, X: Any, wanted: Wanted) -> Array:
        with self._place.active():
            scorer = Scorer(self._components(), "Mixture")
        return self._without_batch(scorer.batched(self._source(X), wanted))

    def _moments(self) -> tuple[Array, Array]:
        covariances = self._kind.form.dense(widened(self._stored_covariances))
        return overall_moments(widened(self._weights), widened(self._means), covariances)

    def _columns(self, columns: Any) -> np.ndarray:
        chosen, width = np.atleast_1d(to_numpy(columns)), self.n_features
        whole = chosen.ndim == 1 and chosen.size and chosen.dtype.kind in "iu"
        within = whole and -width <= chosen.min() and chosen.max() < width
        if not within or len(set(chosen % width)) < chosen.size:
            raise ValueError(f"columns must be different indices under {width}; got {columns!r}.")
        return chosen.astype(np.int64) % width
