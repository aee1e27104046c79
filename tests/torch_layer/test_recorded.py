"""Scores under autograd, torch's transforms, tracing and compiling, on few rows and on many."""

import copy

import numpy as np
import pytest
from scipy import stats

import gmm_accel as ga
from tests.helpers import KINDS, error

torch = pytest.importorskip("torch")
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

from gmm_accel.torch import GaussianMixtureLayer  # noqa: E402

TYPES = [*KINDS, "low_rank"]
FEW, MANY = 5, 3000  # rows: on both sides of every threshold, for 32 components of 48 columns


def problem(kind, n, dtype=torch.float64, k=32, d=48):
    torch.manual_seed(0)
    layer = GaussianMixtureLayer(k, d, kind, rank=2, dtype=dtype)
    with torch.no_grad():
        for part in (layer.logits, layer.factors):
            part.normal_(std=0.05)
        layer.means *= 0.3
    return layer, layer.sample(n)[0]


def with_gradients(score, layer, x):
    found = score(x := x.clone().requires_grad_())
    return found, *torch.autograd.grad(found.sum(), [x, *layer.parameters()])


def in_float64(layer, x):
    wide = copy.deepcopy(layer).double()
    return with_gradients(wide.distribution().log_prob, wide, x.double())


@pytest.mark.parametrize("n", [FEW, 800])
@pytest.mark.parametrize("kind", TYPES)
def test_scores_and_two_derivatives_equal_torch_distributions(kind, n):
    layer, x = problem(kind, n)
    assert max(map(error, with_gradients(layer, layer, x), in_float64(layer, x))) < 1e-10

    def second(score):
        (first,) = torch.autograd.grad(score(x).sum(), layer.means, create_graph=True)
        return torch.autograd.grad(first.square().sum(), list(layer.parameters()))

    assert max(map(error, second(layer), second(layer.distribution().log_prob))) < 1e-9
    recorded = layer.responsibilities(x), layer.mixture.log_prob(x)
    with torch.no_grad():
        assert max(map(error, recorded, (layer.responsibilities(x), layer(x)))) < 1e-10


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("far", ["all", "half", "one"])
@pytest.mark.parametrize("kind", ["diag", "tied", "low_rank"])
def test_float32_keeps_its_accuracy_far_from_the_origin(kind, far, compiled):
    layer, _ = problem(kind, 1, torch.float32, k=16, d=12)
    moved, distance = {"all": (16, 1e5), "half": (8, 1e4), "one": (1, -1e12)}[far]
    layer.means.data[:moved] += distance
    x = layer.means.detach()[1:].repeat(30, 1) + torch.randn(450, 12)
    torch.compiler.reset()
    score = torch.compile(layer, fullgraph=True, backend="eager") if compiled else layer
    assert max(map(error, with_gradients(score, layer, x), in_float64(layer, x))) < 3e-5


@pytest.mark.parametrize("kind", TYPES)
def test_autograd_keeps_no_row_for_each_component(kind):
    (layer, x), kept = problem(kind, MANY, torch.float32), {}

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        found = layer(x)
    assert found.requires_grad
    assert sum(kept.values()) < 4 * 6 * MANY * (32 + 48) < 4 * MANY * 32 * 48 / 3


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*jit.*deprecated")
@pytest.mark.parametrize(
    ("kind", "n"), [("full", FEW), ("diag", FEW), ("full", 100), ("diag", MANY), ("low_rank", 1000)]
)
@pytest.mark.parametrize("subject", ["layer", "mixture"])
def test_what_is_frozen_can_be_traced_and_transformed(subject, kind, n):
    layer, x = problem(kind, n, torch.float32)
    mixture = layer.requires_grad_(False).mixture
    score = layer if subject == "layer" else lambda rows: mixture.log_prob(rows)
    wanted, ones, forward_ad = score(x), torch.ones_like(x), torch.autograd.forward_ad
    assert error(torch.jit.trace(score, x[1:] + 1, check_trace=False)(x), wanted) < 1e-5
    assert error(make_fx(lambda rows: score(rows))(x + 1)(x), wanted) < 1e-5
    assert error(torch.vmap(score)(x[:, None])[:, 0], wanted) < 1e-5
    assert error(torch.vmap(score)(x[None])[0], wanted) < 1e-5
    slopes = torch.func.grad(lambda rows: score(rows).sum())(x).sum(1)
    assert error(torch.func.jvp(score, (x,), (ones,))[1], slopes) < 1e-4
    with forward_ad.dual_level():
        dual = score(forward_ad.make_dual(x, ones))
        assert error(forward_ad.unpack_dual(dual).tangent, slopes) < 1e-4


@pytest.mark.parametrize("kind", ["diag", "tied"])
def test_an_ensemble_of_layers_is_one_vmap(kind):
    (layer, x), other = problem(kind, 400, torch.float32), GaussianMixtureLayer(32, 48, kind)
    stacked = torch.func.stack_module_state([layer, other])
    found = torch.vmap(lambda state: torch.func.functional_call(layer, state, x))(stacked)
    assert error(found, torch.stack([layer(x), other(x)])) < 1e-5


