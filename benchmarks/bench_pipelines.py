"""What torch pipelines use, each beside the plain work that it should cost little more than."""

from functools import partial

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


@pytest.mark.parametrize("n_components", [64, 512])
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
