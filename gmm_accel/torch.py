"""A Gaussian mixture as a torch module, and rows that are spread over ranks."""

from collections.abc import Callable
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor, distributions, nn

from ._arrays.place import HOST, Place, dtype_of, is_compiling, is_recorded
from ._arrays.random import RandomState, seed_for
from ._arrays.validation import check_number, working_dtype
from ._core.block import Block
from ._core.covariance import LOW_RANK, covariance_type_named
from ._core.engine import Wanted
from ._core.families.gaussian import gaussians
from ._core.forms import DENSE
from ._core.observations.exact import score_rows
from ._core.parameters import Parameters
from ._estimators.gaussian import GaussianMixture
from ._estimators.watching import Progress
from ._fitting.scoring import Scorer
from ._mixture import Mixture
from ._sources.array import ArraySource
from ._sources.base import Deferred
from ._sources.sharded import sharded

__all__ = ["GaussianMixtureLayer", "sharded"]

_LEAST_LOGIT = -1e4  # stands for a weight of zero, and keeps weight decay finite


class GaussianMixtureLayer(nn.Module):
    """A Gaussian mixture whose `forward` is the log-density of each row.

    Its parameters are unconstrained, so any optimiser keeps it a valid mixture:

    - `logits` (K,): the weights are their softmax.
    - `means` (K, D).
    - `factors`, shaped like scikit-learn's `precisions_cholesky_`. The diagonal holds logarithms,
      and nothing below it is read.

    Parameters
    ----------
    n_components, n_features : int
    covariance_type : str
        "full", "tied", "diag", "spherical", "tied_diag" or "tied_spherical".
    device, dtype : optional

    Examples
    --------
    >>> import torch
    >>> from gmm_accel.torch import GaussianMixtureLayer
    >>> layer = GaussianMixtureLayer(1, 1).fit(torch.tensor([[-1.0], [1.0]]))
    >>> round(layer(torch.zeros(1)).item(), 3)
    -0.919
    """

    def __init__(
        self,
        n_components: int,
        n_features: int,
        covariance_type: str = "full",
        *,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_number("n_components", n_components, 1, whole=True)
        check_number("n_features", n_features, 1, whole=True)
        if (kind := covariance_type_named(covariance_type)) is LOW_RANK or not kind.linear:
            raise ValueError(
                f"The layer has no covariance_type={covariance_type!r}: gradient steps would leave "
                "its constraint. Fit a GaussianMixture, and call its mixture_.log_prob."
            )
        shape = kind.shape(n_components, n_features)
        self.n_components, self.n_features = n_components, n_features
        self.covariance_type = covariance_type
        self.logits = nn.Parameter(torch.empty(n_components, device=device, dtype=dtype))
        self.means = nn.Parameter(torch.empty(n_components, n_features, device=device, dtype=dtype))
        self.factors = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        # For `update`: the weight seen so far, then each column's floor. They are the bits of
        # float64 numbers, kept as integers so that .half() does not round them.
        online = torch.empty(1 + n_features, device=device, dtype=torch.int64)
        self.register_buffer("_online", online)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Equal weights, unit covariances and random means, with no rows seen."""
        nn.init.normal_(self.means)
        for tensor in (self.logits, self.factors, self._online):
            nn.init.zeros_(tensor)

    @classmethod
    def from_mixture(cls, mixture: Mixture) -> Self:
        """A layer with a copy of a mixture, in its dtype and on its device.

        Parameters
        ----------
        mixture : Mixture
            One, of normal components and with no background.

        Returns
        -------
        GaussianMixtureLayer
        """
        if not isinstance(mixture, Mixture) or mixture._batched:
            raise TypeError("from_mixture takes one Mixture, such as model.mixture_ or batch[0].")
        if not mixture._is_normal:
            raise ValueError("The layer needs normal components, and no background.")
        mixture = mixture.to("torch")._in_full()
        size, means = (mixture.n_components, mixture.n_features), mixture.means
        layer = nn.utils.skip_init(
            cls, *size, mixture.covariance_type, device=means.device, dtype=means.dtype
        )
        layer._assign(mixture, torch.zeros(1 + mixture.n_features, dtype=torch.float64))
        return layer

    def forward(self, x: Tensor) -> Tensor:
        """The log-density of each row.

        Parameters
        ----------
        x : tensor (..., D)

        Returns
        -------
        tensor (...)
        """
        return self._score(x, "log_density")

    def responsibilities(self, x: Tensor) -> Tensor:
        """Each component's probability given each row.

        Parameters
        ----------
        x : tensor (..., D)

        Returns
        -------
        tensor (..., K)
        """
        return self._score(x, "responsibilities")

    def sample(self, n: int = 1, random_state: RandomState = None) -> tuple[Tensor, Tensor]:
        """Draw rows, without gradients.

        Parameters
        ----------
        n, random_state
            As for `rsample`.

        Returns
        -------
        rows : tensor (n, D)
        labels : tensor (n,)
        """
        return self.mixture.sample(n, seed_for(random_state, Place.of(self.means)))

    def rsample(self, n: int = 1, random_state: RandomState = None) -> Tensor:
        """Draw rows whose gradients in `means` and `factors` are unbiased. None reach `logits`.

        Parameters
        ----------
        n : int
        random_state : None, int, Generator or RandomState
            None follows ``torch.manual_seed``.

        Returns
        -------
        tensor (n, D)
        """
        return self.mixture.rsample(n, random_state)

    @property
    def mixture(self) -> Mixture:
        """The `Mixture` that the layer is just now. Gradients flow back through it."""
        log_weights, means, factors = self._stored()
        stored = Parameters(weights=log_weights.exp(), means=means.clone(), factors=factors)
        kind = covariance_type_named(self.covariance_type)
        return Mixture._trusted(kind, stored, batched=False, logs=log_weights)

    def distribution(self) -> distributions.MixtureSameFamily:
        """The same mixture as one of torch's own distributions.

        Returns
        -------
        torch.distributions.MixtureSameFamily
        """
        log_weights, means, factors = (part[0] for part in self._stored())
        if factors.ndim == 3:
            normals = distributions.MultivariateNormal(means, scale_tril=DENSE.invert(factors).mT)
        else:
            normals = distributions.Independent(distributions.Normal(means, 1 / factors), 1)
        choice = distributions.Categorical(logits=log_weights)
        return distributions.MixtureSameFamily(choice, normals)

    def fit(
        self,
        x: Any,
        *,
        sample_weight: Any = None,
        local: bool = False,
        group: Any = None,
        callback: Callable[[Progress], Any] | None = None,
        validation: Any = None,
        **settings: Any,
    ) -> Self:
        """Fit by EM, in place. With several ranks, all call this and fit their rows together.

        Parameters
        ----------
        x : tensor (..., D), or `batches`
        sample_weight : tensor (...), optional
        local : bool
            Fit this rank's rows alone.
        group : ProcessGroup, optional
        callback, validation
            As for `GaussianMixture.fit`.
        **settings
            Those of `GaussianMixture`.

        Returns
        -------
        self
        """
        settings["random_state"] = seed_for(settings.get("random_state"), Place.of(self.means))
        model = self._estimator(settings, resume=settings.get("warm_start", False))
        if isinstance(validation, Tensor) and validation.ndim > 2:
            validation = validation.flatten(0, -2)
        rows = self._rows(x, sample_weight, local, group)
        return self._take_over(model.fit(*rows, callback=callback, validation=validation))

    def update(
        self,
        x: Any,
        *,
        sample_weight: Any = None,
        step: float | None = None,
        local: bool = False,
        group: Any = None,
        **settings: Any,
    ) -> Self:
        """One step of online EM on a mini-batch, from the layer's parameters and in place.

        Parameters
        ----------
        x, sample_weight, local, group, **settings
            As for `fit`.
        step : float in (0, 1], optional
            As for `GaussianMixture.partial_fit`.

        Returns
        -------
        self
        """
        model = self._estimator(settings, resume=True)
        return self._take_over(
            model.partial_fit(*self._rows(x, sample_weight, local, group), step=step)
        )

    def extra_repr(self) -> str:
        return f"{self.n_components}, {self.n_features}, covariance_type={self.covariance_type!r}"

    def _stored(self) -> tuple[Tensor, Tensor, Tensor]:
        """Log-weights, means and precision factors as a batch of one, in at least float32."""
        dtype = torch.promote_types(self.means.dtype, torch.float32)
        logits, means, free = (
            part.to(dtype)[None] for part in (self.logits, self.means, self.factors)
        )
        kind = covariance_type_named(self.covariance_type)
        free = kind.expand(free, self.n_features)
        factors = kind.form.from_diagonal(kind.form.diagonal(free).exp())
        if kind.form is DENSE:
            factors = factors + free.triu(1)
        return logits.log_softmax(-1), means, factors

    def _score(self, x: Tensor, wanted: Wanted) -> Tensor:
        self._check(x)
        rows, place = x.reshape(1, -1, self.n_features), Place("torch", x.device)
        with torch.autocast(x.device.type, enabled=False):
            components = gaussians(*self._stored())
            if is_compiling() or is_recorded(x, *self.parameters()) or x.numel() == 0:
                dtype = working_dtype(dtype_of(x), place)
                result = score_rows(components.rounded(dtype), Block(rows=rows), wanted, dtype)
            else:
                source = ArraySource(Block(rows=rows))
                result = Scorer(components, type(self).__name__).batched(source, wanted)
        return result.reshape((*x.shape[:-1], *result.shape[2:]))

    def _check(self, x: Tensor) -> None:
        if not isinstance(x, Tensor) or x.is_complex():
            raise TypeError(
                f"x must be a real tensor; got {getattr(x, 'dtype', '')} {type(x).__name__}."
            )
        if x.ndim == 0 or x.shape[-1] != self.n_features:
            raise ValueError(
                f"x must end in {self.n_features} features; its shape is {tuple(x.shape)}."
            )
        if x.device != self.means.device:
            raise ValueError(
                f"x is on device {x.device}, but the layer is on {self.means.device}. "
                "Move one with .to()."
            )

    def _rows(self, x: Any, weights: Any, local: bool, group: Any) -> tuple[Any, None, Any]:
        """The arguments of an estimator's `fit`."""
        distributed = not local and dist.is_available() and dist.is_initialized()
        together = distributed and dist.get_world_size(group) > 1
        if isinstance(x, Tensor):
            if not together:  # there, a wrong shard must raise on every rank at once
                self._check(x)
            if x.ndim > 2:
                x = x.flatten(0, -2)
                weights = weights if weights is None else torch.as_tensor(weights).flatten()
            if together:
                return sharded(x, sample_weight=weights, group=group), None, None
        elif not isinstance(x, Deferred):
            self._check(x)
        return x, None, weights

    @torch.no_grad()
    def _estimator(self, settings: dict[str, Any], *, resume: bool) -> GaussianMixture:
        model = GaussianMixture(self.n_components, covariance_type=self.covariance_type, **settings)
        model._covariances_suffice = True
        if resume:
            log_weights, means, factors = self._stored()
            model.weights_, model.means_ = log_weights[0].exp(), means[0]
            model.precisions_cholesky_ = model._kind.squeeze(factors)[0]
            online = HOST.put(self._online).view("float64")
            if online[0]:
                model.n_samples_seen_ = float(online[0])
                model._floor = online[1:].copy() if online[1] else None
            elif not (self.logits.any() or self.factors.any()):  # neither trained nor imported
                model.n_samples_seen_ = 0.0
        return model

    def _take_over(self, model: GaussianMixture) -> Self:
        if model._has_background:
            raise ValueError("The layer has no background. Fit a GaussianMixture for that.")
        if model.n_features_in_ != self.n_features:
            raise ValueError(
                f"x must end in {self.n_features} features; it has {model.n_features_in_}."
            )
        floor = [0.0] * self.n_features if model._floor is None else model._floor
        online = torch.tensor([model.n_samples_seen_, *floor], dtype=torch.float64)
        self._assign(model.mixture_.to("torch"), online)
        return self

    @torch.no_grad()
    def _assign(self, mixture: Mixture, online: Tensor) -> None:
        kind, factors = mixture._kind, mixture._stored_factors
        free = kind.form.from_diagonal(kind.form.diagonal(factors).log())
        self.factors.copy_(kind.squeeze(free + factors.triu(1) if kind.form is DENSE else free)[0])
        self.logits.copy_(mixture.weights.log().clamp(min=_LEAST_LOGIT))
        self.means.copy_(mixture.means)
        self._online.copy_(online.view(torch.int64))