def test_a_mixture_can_be_made_inside_a_transform():
    def score(means):
        parts = torch.ones(1), means[None], torch.ones(1)
        return ga.Mixture(*parts, "spherical").log_prob(torch.zeros(1, 2)).sum()

    means = torch.tensor([[1.0, 2], [3, 4]])
    assert error(torch.vmap(torch.func.grad(score))(means), -means) < 1e-6


@pytest.mark.parametrize("n", [FEW, MANY])
def test_a_row_whose_distances_overflow_still_gets_a_score_and_probabilities(n):
    layer, x = problem("diag", n, torch.float32)
    x[0] = 1e30
    assert layer(x).isfinite().all()
    assert error(layer.responsibilities(x).sum(1), torch.ones(n)) < 1e-5
    with torch.no_grad(), pytest.raises(ValueError, match="NaN at row 2"):
        layer(x.index_fill(0, torch.tensor(2), torch.nan))


def test_the_gradient_at_a_weight_of_zero():
    weights = torch.tensor([0.6, 0.0, 0.4], dtype=torch.float64, requires_grad=True)
    means, ones = torch.tensor([[-2.0], [0.5], [3.0]]).double(), torch.ones(3).double()
    mixture, x = ga.Mixture(weights, means, ones, "spherical"), means[1:2]
    batch = ga.Mixture(weights[None], means[None], ones[None], "spherical")
    each = stats.norm.pdf(0.5, [-2, 0.5, 3])
    ratios = each / (each @ [0.6, 0, 0.4])
    for score in (
        mixture.log_prob(x),
        batch.log_prob_each(x),
        ga.em_step(x, mixture, reg_covar=1)[1],
    ):
        assert error(torch.autograd.grad(score.sum(), weights)[0], ratios) < 1e-12
    (found,) = torch.autograd.grad(mixture.responsibilities(x)[0, 1], weights)
    assert error(found, ratios * np.eye(3)[1]) < 1e-12


@pytest.mark.parametrize("step", [None, 0.2, 1.0])
@pytest.mark.parametrize("offset", [0.0, 1e4])
@pytest.mark.parametrize("kind", ["diag", "spherical"])
def test_the_direct_update_equals_the_general_one(kind, offset, step, monkeypatch):
    layer, x = problem(kind, 1500, k=6, d=3)
    x = offset + x + 6 * torch.randint(3, (1500, 1))
    general = copy.deepcopy(layer.fit(x[:500], n_init=1, max_iter=5))
    for batch in x[500:].split(250):
        general.update(batch, step=step, engine="portable")
    monkeypatch.setattr("gmm_accel.torch.online_step", None)
    for batch in x[500:].split(250):
        layer.update(batch, step=step)
    assert max(map(error, layer.parameters(), general.parameters())) < 1e-9
    assert torch.equal(layer._online, general._online)


@pytest.mark.parametrize("case", ["lost", "far", "constant"])
def test_unusual_batches_get_the_general_update(case):
    layer, x = problem("diag", 1000, k=4, d=3)
    layer.fit(x[:400], n_init=1, max_iter=5)
    if case == "lost":
        layer.logits.data[0] = -40
    x = {"lost": x, "far": x + 1e9, "constant": x * torch.tensor([1, 0, 1])}[case]
    general = copy.deepcopy(layer).update(x[400:], step=1.0, engine="portable")
    assert error(layer.update(x[400:], step=1.0).factors, general.factors) < 1e-9
    before = copy.deepcopy(layer.state_dict())
    with pytest.raises(ValueError, match="NaN at row 1"):
        layer.update(x.index_fill(0, torch.tensor(1), torch.nan))
    assert all(torch.equal(before[name], part) for name, part in layer.state_dict().items())


def test_a_low_rank_layer_fits_updates_and_converts():
    x = problem("low_rank", 600, k=3, d=6)[1]
    layer = GaussianMixtureLayer(3, 6, "low_rank", rank=2).double().fit(x[:400], random_state=0)
    model = ga.GaussianMixture(3, covariance_type="low_rank", rank=2, random_state=0).fit(x[:400])
    assert error(layer.update(x[400:])(x), model.partial_fit(x[400:]).score_samples(x)) < 1e-8
    restored = GaussianMixtureLayer(3, 6, "low_rank", rank=2).double()
    restored.load_state_dict(GaussianMixtureLayer.from_mixture(model.mixture_).state_dict())
    assert error(restored(x), layer(x)) < 1e-8
    assert restored.fit(x, warm_start=True, max_iter=3)(x).mean() > layer(x).mean()
    with pytest.raises(ValueError, match="rank must be"):
        GaussianMixtureLayer(3, 6, "low_rank")
