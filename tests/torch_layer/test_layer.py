"""The torch layer, and gradients."""

import copy

import numpy as np
import pytest

import gmm_accel as ga
from tests.conftest import PRESENT
from tests.helpers import KINDS, blobs, error, plain_em, start_for

torch = pytest.importorskip("torch")
from gmm_accel.torch import GaussianMixtureLayer  # noqa: E402

X, LABELS = blobs(n=300, gap=9)


@pytest.fixture(params=["cpu", *["cuda"] * ("torch-cuda" in PRESENT)])
def device(request):
    return request.param


def layer_for(kind, device, dtype=torch.float64):
    mixture = ga.Mixture(*start_for(X, 3, kind), kind)
    return GaussianMixtureLayer.from_mixture(mixture).to(device, dtype)


def rows(device, dtype=torch.float64, n=300):
    return torch.tensor(X[:n], device=device, dtype=dtype)


@pytest.mark.parametrize("kind", KINDS)
def test_forward_equals_torch_distributions_with_and_without_gradients(kind, device):
    layer, x = layer_for(kind, device), rows(device).reshape(5, 60, 3)
    wanted = layer.distribution().log_prob(x)
    assert error(layer(x), wanted) < 1e-12
    with torch.no_grad():
        assert error(layer(x), wanted) < 1e-12
        assert error(layer.mixture.covariances, start_for(X, 3, kind)[2]) < 1e-12
    assert layer.responsibilities(x).shape == (5, 60, 3)
    assert (layer(x[0, 0]).shape, layer(x[:0]).shape) == ((), (0, 60))


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_of_forward(kind, device):
    layer = layer_for(kind, device)
    names, values = zip(*layer.named_parameters(), strict=True)

    def forward(x, *parameters):
        return torch.func.functional_call(layer, dict(zip(names, parameters, strict=True)), x)

    assert torch.autograd.gradcheck(forward, (rows(device, n=4).requires_grad_(), *values))


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_of_em_step_and_log_prob(kind, device):
    inputs = [X[:12], np.linspace(0.5, 2, 12), *start_for(X, 2, kind)]

    def step(x, weights, *parameters):
        mixture, before = ga.em_step(
            x, ga.Mixture(*parameters, kind), sample_weight=weights, reg_covar=0.1
        )
        return mixture.weights, mixture.means, mixture.covariances, before, mixture.log_prob(x[:2])

    tensors = [torch.tensor(part, device=device, requires_grad=True) for part in inputs]
    assert torch.autograd.gradcheck(step, tensors, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_zero_weights_give_finite_gradients(kind, dtype, device):
    parts = [X, np.arange(300) % 2, [0, 0.5, 0.5], *start_for(X, 3, kind)[1:]]
    x, weights, *parameters = inputs = [
        torch.tensor(part, dtype=dtype, device=device, requires_grad=True) for part in parts
    ]
    mixture, before = ga.em_step(x, ga.Mixture(*parameters, kind), sample_weight=weights)
    (before + mixture.log_prob(x).mean()).backward()
    assert all(part.grad.isfinite().all() for part in inputs)
    assert x.grad.abs().sum() > 0


def test_an_optimiser_trains_it_and_frozen_parts_stay(device):
    layer, x = layer_for("full", device, torch.float32), rows(device, torch.float32)
    layer.logits.requires_grad_(False)
    before, logits = layer(x).mean(), layer.logits.clone()
    optimiser = torch.optim.Adam(layer.parameters(), lr=0.1)
    for _ in range(40):
        optimiser.zero_grad()
        (-layer(x).mean()).backward()
        optimiser.step()
    assert layer(x).mean() > before + 0.3
    assert torch.equal(layer.logits, logits)


@pytest.mark.parametrize("kind", KINDS)
def test_fit_and_update_equal_the_estimator_and_survive_a_state_dict(kind, device):
    x = rows(device).requires_grad_()
    layer = GaussianMixtureLayer(3, 3, kind).to(device).double().fit(x[:200], random_state=0)
    model = ga.GaussianMixture(3, covariance_type=kind, random_state=0).fit(x[:200])
    restored = GaussianMixtureLayer(3, 3, kind, device=device, dtype=torch.float64)
    restored.load_state_dict(copy.deepcopy(layer).state_dict())
    assert error(restored.update(x[200:])(x), model.partial_fit(x[200:]).score_samples(x)) < 1e-9
    assert not model.means_.requires_grad


def test_updates_alone_learn_from_a_stream(device):
    torch.manual_seed(0)
    layer, x = GaussianMixtureLayer(3, 3).to(device), rows(device, torch.float32)
    before = layer(x).mean()
    for batch in x.repeat(5, 1).split(50):
        layer.update(batch)
    assert layer(x).mean() > max(before, ga.GaussianMixture().fit(X).score(X) + 0.3)
    assert layer.sample(7)[0].shape == (7, 3)


@pytest.mark.parametrize("kind", ["full", "spherical"])
def test_it_compiles_as_one_graph(kind, device):
    layer, x = layer_for(kind, device, torch.float32), rows(device, torch.float32)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    gradients = [
        torch.autograd.grad(module(x).sum(), layer.factors)[0] for module in (layer, compiled)
    ]
    assert error(*gradients) < 1e-5
    with torch.no_grad():
        assert error(compiled(x[:7]), layer(x[:7])) < 1e-5


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_halves_and_autocast_compute_in_float32(half, device):
    layer, x = layer_for("full", device, torch.float32), rows(device, half)
    wanted = layer(x.float())
    with torch.autocast(device, dtype=half):
        assert torch.equal(layer(x), wanted)
        with torch.no_grad():
            assert error(layer(x), wanted) < 1e-5
        fits = [plain_em(start_for(X, 3)).fit(part) for part in (x, x.float().cpu().numpy())]
    assert fits[0].means_.dtype == torch.float32
    assert error(fits[0].covariances_, fits[1].covariances_) < 1e-5
    assert layer.to(half)(x).dtype == torch.float32


def test_reduced_precision_products_neither_change_the_result_nor_are_changed(device):
    wide = blobs(n=4000, d=64)[0]
    x, model = (
        torch.tensor(wide, device=device).float(),
        plain_em(start_for(wide, 3), engine="portable"),
    )
    wanted = model.fit(wide).covariances_
    torch.set_float32_matmul_precision("medium")
    try:
        assert error(model.fit(x).covariances_, wanted) < 2e-5
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_wrong_width_or_device_is_named():
    layer = GaussianMixtureLayer(2, 3)
    for method in (layer, layer.fit, layer.update):
        with pytest.raises(ValueError, match=r"3 features.*\(5, 4\)"):
            method(torch.zeros(5, 4))
    with pytest.raises(ValueError, match=r"device meta.*cpu"):
        layer(torch.zeros(5, 3, device="meta"))
