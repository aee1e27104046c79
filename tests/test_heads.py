"""Mixtures that a network outputs, reparameterised draws, and export."""

import pickle

import numpy as np
import pytest

import gmm_accel as ga
from tests.helpers import KINDS, blobs, error, host, start_for
from tests.test_components import mixture_of

torch = pytest.importorskip("torch")
from gmm_accel.torch import GaussianMixtureLayer  # noqa: E402

X = blobs(n=60, gap=5)[0]


def outputs(kind):
    """Logits, means and covariances of five mixtures."""
    each = [start_for(X, 2, kind, seed) for seed in range(5)]
    weights, means, covariances = map(np.stack, zip(*each, strict=True))
    return np.log(weights) + 7, means, covariances


def leaves(parts, dtype=torch.float64):
    return [torch.tensor(part, dtype=dtype, requires_grad=True) for part in parts]


@pytest.mark.parametrize("kind", KINDS)
def test_each_member_scores_its_own_row(xp, kind):
    logits, means, covariances = outputs(kind)
    wanted = [
        ga.reference.e_step(X[b : b + 1], np.exp(logits[b] - 7), means[b], covariances[b], kind)[1]
        for b in range(5)
    ]
    head = ga.Mixture.from_logits(xp(logits), xp(means), xp(covariances), kind)
    checked = ga.Mixture(head.weights, head.means, head.covariances, kind)
    for batch in (head, checked):
        assert xp.owns(found := batch.log_prob_each(xp(X[:5])))
        assert error(found, np.ravel(wanted)) < 1e-12
    assert error(np.diag(host(head.log_prob(xp(X[:5])))), np.ravel(wanted)) < 1e-12


@pytest.mark.parametrize("name", ["low_rank", "background"])
def test_other_families_score_their_own_rows_and_draw(name):
    batch = mixture_of(name).adapt(X, lengths=[20, 40])
    assert error(batch.log_prob_each(X[:2]), np.diag(batch.log_prob(X[:2]))) < 1e-12
    np.testing.assert_array_equal(batch.rsample(9, 0), batch.sample(9, 0)[0])


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_of_a_head(kind):
    def loss(x, *parts):
        return ga.Mixture.from_logits(*parts, kind).log_prob_each(x)

    assert torch.autograd.gradcheck(loss, leaves([X[:5], *outputs(kind)]), fast_mode=True)


@pytest.mark.parametrize("low", [-95.0, -2000.0])
def test_a_tiny_weight_keeps_its_score_and_its_gradient(low):
    parts = leaves([[[0, low]], [[[0.0], [100.0]]], [[1.0, 1.0]]], torch.float32)
    head, x = ga.Mixture.from_logits(*parts, "spherical"), torch.tensor([[100.0]])
    scores = head.log_prob_each(x), head[0].log_prob(x), head.marginal([0]).log_prob(x)
    for score in scores:
        assert score.item() == pytest.approx(low - 0.9189385)
        (gradient,) = torch.autograd.grad(score.sum(), parts[0], retain_graph=True)
        assert gradient.tolist() == [[-1, 1]]
    assert pickle.loads(pickle.dumps(head.to("numpy"))).log_prob(x).item() == scores[1].item()


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_head_compiles_as_one_graph(kind):
    def loss(x, *parts):
        head = ga.Mixture.from_logits(*parts, kind)
        return head.log_prob_each(x).sum() + head.log_prob(x).sum(), head.rsample(2000)

    inputs = leaves([X[:5], *outputs(kind)], torch.float32)
    torch.manual_seed(0)
    eager, compiled = loss(*inputs), torch.compile(loss, fullgraph=True, backend="eager")(*inputs)
    gradients = (torch.autograd.grad(result[0], inputs) for result in (eager, compiled))
    assert max(map(error, *gradients)) < 1e-4
    assert error(compiled[1].var(1), eager[1].var(1)) < 0.15
    assert compiled[1].requires_grad


def test_a_head_under_autocast_computes_in_float32():
    parts = [part.bfloat16() for part in leaves([X[:5], *outputs("full")])]
    wanted = ga.Mixture.from_logits(*[part.float() for part in parts[1:]]).log_prob_each(parts[0])
    with torch.autocast("cpu"):
        assert torch.equal(ga.Mixture.from_logits(*parts[1:]).log_prob_each(parts[0]), wanted)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_covariance_that_is_none_never_passes_in_silence(xp, kind):
    logits, means, covariances = outputs(kind)
    covariances[3, 1] *= -1
    head = ga.Mixture.from_logits(xp(logits), xp(means), xp(covariances), kind)
    assert np.isnan(host(head.log_prob_each(xp(X[:5])))).tolist() == [0, 0, 0, 1, 0]
    with pytest.raises(ValueError, match=r"positive.*component 1"):
        head.log_prob(xp(X))


def test_wrong_shapes_are_named():
    logits, means, covariances = outputs("diag")
    with pytest.raises(ValueError, match=r"logits must have shape \(5, 2\)"):
        ga.Mixture.from_logits(logits.T, means, covariances, "diag")
    head = ga.Mixture.from_logits(logits, means, covariances, "diag")
    with pytest.raises(ValueError, match=r"one row for each member.*\(5, 3\)"):
        head.log_prob_each(X)
    with pytest.raises(ValueError, match="needs a batch"):
        head[0].log_prob_each(X[:1])


@pytest.mark.parametrize("kind", KINDS)
def test_the_mean_gradient_of_draws_is_the_closed_form(kind):
    """E|x|² is the sum of weight × (|mean|² + trace), which `mean` and `covariance` give."""
    layer = GaussianMixtureLayer.from_mixture(ga.Mixture(*start_for(X, 3, kind), kind))
    exact = layer.mixture.mean().square().sum() + layer.mixture.covariance().trace()
    drawn = layer.rsample(100_000, random_state=0).square().sum(1).mean()
    gradients = (torch.autograd.grad(f, [layer.means, layer.factors]) for f in (drawn, exact))
    assert max(map(error, *gradients)) < 0.03


def test_draws_follow_torchs_seed():
    layer, draws = GaussianMixtureLayer(2, 3), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        draws.append(layer.rsample(4))
    assert torch.equal(draws[0], draws[1])
    assert not torch.equal(draws[0], draws[2])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["full", "tied", "tied_spherical"])
def test_the_layer_exports_to_onnx(kind):
    pytest.importorskip("onnxscript")
    runtime = pytest.importorskip("onnxruntime")
    mixture, x = ga.Mixture(*start_for(X, 2, kind), kind), X.astype("float32")
    layer = GaussianMixtureLayer.from_mixture(mixture).float().eval()
    program = torch.onnx.export(
        layer, (torch.tensor(x[:7]),), dynamic_shapes=[{0: "rows"}], verbose=False
    )
    session = runtime.InferenceSession(program.model_proto.SerializeToString())
    assert error(session.run(None, {"x": x})[0], mixture.log_prob(X)) < 1e-5
