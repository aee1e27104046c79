"""Each component's own scores, and the statistics of runs, against SciPy and textbook formulas."""

import tracemalloc
from functools import cache

import numpy as np
import pytest
from scipy import special, stats

import gmm_accel as ga
from tests.helpers import KINDS, TOLERANCE, blobs, error, host, start_for

X = blobs(n=240, gap=5)[0]
LENGTHS = np.array([0, 120, 1, 7, 0, 50, 55, 7, 0])
RUNS = np.split(X, np.cumsum(LENGTHS)[:-1])
EVERYTHING = ("weights", "means", "covariances")
FAMILIES = ["low_rank", "student", "background", "VEE"]


@cache
def mixture_of(name):
    if name in KINDS:
        return ga.Mixture(*start_for(X, 4, name), name)
    settings = {"n_init": 1, "max_iter": 4, "random_state": 0, "engine": "portable"}
    model = {
        "low_rank": ga.GaussianMixture(4, covariance_type="low_rank", rank=1, **settings),
        "student": ga.StudentMixture(4, dof=5, **settings),
        "background": ga.GaussianMixture(4, background=True, **settings),
        "VEE": ga.GaussianMixture(4, covariance_type="VEE", **settings),
    }
    return model[name].fit(X).mixture_


def matrices(mixture):
    """Every covariance as (K, D, D)."""
    given, kind = host(mixture.covariances), mixture.covariance_type
    k, d = mixture.n_components, mixture.n_features
    if "diag" in kind or "spherical" in kind:
        given = (given[..., None, None] if "spherical" in kind else given[..., None]) * np.eye(d)
    return np.broadcast_to(given, (k, d, d))


def textbook_statistics(mixture, rows, weights=1.0):
    k, d = mixture.means.shape
    responsibilities = mixture.responsibilities(rows)[:, :k] if len(rows) else np.zeros((0, k))
    responsibilities, offsets = (responsibilities.T * weights).T, rows[:, None, :] - mixture.means
    second = np.einsum("nk,nki,nkj->kij", responsibilities, offsets, offsets)
    dense = mixture.covariance_type in ("full", "tied", "VEE")
    return (
        responsibilities.sum(0),
        np.einsum("nk,nki->ki", responsibilities, offsets),
        second if dense else second[:, range(d), range(d)],
    )


@pytest.mark.parametrize("name", KINDS + FAMILIES)
def test_component_scores_equal_scipys(xp, name):
    mixture = mixture_of(name)
    scales = matrices(mixture) * (3 / 5 if name == "student" else 1)
    frozen = [
        stats.multivariate_t(*own, df=5) if name == "student" else stats.multivariate_normal(*own)
        for own in zip(mixture.means, scales, strict=True)
    ]
    offsets = X[:, None, :] - mixture.means
    distances = np.einsum("nki,kij,nkj->nk", offsets, np.linalg.inv(scales), offsets)
    scores = mixture.component_log_prob(xp(X))
    assert xp.owns(scores)
    assert error(scores, np.column_stack([own.logpdf(X) for own in frozen])) < 1e-9
    assert error(mixture.mahalanobis(xp(X)), distances) < 1e-9


@pytest.mark.parametrize("name", ["full", "diag", *FAMILIES[:3]])
def test_top_components_are_the_largest_responsibilities(xp, name):
    mixture = mixture_of(name)
    responsibilities = mixture.responsibilities(X)
    best = np.argsort(-responsibilities, axis=1)[:, :3]
    indices, found = mixture.top_components(xp(X), 3)
    np.testing.assert_array_equal(host(indices), np.where(best == 4, -1, best))
    assert error(found, np.take_along_axis(responsibilities, best, axis=1)) < 1e-9


def test_far_and_weightless_components_keep_their_scores_in_float32(xp):
    means = np.arange(40, dtype="float32")[:, None] * np.full(8, 30, "float32")
    mixture = ga.Mixture(np.arange(40) / 780, means, np.ones(40), "spherical")
    rows = np.random.default_rng(0).normal(size=(300, 8)).astype("float32")
    distances = ((rows[:, None].astype(float) - means) ** 2).sum(-1)
    wanted = -distances / 2 - 4 * np.log(2 * np.pi)
    np.testing.assert_allclose(host(mixture.component_log_prob(xp(rows))), wanted, rtol=1e-5)
    assert (host(mixture.top_components(xp(rows), 3)[0]) == [1, 2, 3]).all()


