"""Mixtures that a network outputs, reparameterised draws, and export."""

import pickle

import numpy as np
import pytest

import gmm_accel as ga
from tests.helpers import KINDS, blobs, error, host, start_for
from tests.mixture.test_components import mixture_of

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


def test_cholesky_factors_are_never_multiplied_out():
    """In float32, most of these products are not positive definite."""
    torch.manual_seed(0)
    logits, means, free = torch.randn(40, 2), torch.randn(40, 2, 12), torch.randn(40, 2, 12, 12)
    roots = (free.tril(-1) + torch.diag_embed(0.1 + torch.rand(40, 2, 12) / 2)).requires_grad_()
    assert torch.linalg.cholesky_ex(roots @ roots.mT)[1].any(1).float().mean() > 0.5
    head = ga.Mixture.from_logits(logits, means, scale_tril=roots + free.triu(1))
    own, y = torch.distributions, torch.randn(40, 12)
    normals = own.MultivariateNormal(means.double(), scale_tril=roots.double())
    wanted = own.MixtureSameFamily(own.Categorical(logits=logits.double()), normals).log_prob(y)
    for found in (head.log_prob_each(y), head.log_prob(y).diagonal()):
        assert error(found / wanted, torch.ones(40)) < 1e-3
    gradients = [
        torch.autograd.grad(each.neg().log().sum(), roots)[0].tril()
        for each in (head.log_prob_each(y), wanted)
    ]
    assert error(*gradients) < 1e-3
    rows = head[3].to(torch.float64).rsample(20_000, 0)
    assert error(rows.T.cov(), head[3].covariance()) < 0.05
    assert head.quantile(0.5).isfinite().all()


@pytest.mark.parametrize("form", ["covariances", "scale_tril", "tied", "low_rank"])
def test_any_leading_axes_give_the_flat_batchs_results(xp, form):
    logits, means, covariances = (part[[0, 1, 2, 3, 4, 0]] for part in outputs("full"))
    roots = np.linalg.cholesky(covariances)
    given = {
        "covariances": {"covariances": covariances},
        "scale_tril": {"scale_tril": roots + np.triu(np.ones((3, 3)), 1)},
        "tied": {"scale_tril": roots[:, 0]},
        "low_rank": {"covariances": np.ones((6, 2, 3)), "loadings": roots[..., :2]},
    }[form] | {"logits": logits, "means": means}
    if form == "tied":
        covariances = covariances[:, [0, 0]]
    if form == "low_rank":
        covariances = np.eye(3) + roots[..., :2] @ roots[..., :2].mT

    def folded(part):
        return xp(part.reshape(2, 3, *part.shape[1:]))

    kind = form if form in ("tied", "low_rank") else "full"
    head = ga.Mixture.from_logits(**{n: folded(a) for n, a in given.items()}, covariance_type=kind)
    flat, sets = ga.Mixture.from_logits(logits, means, covariances), X.reshape(6, 10, 3)
    uses = [
        lambda m, put: m.log_prob_each(put(X[:6])), lambda m, put: m.log_prob(put(sets)),
        lambda m, put: m.top_components(put(sets), 1)[1], lambda m, put: m.covariance(),
        lambda m, put: m.cdf(put(sets)), lambda m, put: m.statistics(put(sets)).first,
        lambda m, put: m.condition([1], put(X[:6, :1])).mean(), lambda m, put: m.mode(),
        lambda m, put: ga.em_step(put(sets), m, reg_covar=0.1)[1],
        lambda m, put: m.tail_probability(put(sets), n=99),
        lambda m, put: m.marginal([2]).quantile([0.3]), lambda m, put: m.weights,
    ]  # fmt: skip
    for use in uses:
        assert error(use(head, folded), folded(use(flat, np.asarray))) < 1e-8
    assert (head.batch_shape, len(head), head.rsample(4, 0).shape) == ((2, 3), 2, (2, 3, 4, 3))
    mask = np.arange(6) % 4 == 1
    assert error(head[folded(mask)].log_prob(xp(X)), flat.log_prob(X)[mask]) < 1e-10
    assert error(pickle.loads(pickle.dumps(head.to("numpy")))[1, -1].mean(), flat[5].mean()) < 1e-12
    with pytest.raises(ValueError, match=r"X must have shape \(2, 3, 10, 3\)"):
        head.log_prob(xp(sets))


