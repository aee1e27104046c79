"""The methods of `Mixture` that describe a set of rows, or each segment of one."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from .._arrays.place import Array, Place
from .._arrays.validation import check_choice, check_number
from .._em.scoring import Scorer
from .._model.components import Components
from .._model.covariance import LOW_RANK, unconstrained
from .._model.forms import DENSE
from .._model.parameters import PARTS
from .._model.statistics import Statistics as Sums
from . import adaptation
from .segment_sums import statistics_of
from .stored import Stored

if TYPE_CHECKING:
    from . import Mixture


class Statistics(NamedTuple):
    """What `Mixture.statistics` returns: sums over rows, each weighted by its responsibility.

    Segments, or the members of a batch, add a leading axis.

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


class Segments(Stored):
    def statistics(self, X: Any, *, lengths: Any = None, sample_weight: Any = None) -> Statistics:
        """The Baum-Welch statistics of the rows, or of each segment of them, around the means.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)
        lengths : integers (R,), optional
            Cuts the rows into segments, such as utterances. They sum to N, and any may be zero.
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
            With `lengths`, a batch of one for each segment. It follows the rows' type and device.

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
        shape = self._batch_shape if lengths is None else (stored.means.shape[0],)
        return self._changed(stored, kind, batch_shape=shape, logs=None)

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
        if self._kind.form is DENSE or not self._is_plain:
            raise ValueError(
                "fisher_vectors needs normal components of a diagonal type, such as 'diag', and no "
                f"background; this is {self!r}."
            )
        sums = self._statistics(X, lengths)
        with Place.of(sums.counts).active():
            vectors = adaptation.fisher_vectors(self._like(sums.counts), sums)
            vectors = adaptation.improved(vectors) if improved else vectors
        return self._without_batch(vectors) if lengths is None else vectors

    def _statistics(self, X: Any, lengths: Any, sample_weight: Any = None) -> Sums:
        if self._family.density != "normal":
            raise ValueError(
                "statistics and adapt need normal components: a Student has no such sums. "
                "Weigh the rows by responsibilities(X) instead."
            )
        if self._batch_shape and lengths is not None:
            raise ValueError("lengths needs one mixture, not a batch. Give a batch rows (B, N, D).")
        scorer = Scorer(self._components_for_sums(), "Mixture")
        return statistics_of(scorer, self._source(X, sample_weight), lengths)

    def _components_for_sums(self) -> Components:
        return self._components()
