"""The public `Mixture`: parameters alone, and what follows from them."""

import math
import operator
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._arrays import records
from ._arrays.backends import choose_place
from ._arrays.linalg import at_least, log_softmax
from ._arrays.place import (
    HOST,
    Array,
    Place,
    cast,
    detached,
    dtype_of,
    is_compiling,
    to_numpy,
    widened,
)
from ._arrays.random import RandomState, generator, seed_for
from ._arrays.validation import (
    as_array,
    check_choice,
    check_number,
    check_shape,
    check_width,
    working_dtype,
)
from ._core import adaptation, heads
from ._core.block import Block
from ._core.checks import (
    check_factorised,
    check_finite,
    check_shapes,
    check_weights,
    checked_factors,
)
from ._core.conditioning import conditioned, of_columns
from ._core.covariance import CovarianceType
from ._core.families import LOW_RANK, covariance_type_named, family_of, unconstrained
from ._core.forms import DENSE
from ._core.moments import component_covariances, mixture_moments
from ._core.parameters import Components, Parameters, Uniform, log_weights
from ._core.sampling import sample
from ._core.statistics import Statistics as Sums
from ._engines.base import Wanted
from ._engines.tiles import score_at_once
from ._fitting.rules.rule import PARTS
from ._fitting.runs import statistics_of
from ._fitting.scoring import Scorer
from ._sources.array import ArraySource