@pytest.mark.parametrize("form", ["scale_tril", "low_rank"])
def test_heads_of_factors_compile_and_have_gradients(form):
    logits, means, covariances = outputs("full")

    def loss(x, logits, means, roots):
        if form == "scale_tril":
            head = ga.Mixture.from_logits(logits[None], means[None], scale_tril=roots[None])
        else:
            parts = logits[None], means[None], roots[None, ..., 2].exp(), form
            head = ga.Mixture.from_logits(*parts, loadings=roots[None, ..., :2])
        return head.log_prob_each(x[None]), head

    inputs = leaves([X[:5], logits, means, np.linalg.cholesky(covariances)])
    assert torch.autograd.gradcheck(lambda *parts: loss(*parts)[0], inputs, fast_mode=True)

    def drawn(*parts):
        scores, head = loss(*parts)
        return scores, head.rsample(5000)

    scores, rows = torch.compile(drawn, fullgraph=True, backend="eager")(*inputs)
    wanted, head = loss(*inputs)
    assert error(scores, wanted) < 1e-10
    assert error(rows.var(2), head.covariance().diagonal(0, 2, 3)) < 0.15


def test_to_takes_torchs_forms():
    mixture = ga.Mixture(*start_for(X, 2))
    means = torch.tensor(mixture.means, requires_grad=True)
    tracked = ga.Mixture(mixture.weights, means, mixture.covariances)
    for moved in (
        mixture.to(torch.float32), mixture.to("cpu", torch.float32), mixture.to(torch.zeros(1)),
        mixture.to("torch", dtype="float32"), mixture.to(torch.device("cpu"), np.float32),
        tracked.to("cpu").to(dtype=torch.float32),
    ):  # fmt: skip
        assert moved.means.dtype == moved.covariances.dtype == torch.float32
        assert error(moved.log_prob(X), mixture.log_prob(X)) < 1e-5
    assert moved.means.requires_grad
    assert mixture.to("cpu").to(np.float32).means.dtype == np.float32
    with pytest.raises(ValueError, match="float32 or float64; got float16"):
        mixture.to(torch.float16)
    with pytest.raises(ValueError, match="'cuda:99' is not available"):
        tracked.to("cuda:99")


def test_wrong_shapes_are_named():
    logits, means, covariances = outputs("diag")
    with pytest.raises(ValueError, match=r"logits must have shape \(5, 2\)"):
        ga.Mixture.from_logits(logits.T, means, covariances, "diag")
    head = ga.Mixture.from_logits(logits, means, covariances, "diag")
    with pytest.raises(ValueError, match=r"one row for each member.*\(5, 3\)"):
        head.log_prob_each(X)
    with pytest.raises(ValueError, match="needs a batch"):
        head[0].log_prob_each(X[:1])
    with pytest.raises(TypeError, match="either covariances or scale_tril"):
        ga.Mixture.from_logits(logits, means)
    with pytest.raises(ValueError, match="low-rank Mixture takes"):
        ga.Mixture.from_logits(logits, means, covariances, "low_rank")
    with pytest.raises(ValueError, match="scale_tril is for dense types"):
        ga.Mixture.from_logits(logits, means, covariance_type="diag", scale_tril=covariances)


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


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_the_older_exporter_takes_a_frozen_layer(kind, tmp_path):
    pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    mixture, example = ga.Mixture(*start_for(X, 2, kind), kind), torch.randn(300_000, 3)
    layer = GaussianMixtureLayer.from_mixture(mixture).float().requires_grad_(False)
    names = {"input_names": ["x"], "dynamic_axes": {"x": {0: "rows"}}}
    torch.onnx.export(
        layer, (example,), path := str(tmp_path / "layer.onnx"), dynamo=False, **names
    )
    (found,) = runtime.InferenceSession(path).run(None, {"x": X.astype("float32")})
    assert error(found, mixture.log_prob(X)) < 1e-5