def test_top_components_hold_nothing_for_each_row_and_component():
    rng = np.random.default_rng(0)
    mixture = ga.Mixture(np.full(512, 1 / 512), rng.normal(size=(512, 4)), 1.0, "tied_spherical")
    rows = rng.normal(size=(20_000, 4))
    mixture.top_components(rows[:100], 5)
    tracemalloc.start()
    mixture.top_components(rows, 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 512 * 8 / 4


@pytest.mark.parametrize(
    "name", ["full", "tied", "diag", "tied_spherical", "low_rank", "background"]
)
def test_statistics_of_runs_are_each_runs_own(xp, name):
    mixture, weights = mixture_of(name), np.arange(240.0) % 3
    each = zip(RUNS, np.split(weights, np.cumsum(LENGTHS)[:-1]), strict=True)
    wanted = map(np.stack, zip(*[textbook_statistics(mixture, *run) for run in each], strict=True))
    by_run = mixture.statistics(xp(X), lengths=xp(LENGTHS), sample_weight=xp(weights))
    whole = mixture.statistics(xp(X), sample_weight=xp(weights))
    for found, total, part in zip(by_run, whole, wanted, strict=True):
        assert xp.owns(found)
        assert error(found, part) < 1e-9
        assert error(total, part.sum(0)) < 1e-9


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_many_runs_far_from_the_origin(xp, kind, dtype):
    lengths = np.random.default_rng(0).geometric(1 / 12, 150)
    rows = (blobs(n=lengths.sum(), d=16)[0] + 1000).astype(dtype)
    weights, means, covariances = start_for(rows.astype(float), 16, kind)
    mixture = ga.Mixture(weights, means.astype(dtype).astype(float), covariances, kind)
    found = mixture.statistics(xp(rows), lengths=lengths)
    for run in (0, lengths.argmax(), lengths.argmin(), 149):
        own = rows[lengths[:run].sum() :][: lengths[run]].astype(float)
        for part, wanted in zip(found, textbook_statistics(mixture, own), strict=True):
            assert host(part).dtype == dtype
            assert error(host(part)[run], wanted) < TOLERANCE[dtype]


def reynolds(mixture, rows, relevance):
    """Equations 8 to 14 of Reynolds, Quatieri and Dunn (2000), with whole matrices."""
    responsibilities = mixture.responsibilities(rows)
    n, old = responsibilities.sum(0), mixture.means
    alpha = n / (n + relevance)
    weights = alpha * n / len(rows) + (1 - alpha) * mixture.weights
    means = alpha[:, None] * (responsibilities.T @ rows) / n[:, None] + (1 - alpha[:, None]) * old
    squares = np.einsum("nk,ni,nj,k->kij", responsibilities, rows, rows, alpha / n)
    squares += (1 - alpha[:, None, None]) * (matrices(mixture) + old[:, :, None] * old[:, None])
    return weights / weights.sum(), means, squares - means[:, :, None] * means[:, None]


@pytest.mark.parametrize("name", ["full", "diag", "tied", "spherical", "VEE"])
def test_adapt_follows_reynolds(xp, name):
    mixture = mixture_of(name)
    batch = mixture.adapt(xp(X), relevance=4.0, parts=EVERYTHING, lengths=LENGTHS)
    weights, means, covariances = reynolds(mixture, RUNS[5], 4.0)
    variances = np.einsum("kii->ki", covariances)
    constrained = {
        "diag": variances,
        "spherical": variances.mean(1),
        "tied": np.einsum("k,kij->ij", weights, covariances),
    }
    assert len(batch) == len(LENGTHS)
    assert error(batch[5].weights, weights) < 1e-9
    assert error(batch[5].means, means) < 1e-9
    assert error(batch[5].covariances, constrained.get(name, covariances)) < 1e-9
    assert error(host(batch.log_prob(xp(X)))[0], mixture.log_prob(X)) < 1e-9  # an empty run


@pytest.mark.parametrize("name", ["diag", "low_rank", "background"])
def test_adapt_moves_only_the_parts_that_are_named(name):
    mixture = mixture_of(name)
    shifted = mixture.adapt(X + 0.5)
    assert error(shifted.covariances, mixture.covariances) == 0
    assert error(shifted.weights, mixture.weights) == 0
    assert shifted.log_prob(X + 0.5).mean() > mixture.log_prob(X + 0.5).mean()
    weighted = mixture.adapt(X[::3], parts="weights")
    assert error(weighted.means, mixture.means) == 0
    assert weighted.weights.sum() == pytest.approx(mixture.weights.sum())
    assert weighted.log_prob(X[::3]).mean() > mixture.log_prob(X[::3]).mean()


def test_covariances_adapted_alone_lie_around_the_old_means():
    one = ga.Mixture([1.0], [[0.0]], [[1.0]], "diag")
    assert one.adapt([[3.0]], relevance=1, parts=["covariances"]).covariances == pytest.approx(5)


def test_a_batch_meets_its_own_sets():
    batch, sets = mixture_of("diag").adapt(X, lengths=[100, 140]), X.reshape(2, 120, 3)
    assert error(batch.statistics(sets).second[1], batch[1].statistics(sets[1]).second) < 1e-12
    assert error(batch.adapt(sets).means[1], batch[1].adapt(sets[1]).means) < 1e-12
    assert error(batch.fisher_vectors(X)[1], batch[1].fisher_vectors(X)) < 1e-9
    scores = batch.component_log_prob(sets) + np.log(batch.weights)[:, None]
    assert error(special.logsumexp(scores, axis=-1), batch.log_prob(sets)) < 1e-12


@pytest.mark.parametrize("improved", [True, False])
def test_fisher_vectors_equal_scikit_images(xp, improved):
    feature = pytest.importorskip("skimage.feature")
    model = ga.GaussianMixture(4, covariance_type="diag", n_init=1, random_state=0).fit(X)
    found = host(model.mixture_.fisher_vectors(xp(X), lengths=LENGTHS, improved=improved))
    for vector, run in zip(found, RUNS, strict=True):
        if len(run):
            wanted = feature.fisher_vector(run, model.to_sklearn(), improved=improved)
            assert error(vector, wanted) < 1e-9
        else:
            assert not vector.any()


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_gradients(kind):
    torch = pytest.importorskip("torch")

    def results(x, weights, *parameters):
        mixture, lengths = ga.Mixture(*parameters, kind), [5, 0, 4]
        moved = mixture.adapt(x, relevance=2.0, parts=EVERYTHING, lengths=lengths)
        parts = [
            *mixture.statistics(x, lengths=lengths, sample_weight=weights),
            *(moved.weights, moved.means, moved.covariances),
            *(mixture.component_log_prob(x), mixture.mahalanobis(x)),
            mixture.top_components(x, 2)[1],
            *([] if kind in ("full", "tied") else [mixture.fisher_vectors(x, lengths=lengths)]),
        ]
        return torch.cat([part.flatten() for part in parts])

    inputs = [X[:9], np.linspace(0.5, 2, 9), *start_for(X, 3, kind)]
    tensors = [torch.tensor(part, requires_grad=True) for part in inputs]
    assert torch.autograd.gradcheck(results, tensors, fast_mode=True)


@pytest.mark.parametrize(
    ("name", "method", "arguments", "message"),
    [
        ("diag", "top_components", {"k": 5}, "at most the number of components, 4"),
        ("diag", "top_components", {"k": 0}, "k must be an integer"),
        ("diag", "statistics", {"lengths": [100, 100]}, "sum to 200, but X has 240"),
        ("diag", "statistics", {"lengths": [250, -10]}, "not be negative"),
        ("diag", "statistics", {"lengths": [239.5, 0.5]}, "one integer for each segment"),
        ("diag", "adapt", {"relevance": 0}, "above 0"),
        ("diag", "adapt", {"parts": ["variances"]}, "'covariances'; got 'variances'"),
        ("low_rank", "adapt", {"parts": EVERYTHING}, "only its weights and its means"),
        ("student", "adapt", {}, "need normal components"),
        ("full", "fisher_vectors", {}, "diagonal type"),
        ("low_rank", "fisher_vectors", {}, "diagonal type"),
    ],
)
def test_what_cannot_be_done_is_named(name, method, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(mixture_of(name), method)(X, **arguments)