class Statistics(NamedTuple):
    """What `Mixture.statistics` returns: sums over rows, each weighted by its responsibility.

    Runs, or the members of a batch, add a leading axis.

    Attributes
    ----------
    counts : array (K,)
    first : array (K, D)
        Of each row's difference from the component's mean.
    second : array (K, D, D), or (K, D) for diagonal and low-rank types
        Of that difference's outer product, or of its square.
    """

    counts: Array
    first: Array
    second: Array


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

    # (B, K), where logits were given: a weight can underflow, and its gradient overflow.
    _exact_log_weights: Array = None

    def __init__(
        self, weights: Any, means: Any, covariances: Any, covariance_type: str = "full"
    ) -> None:
        precise = "16" not in dtype_of(weights := as_array(weights, "weights"))
        kind, stored, batched = _as_stored(covariance_type, weights, means, covariances, "weights")
        check_weights(stored.weights, "weights", 1e-4 if precise else 1e-2)
        check_finite(detached(stored.means), "means")
        with Place.of(stored.means).active():
            factors = checked_factors(kind.form, widened(stored.covariances), "covariances")
        if getattr(stored.covariances, "requires_grad", False):
            factors = None  # each use needs its own graph, and an optimiser's latest values
        self._kind, self._stored, self._batched = kind, stored.replace(factors=factors), batched

    @classmethod
    def from_logits(
        cls, logits: Any, means: Any, covariances: Any, covariance_type: str = "full"
    ) -> "Mixture":
        """A mixture from a network's outputs. Only shapes are checked, so it compiles.

        Parameters
        ----------
        logits : array (K,) or (B, K)
            The weights are their softmax. Gradients stay finite however far apart they lie.
        means, covariances, covariance_type
            As for `Mixture`. Diagonal types take variances, not deviations.

        Returns
        -------
        Mixture

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture.from_logits([2.0, 2.0], [[-1.0], [1.0]], [1.0, 1.0], "spherical").weights
        array([0.5, 0.5])
        """
        kind, stored, batched = _as_stored(covariance_type, logits, means, covariances, "logits")
        place = Place.of(stored.means)
        with place.active():
            logs = log_softmax(stored.weights)
            stored = stored.replace(weights=place.xp.exp(logs))
        return cls._trusted(kind, stored, batched=batched, logs=logs)

    @classmethod
    def _trusted(
        cls, kind: CovarianceType, stored: Parameters, *, batched: bool, logs: Array = None
    ) -> "Mixture":
        """A mixture from sound stored parameters. The covariances or the factors may be None."""
        self = object.__new__(cls)
        self._kind, self._stored, self._batched = kind, stored, batched
        self._exact_log_weights = logs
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

    def log_prob_each(self, X: Any) -> Array:
        """Each member's log-density of its own row, which is a density head's likelihood.

        Only shapes are checked: NaN in a row, or a covariance that is none, gives NaN.

        Parameters
        ----------
        X : array (B, D)

        Returns
        -------
        array (B,)

        Examples
        --------
        >>> import gmm_accel as ga
        >>> means = [[[0.0]], [[5.0]]]
        >>> batch = ga.Mixture.from_logits([[0.0], [0.0]], means, [1.0, 1.0], "tied_spherical")
        >>> batch.log_prob_each([[0.0], [6.0]]).round(2)
        array([-0.92, -1.42])
        """
        if not self._batched:
            raise ValueError("log_prob_each needs a batch of mixtures. For one, call log_prob.")
        rows, stored = as_array(X, "X"), self._stored
        check_shape(rows, (len(self), self.n_features), "X, with one row for each member,")
        place = Place.of(rows)
        dtype = working_dtype(dtype_of(rows), place)
        with place.active():
            if self._is_normal and stored.factors is None:
                parts = self._log_weights, stored.means, stored.covariances, rows
                return heads.log_density_from_covariances(*[place.put(a, dtype) for a in parts])
            components = records.transfer(self._components(), place, place.wide)
            return cast(heads.log_density(components, place.put(rows, place.wide)), dtype)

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

    def component_log_prob(self, X: Any) -> Array:
        """Each component's own log-density, without its weight. It is finite however far a row is.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)

        Returns
        -------
        array (N, K), or for a batch (B, N, K)
            A background has no column.
        """
        unweighted = self._components(self._place.xp.zeros_like(widened(self._stored.weights)))
        return self._score(X, "scores", unweighted.replace(background=None))

    def mahalanobis(self, X: Any) -> Array:
        """Each row's squared distance from each mean, by that covariance or a Student's scale.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)

        Returns
        -------
        array (N, K), or for a batch (B, N, K)

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture([0.5, 0.5], [[-1.0], [1.0]], [1.0, 4.0], "spherical").mahalanobis([[3.0]])
        array([[16.,  1.]])
        """
        own = self._components()
        bare = own.replace(constants=self._place.xp.zeros_like(own.constants), dof=None)
        return at_least(-2 * self._score(X, "scores", bare.replace(background=None)), 0.0)

    def top_components(self, X: Any, k: int) -> tuple[Array, Array]:
        """Each row's most probable components, best first. Nothing N×K is held.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)
        k : int

        Returns
        -------
        indices : array (N, k), or for a batch (B, N, k)
            A background's is -1.
        responsibilities : array of the same shape
            Among all the components, so they sum to at most one.

        Examples
        --------
        >>> import gmm_accel as ga
        >>> three = ga.Mixture([0.2, 0.3, 0.5], [[0.0], [1.0], [9.0]], 1.0, "tied_spherical")
        >>> indices, shares = three.top_components([[0.5]], 2)
        >>> indices, shares.round(2)
        (array([[1, 0]]), array([[0.6, 0.4]]))
        """
        check_number("k", k, 1, whole=True)
        if k > (most := self.n_components + bool(self._stored.background)):
            raise ValueError(f"k must be at most the number of components, {most}; got {k}.")
        top = self._score(X, int(k))
        if not self._stored.background:
            return top.indices, top.responsibilities
        xp = Place.of(top.indices).xp
        return xp.where(top.indices == self.n_components, -1, top.indices), top.responsibilities

    def statistics(self, X: Any, *, lengths: Any = None, sample_weight: Any = None) -> Statistics:
        """The Baum-Welch statistics of the rows, or of each run of them, around the means.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)
        lengths : integers (R,), optional
            Cuts the rows into runs, such as utterances. They sum to N, and any may be zero.
        sample_weight : array (N,) or (B, N), optional

        Returns
        -------
        Statistics
            `counts`, `first` and `second`. What a background takes of a row is in none of them.

        Examples
        --------
        >>> import gmm_accel as ga
        >>> one = ga.Mixture([1.0], [[1.0]], [1.0], "spherical")
        >>> one.statistics([[2.0], [3.0], [0.0]], lengths=[2, 1]).first.ravel()
        array([ 3., -1.])
        """
        sums = self._statistics(X, lengths, sample_weight)
        parts = sums.counts, sums.first, sums.second
        return Statistics(*(map(self._without_batch, parts) if lengths is None else parts))

    def adapt(
        self,
        X: Any,
        *,
        relevance: float = 16.0,
        parts: Collection[str] = ("means",),
        lengths: Any = None,
    ) -> "Mixture":
        """The mixture moved towards some rows, by MAP adaptation (Reynolds et al., 2000).

        Parameters
        ----------
        X, lengths
            As for `statistics`.
        relevance : float
            A component that owns this many rows moves halfway.
        parts : any of "weights", "means" and "covariances"
            Tied and spherical covariances stay so; mclust's further types lose their constraint.

        Returns
        -------
        Mixture
            With `lengths`, a batch of one for each run. It follows the rows' type and device.

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture([1.0], [[0.0]], [1.0], "spherical").adapt([[4.0]] * 16).means
        array([[2.]])
        """
        check_number("relevance", relevance, 0)
        if relevance == 0:
            raise ValueError("relevance must be above 0. For a step of plain EM, call em_step.")
        parts = (parts,) if isinstance(parts, str) else tuple(parts)
        for part in parts:
            check_choice("Each of parts", part, PARTS)
        if "covariances" in parts and self._kind is LOW_RANK:
            raise ValueError("A low-rank mixture adapts only its weights and its means.")
        kind = unconstrained(self._kind) if "covariances" in parts else self._kind
        sums = self._statistics(X, lengths)
        with Place.of(sums.counts).active():
            stored = adaptation.adapted(kind, self._like(sums.counts), sums, relevance, parts)
        return Mixture._trusted(kind, stored, batched=self._batched or lengths is not None)

    def fisher_vectors(self, X: Any, *, lengths: Any = None, improved: bool = True) -> Array:
        """A vector of fixed length for a set of rows, as scikit-image's `fisher_vector` gives.

        Parameters
        ----------
        X, lengths
            As for `statistics`. The mixture must be of a diagonal type.
        improved : bool
            Take signed square roots, and scale to unit length.

        Returns
        -------
        array (K + 2 K D,), or with `lengths` (R, K + 2 K D)
        """
        if self._kind.form is DENSE or not self._is_normal:
            raise ValueError(
                "fisher_vectors needs normal components of a diagonal type, such as 'diag', and no "
                f"background; this is {self!r}."
            )
        sums = self._statistics(X, lengths)
        with Place.of(sums.counts).active():
            vectors = adaptation.fisher_vectors(self._like(sums.counts), sums)
            vectors = adaptation.improved(vectors) if improved else vectors
        return self._without_batch(vectors) if lengths is None else vectors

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

    def rsample(self, n: int = 1, random_state: RandomState = None) -> Array:
        """Draw rows whose gradients in the means and the covariances are unbiased.

        The choice of a component is discrete, so no gradient reaches the weights.

        Parameters
        ----------
        n : int
        random_state : None, int, Generator or RandomState
            On torch, None follows ``torch.manual_seed``, and compiles.

        Returns
        -------
        array (n, D), or for a batch (B, n, D)
        """
        check_number("The number of samples", n, 1, whole=True)
        with self._place.active():
            stored = self._stored.replace(factors=self._stored_factors)
            if is_compiling() and random_state is None and self._is_normal:
                return self._as_given(heads.sample_in_graph(stored, n))
            rng = generator(seed_for(random_state, self._place))
            return self._as_given(sample(stored, n, rng)[0])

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
        kind, logs = unconstrained(self._kind), self._exact_log_weights
        return Mixture._trusted(kind, stored, batched=self._batched, logs=logs)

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
        stored, logs = records.take((self._stored, self._exact_log_weights), members.reshape(-1))
        return Mixture._trusted(self._kind, stored, batched=members.ndim == 1, logs=logs)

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
        arrays["log_weights"] = self._exact_log_weights
        return {"covariance_type": self._kind.name, "batched": self._batched, **arrays}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_kind" in state:  # as release 4e46716 wrote it
            names = "batched", "weights", "means", "covariances", "factors"
            state = {"covariance_type": state["_kind"].name} | {n: state[f"_{n}"] for n in names}
        arrays = dict(state)
        self._kind = covariance_type_named(arrays.pop("covariance_type"))
        self._batched, uniform = arrays.pop("batched"), arrays.pop("background", None)
        self._exact_log_weights = arrays.pop("log_weights", None)
        self._stored = Parameters(**arrays, background=uniform and Uniform(**uniform))

    @property
    def _place(self) -> Place:
        return Place.of(self._stored.means)

    @property
    def _dtype(self) -> str:
        return dtype_of(self._stored.means)

    @property
    def _is_normal(self) -> bool:
        """Whether weights, means and covariances are all that it has."""
        stored = self._stored
        return stored.loadings is None and stored.dof is None and stored.background is None

    @property
    def _log_weights(self) -> Array:
        exact = self._exact_log_weights
        return log_weights(widened(self._stored.weights)) if exact is None else exact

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
        factors, failed = form.factorise(form.symmetric(widened(self._stored.covariances)))
        if is_compiling():
            return self._place.xp.where(form.broadcast(failed), math.nan, factors)
        check_factorised(form, failed, "covariances")  # from_logits did not, or they were trained
        return factors

    def _parameters(self, place: Place) -> Parameters:
        """All the parameters at a place, in its widest dtype."""
        whole = self._stored.replace(
            covariances=self._stored_covariances, factors=self._stored_factors
        )
        if self._exact_log_weights is not None:
            whole = whole.replace(weights=self._place.xp.exp(widened(self._exact_log_weights)))
        return whole.map(lambda part: place.put(part, place.wide))

    def _like(self, array: Array) -> Parameters:
        """The parameters in the place and the dtype of an array. The factors keep their digits."""
        place = Place.of(array)
        wide = self._parameters(place)
        return records.transfer(wide, place, dtype_of(array)).replace(factors=wide.factors)

    def _components(self, log_priors: Array = None) -> Components:
        with self._place.active():
            stored = self._stored.replace(covariances=None, factors=self._stored_factors)
            log_priors = widened(self._log_weights) if log_priors is None else log_priors
            return family_of(self._kind, stored).components(stored.map(widened), log_priors)

    def _at(self, place: Place, dtype: str) -> "Mixture":
        parts = self._stored, self._exact_log_weights
        stored, logs = records.apply(lambda part: place.put(part, dtype), parts)
        return Mixture._trusted(self._kind, stored, batched=self._batched, logs=logs)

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

    def _score(self, X: Any, wanted: Wanted, components: Components | None = None) -> Array:
        components = self._components() if components is None else components
        if is_compiling() and components.projections is None:
            check_width(X.shape[-1], self.n_features, "Mixture")
            block = Block(rows=X if X.ndim == 3 and self._batched else X[None, ...])
            dtype = working_dtype(dtype_of(X), self._place)
            with self._place.active():
                results = score_at_once(block, components.rounded(dtype), wanted, dtype)
        else:
            results = Scorer(components, "Mixture").batched(self._source(X), wanted)
        return records.apply(self._without_batch, results)

    def _statistics(self, X: Any, lengths: Any, sample_weight: Any = None) -> Sums:
        if self._stored.dof is not None:
            raise ValueError(
                "statistics and adapt need normal components: a Student has no such sums. "
                "Weigh the rows by responsibilities(X) instead."
            )
        if self._batched and lengths is not None:
            raise ValueError("lengths needs one mixture, not a batch. Give a batch rows (B, N, D).")
        scorer = Scorer(self._components(), "Mixture")
        return statistics_of(scorer, self._source(X, sample_weight), lengths)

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


def _as_stored(
    covariance_type: str, weights: Any, means: Any, covariances: Any, weights_name: str
) -> tuple[CovarianceType, Parameters, bool]:
    """The type, the parts as a batch in one place and dtype, and whether they were one already."""
    if (kind := covariance_type_named(covariance_type)) is LOW_RANK:
        raise ValueError(
            "A low-rank Mixture comes from an estimator's mixture_. To make one by hand, "
            "assign its weights_, means_, loadings_ and residual_variances_."
        )
    names = weights_name, "means", "covariances"
    parts = [as_array(*named) for named in zip((weights, means, covariances), names, strict=True)]
    places = [Place.of(parts[index]) for index in (1, 2, 0)]  # the means decide first
    place = next((place for place in places if place.backend != "numpy"), HOST)
    parts = [place.put(part, working_dtype(dtype_of(parts[1]), place)) for part in parts]
    check_shapes(kind, parts, names)
    batched = parts[1].ndim == 3
    weights, means, covariances = parts if batched else [part[None, ...] for part in parts]
    covariances = kind.expand(covariances, means.shape[-1])
    return kind, Parameters(weights=weights, means=means, covariances=covariances), batched
