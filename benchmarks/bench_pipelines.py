"""What torch pipelines use, each beside the plain work that it should cost little more than."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pytest

import gmm_accel as ga

from .bench_features import compare
from .conftest import Case

pytestmark = pytest.mark.only("native")
COLUMNS = 39  # of speech frames: 13 cepstra and two orders of their differences


def background_model(n_components: int) -> ga.GaussianMixture:
    rng = np.random.default_rng(0)
    model = ga.GaussianMixture(n_components, covariance_type="diag")
    model.weights_ = np.full(n_components, 1 / n_components, "float32")
    model.means_ = rng.normal(size=(n_components, COLUMNS)).astype("float32")
    model.covariances_ = rng.uniform(0.5, 1.5, model.means_.shape).astype("float32")
    return model


def test_top_components(case: Case) -> None:
    model = background_model(2048)
    X, _ = model.sample(int(100_000 * case.options.scale), random_state=0)
    what = f"top_components(X, 5), {len(X):,}×{COLUMNS}, diag, K=2,048"
    ours = partial(model.mixture_.top_components, X, 5)
    compare(case, what, ours, "predict", partial(model.predict, X))
    case.record(show_memory=True)


@pytest.mark.parametrize("n_components", [512])
def test_statistics_of_runs(case: Case, n_components: int) -> None:
    mixture = background_model(n_components).mixture_
    lengths = np.random.default_rng(0).integers(100, 500, int(2000 * case.options.scale))
    X, _ = mixture.sample(int(lengths.sum()), random_state=0)
    what = f"statistics of {len(lengths):,} segments, {len(X):,}×{COLUMNS}, diag, K={n_components}"
    ours = partial(mixture.statistics, X, lengths=lengths)
    compare(case, what, ours, "one pass over all the rows", partial(mixture.statistics, X))


@pytest.mark.parametrize(("batch", "k", "d"), [(256, 5, 2), (4096, 16, 8)])
def test_density_head(case: Case, batch: int, k: int, d: int) -> None:
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    shapes, y = [(batch, k), (batch, k, d), (batch, k, d)], torch.randn(batch, d)
    logits, means, spreads = leaves = [torch.randn(shape, requires_grad=True) for shape in shapes]

    def ours() -> None:
        head = ga.Mixture.from_logits(logits, means, spreads.exp(), "diag")
        torch.autograd.grad(head.log_prob_each(y).mean(), leaves)

    def theirs() -> None:
        own = torch.distributions
        normals = own.Independent(own.Normal(means, spreads.exp()), 1)
        head = own.MixtureSameFamily(own.Categorical(logits=logits), normals)
        torch.autograd.grad(head.log_prob(y).mean(), leaves)

    what = f"A diagonal head, forward and backward, B={batch:,}, K={k}, D={d}"
    compare(case, what, ours, "MixtureSameFamily", theirs)


def test_head_of_cholesky_factors(case: Case) -> None:
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    own, y = torch.distributions, torch.randn(4096, 3)
    roots = torch.eye(3) + 0.1 * torch.randn(4096, 5, 3, 3).tril(-1)
    parts = torch.randn(4096, 5), torch.randn(4096, 5, 3), roots
    logits, means, roots = leaves = [part.requires_grad_() for part in parts]

    def ours() -> None:
        head = ga.Mixture.from_logits(logits, means, scale_tril=roots)
        torch.autograd.grad(head.log_prob_each(y).mean(), leaves)

    def theirs() -> None:
        normals = own.MultivariateNormal(means, scale_tril=roots, validate_args=False)
        head = own.MixtureSameFamily(own.Categorical(logits=logits), normals)
        torch.autograd.grad(head.log_prob(y).mean(), leaves)

    what = "A full head, forward and backward, B=4,096, K=5, D=3"
    compare(case, what, ours, "MixtureSameFamily", theirs)


def scores_by_hand(layer: Any, x: Any) -> Any:
    """A diagonal layer as one would write it, with no care for means far from the origin."""
    precisions, means = (2 * layer.factors).exp(), layer.means
    constants = layer.logits.log_softmax(0) + (layer.factors - means**2 * precisions / 2).sum(1)
    return constants + x @ (means * precisions).T - (x * x) @ precisions.T / 2


def update_by_hand(layer: Any, x: Any, step: float = 0.05) -> None:
    new = step / len(x) * scores_by_hand(layer, x).softmax(1).T
    old = (1 - step) * layer.logits.softmax(0)[:, None]
    weights = old + new.sum(1, keepdim=True)
    squares = (old * ((-2 * layer.factors).exp() + layer.means**2) + new @ (x * x)) / weights
    layer.means.copy_((old * layer.means + new @ x) / weights)
    layer.factors.copy_(-(squares - layer.means**2).log() / 2)
    layer.logits.copy_(weights[:, 0].log())


@pytest.mark.parametrize("use", ["diag", "full", "update", "row"])
def test_layer(case: Case, use: str) -> None:
    layer_of = pytest.importorskip("gmm_accel.torch").GaussianMixtureLayer.from_mixture
    layer = layer_of(background_model(256).mixture_)
    x = layer.sample(4096, random_state=0)[0]
    if use == "diag":
        what = f"The layer, forward and backward, 4,096×{COLUMNS}, diag, K=256"
        ours, theirs = lambda: layer(x), lambda: scores_by_hand(layer, x).logsumexp(1)
        compare(case, what, with_backward(ours), "by hand", with_backward(theirs))
    elif use == "full":
        what = f"The layer, forward and backward, 4,096×{COLUMNS}, full, K=32"
        layer = layer_of(background_model(32).mixture_.affine(np.eye(COLUMNS)))
        ours, theirs = lambda: layer(x), lambda: layer.distribution().log_prob(x)
        compare(case, what, with_backward(ours), "MixtureSameFamily", with_backward(theirs))
    elif use == "update":
        what, batches = f"The layer's update, 256×{COLUMNS}, diag, K=256", cycle(x.split(256))
        other = deepcopy(layer).requires_grad_(False)
        ours, theirs = (
            lambda: layer.update(next(batches)),
            lambda: update_by_hand(other, next(batches)),
        )
        compare(case, what, ours, "by hand", theirs)
    else:
        what, row = f"The layer's score of one row of {COLUMNS}, diag, K=256", x[:1]
        ours = partial(layer.requires_grad_(False), row)
        compare(case, what, ours, "by hand", lambda: scores_by_hand(layer, row).logsumexp(1))


def with_backward(scores: Callable[[], Any]) -> Callable[[], None]:
    return lambda: scores().mean().backward()
