"""Quantiles, modes, integrals and distances, against SciPy, closed forms and sums over a grid."""

import itertools
import tracemalloc

import numpy as np
import pytest
from scipy import linalg, optimize, stats

import gmm_accel as ga
from gmm_accel._mixture import density_of
from tests.helpers import KINDS, blobs, error, host, start_for
from tests.mixture.test_components import FAMILIES, matrices, mixture_of

X = blobs(n=240, gap=5)[0]
LEVELS = np.array([0.5, 1e-200, 1e-9, 0.999, 0.03, 1 - 1e-12, 0.7])
NORMAL = [*KINDS, "low_rank", "VEE"]


def on(xp, mixture):
    return mixture.to(xp(np.zeros(1)))


def line(weights, means, deviations):
    return ga.Mixture(weights, np.array(means)[..., None], np.square(deviations), "spherical")


def columns_of(name):
    """The weights, and SciPy's distribution of each component's columns."""
    mixture = mixture_of(name)
    deviations = np.sqrt(np.diagonal(matrices(mixture), axis1=1, axis2=2))
    if name == "student":
        scales = deviations * np.sqrt(3 / 5)
        return mixture.weights, list(map(stats.t, [5] * 4, mixture.means, scales))
    weights, each = list(mixture.weights), list(map(stats.norm, mixture.means, deviations))
    if name == "background":
        low, high = density_of(mixture).stored.background.bounds[0]
        weights, each = [*weights, 1 - sum(weights)], [*each, stats.uniform(low, high - low)]
    return weights, each


def mass(name, rows, side="cdf"):
    return sum(w * getattr(own, side)(rows) for w, own in zip(*columns_of(name), strict=True))


def plane(name):
    """A mixture of two columns, a grid that covers it, its log-densities, and a cell's area."""
    mixture, steps = mixture_of(name).marginal([0, 1]), np.linspace(-4.5, 4.5, 301)
    axis, widths = 2 * np.sinh(steps), 2 * np.cosh(steps) * 0.03
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    return mixture, grid, mixture.log_prob(grid), np.outer(widths, widths).ravel()


@pytest.mark.parametrize("name", KINDS + FAMILIES)
def test_cdf_and_quantiles_are_right_far_into_both_tails(xp, name):
    mixture, rows = on(xp, mixture_of(name)), np.r_[X[:9], X[:2] - 25, [[np.inf, -np.inf, 0]]]
    found = mixture.cdf(xp(rows))
    assert xp.owns(found)
    np.testing.assert_allclose(host(found), mass(name, rows), rtol=1e-10)
    values = mixture.quantile(LEVELS)
    assert xp.owns(values)
    values, upper = host(values), LEVELS[:, None] > 0.5
    tails = np.where(upper, mass(name, values, "sf"), mass(name, values))
    np.testing.assert_allclose(tails / np.minimum(LEVELS, 1 - LEVELS)[:, None], 1, rtol=1e-9)


def test_quantiles_of_components_far_apart_and_without_weight():
    mixture = line([0.25, 0.0, 0.75], [-1e9, 1e15, 3.0], [1e-3, 1.0, 1e4])
    found = mixture.quantile([0, 0.125, 0.625, 1])[:, 0]
    np.testing.assert_allclose(found, [-np.inf, -1e9, 3, np.inf], rtol=1e-9)
    assert mixture.quantile(0.1).shape == (1,)
    for wrong in (95, [0.5, np.nan], [[0.5]], []):
        with pytest.raises(ValueError, match="from 0 to 1"):
            mixture.quantile(wrong)


def test_quantiles_of_a_large_uneven_batch():
    rng, shape = np.random.default_rng(0), (50, 100, 4)
    batch = ga.Mixture.from_logits(
        5 * rng.normal(size=shape), 9 * rng.normal(size=(*shape, 1)),
        np.exp(4 * rng.normal(size=shape)), "spherical",
    )  # fmt: skip
    values = batch.quantile([0.05, 0.5, 0.95])
    assert values.shape == (50, 100, 3, 1)
    assert abs(batch.cdf(values)[..., 0] - [0.05, 0.5, 0.95]).max() < 1e-10
    np.testing.assert_array_equal(batch[7, 9].quantile([0.05, 0.5, 0.95]), values[7, 9])


@pytest.mark.parametrize("name", KINDS + FAMILIES)
def test_no_optimiser_finds_a_higher_point_than_the_mode(xp, name):
    mixture = mixture_of(name)
    mode = on(xp, mixture).mode()
    assert xp.owns(mode)
    starts = [host(mode), *X[np.argsort(mixture.log_prob(X))[-2:]]]
    found = [optimize.minimize(lambda x: -mixture.log_prob([x])[0], x) for x in starts]
    assert mixture.log_prob([host(mode)])[0] > -min(each.fun for each in found) - 1e-10


def test_modes_that_lie_at_no_mean():
    """Two long components cross, and beat a round one there."""
    variances = [[100, 0.01], [0.01, 100], [0.7, 0.7]]
    cross = ga.Mixture([1 / 3] * 3, [[-5, 0], [0, 5], [30, 30]], variances, "diag")
    assert abs(cross.mode()).max() < 1e-2
    flat = line([[0.5, 0.5]] * 2, [[0, 2], [1e6, 1e6 + 1]], np.ones((2, 2)))
    np.testing.assert_allclose(flat.mode()[:, 0], [1, 1e6 + 0.5], atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", ["full", "tied", "diag", "low_rank", "background"])
def test_boundaries_are_where_the_labels_change(xp, name):
    mixture, grid = mixture_of(name).marginal([0]), np.sinh(np.linspace(-9, 9, 200_001))
    changes = grid[1:][np.diff(mixture.top_components(grid[:, None], 1)[0][:, 0]) != 0]
    found = on(xp, mixture).boundaries()
    assert xp.owns(found)
    np.testing.assert_allclose(host(found), changes, rtol=2e-4, atol=2e-4)


def test_boundaries_of_a_batch_are_padded():
    weights = [[0.5, 0.5, 0], [0.5, 0, 0.5], [1, 0, 0], [1 / 3] * 3]
    batch = line(weights, [[0, 4, 0]] * 3 + [[0, 0, 4]], [[1, 1, 2]] * 3 + [[1, 1, 1]])
    width, nan = np.sqrt(8 / 3 * np.log(2)), np.nan
    wanted = [[2, nan], [-width, width], [nan, nan], [2, nan]]
    np.testing.assert_allclose(batch.boundaries(), wanted)
    assert line([1.0], [0.0], [1.0]).boundaries().shape == (0,)


def test_tail_probabilities_of_one_component_are_chi_squared_or_f(xp):
    rows = X.mean(axis=0) + np.array([0.3, 1, 5, 9, 14])[:, None] * [1, -1, 0]
    normal = ga.GaussianMixture().fit(X).mixture_
    found = on(xp, normal).tail_probability(xp(rows), n=20_000)
    assert xp.owns(found)
    wanted = stats.chi2.sf(normal.mahalanobis(rows)[:, 0], 3)
    np.testing.assert_allclose(host(found), wanted, rtol=1e-3, atol=1e-29)
    student = ga.StudentMixture(dof=4).fit(X).mixture_
    wanted = stats.f.sf(student.mahalanobis(9 * rows)[:, 0] / 3, 3, 4)
    assert (
        error(host(on(xp, student).tail_probability(xp(9 * rows), n=20_000)) / wanted, np.ones(5))
        < 1e-3
    )


@pytest.mark.parametrize("name", ["full", "tied_diag", "low_rank", "student"])
def test_integrals_equal_sums_over_a_grid(name):
    (mixture, grid, logs, areas), other = plane(name), mixture_of("diag").marginal([2, 0])
    masses, rows = np.exp(logs) * areas, np.array([[0, 0], [3, 2], [6, -6], [-9, 8.0]])
    assert mixture.entropy(random_state=0) == pytest.approx(-masses @ logs, abs=0.005)
    wanted = masses @ (logs - other.log_prob(grid))
    assert ga.kl_divergence(mixture, other, random_state=0) == pytest.approx(wanted, abs=0.02)
    tails = [masses[logs < level].sum() for level in mixture.log_prob(rows)]
    np.testing.assert_allclose(mixture.tail_probability(rows), tails, rtol=0.1, atol=1e-29)


def test_tail_probabilities_of_draws_are_uniform_beside_a_background():
    model = ga.GaussianMixture(2, background=True, random_state=0)
    mixture = model.fit(np.r_[X, np.random.default_rng(0).uniform(-20, 20, (80, 3))]).mixture_
    values = mixture.tail_probability(mixture.sample(4000, 0)[0])
    assert [np.mean(values < level) for level in (0.4, 0.8)] == pytest.approx([0.4, 0.8], abs=0.03)


def single(kind, seed):
    if kind == "low_rank":
        loadings = np.random.default_rng(seed).normal(size=(1, 3, 2))
        return ga.Mixture([1.0], X[[seed]], [[1.0, 2, 3]], kind, loadings=loadings)
    return ga.Mixture(*start_for(X[seed::3][:9], 1, kind), kind)


def squared_wasserstein(mean, covariance, other_mean, other):
    root = linalg.sqrtm(covariance)
    bures = np.trace(covariance + other - 2 * linalg.sqrtm(root @ other @ root))
    return np.sum((mean - other_mean) ** 2) + bures


@pytest.mark.parametrize("kinds", [("full", "tied"), ("diag", "spherical"), ("low_rank", "diag")])
def test_single_normals_have_closed_forms(xp, kinds):
    p, q = map(single, kinds, (0, 1))
    (own,), (other,), gap = matrices(p), matrices(q), p.means[0] - q.means[0]
    ratio = np.linalg.solve(other, own)
    kl = (np.trace(ratio) - 3 + gap @ np.linalg.solve(other, gap) - np.log(linalg.det(ratio))) / 2
    found = (
        ga.kl_divergence(on(xp, p), q),
        ga.wasserstein_distance(p, on(xp, q)),
        on(xp, p).entropy(),
    )
    distance = np.sqrt(squared_wasserstein(p.means[0], own, q.means[0], other))
    assert all(map(xp.owns, found))
    wanted = kl, distance, stats.multivariate_normal(cov=own).entropy()
    np.testing.assert_allclose(list(map(host, found)), wanted, rtol=1e-10)


@pytest.mark.parametrize("name", NORMAL)
def test_with_equal_weights_the_transport_is_the_best_permutation(name):
    p, q = (
        ga.Mixture(np.full(4, 0.25), own.means + shift, matrices(own))
        for own, shift in ((mixture_of(name), 0), (mixture_of("VEE"), 1))
    )
    parts = [list(zip(own.means, own.covariances, strict=True)) for own in (p, q)]
    costs = np.array([[squared_wasserstein(*a, *b) for b in parts[1]] for a in parts[0]])
    best = min(costs[range(4), order].mean() for order in itertools.permutations(range(4)))
    assert ga.wasserstein_distance(p, q) == pytest.approx(np.sqrt(best), rel=1e-8)
    own, dense = mixture_of(name), ga.Mixture(mixture_of(name).weights, p.means, p.covariances)
    assert ga.wasserstein_distance(own, dense) < 1e-6
    assert abs(ga.kl_divergence(own, dense, n=100)) < 1e-12


def test_batches_broadcast(xp):
    batch = on(xp, mixture_of("diag").adapt(X, lengths=[30, 90, 120], relevance=1))

    def divergence(p, q):
        return ga.kl_divergence(p, q, n=400, random_state=0)

    for compare in (divergence, ga.wasserstein_distance):
        wanted = np.array([[host(compare(p, q)) for q in batch] for p in batch])
        assert error(compare(batch[:, None], batch), wanted) < 1e-7
        assert error(compare(batch[1], batch), wanted[1]) < 1e-7
        assert error(compare(batch, batch[1]), wanted[:, 1]) < 1e-7
        with pytest.raises(ValueError, match=r"\(3,\) and \(2,\) do not broadcast"):
            compare(batch, batch[:2])
    each = [host(one.entropy(n=400, random_state=0)) for one in batch]
    assert error(batch.entropy(n=400, random_state=0), np.array(each)) < 1e-12
    assert error(host(batch.mode())[2], batch[2].mode()) < 1e-9


@pytest.mark.parametrize("name", [*NORMAL, "student"])
def test_affine_changes_variables(xp, name):
    mixture, A, b = mixture_of(name), np.array([[2, 1, 0], [0, -3, 1], [1, 1, 1.0]]), X[0]
    moved = on(xp, mixture).affine(xp(A), xp(b))
    wanted = mixture.log_prob(X) - np.linalg.slogdet(A)[1]
    assert error(moved.log_prob(xp(X @ A.T + b)), wanted) < 1e-11
    part = on(xp, mixture).affine([[0, 0, 1], [1, 0, 0]])
    assert error(part.log_prob(xp(X[:, :2])), mixture.marginal([2, 0]).log_prob(X[:, :2])) < 1e-11


@pytest.mark.parametrize(
    "model", [ga.GaussianMixture(2, covariance_type="diag"), ga.StudentMixture(2, dof=3)]
)
def test_redundant_columns_change_nothing_else(model):
    def wide(rows):
        return np.c_[np.full(len(rows), 7.0), rows, rows.sum(axis=-1)]

    model.set_params(random_state=0)
    plain, padded = model.fit(X).mixture_, model.fit(wide(X)).mixture_
    assert error(padded.mode(), wide(plain.mode()[None])[0]) < 1e-5
    assert error(padded.quantile([0.1, 0.9])[:, 1:4], plain.quantile([0.1, 0.9])) < 1e-5
    assert error(padded.tail_probability(wide(X)), plain.tail_probability(X)) < 0.01
    sampled = -padded.log_prob(padded.sample(50_000, 0)[0]).mean()
    assert padded.entropy(random_state=0) == pytest.approx(sampled, abs=0.05)


def test_what_has_no_plain_answer_is_refused():
    plain, student, beside = map(mixture_of, ("full", "student", "background"))
    refusals = {
        "without a background": [
            beside.entropy, lambda: beside.affine(np.eye(3)),
            lambda: ga.kl_divergence(plain, beside), lambda: ga.wasserstein_distance(beside, plain),
        ],
        "no closed form": [
            student.marginal([0]).boundaries, lambda: ga.wasserstein_distance(plain, student)
        ],
        "one column, and this has 3": [plain.boundaries],
        "2 rows but the rank 1": [lambda: plain.affine([[1, 2, 3], [2, 4, 6]])],
        r"shape \(M, 3\)": [lambda: plain.affine([1, 2, 3])],
        "p has 3 columns, but q has 1": [lambda: ga.kl_divergence(plain, plain.marginal([0]))],
        "NaN at row 0": [lambda: plain.tail_probability([[0, np.nan, 0]])],
    }  # fmt: skip
    for message, calls in refusals.items():
        for call in calls:
            with pytest.raises(ValueError, match=message):
                call()


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_gradients(kind):
    torch = pytest.importorskip("torch")
    weights, *rest = start_for(X, 2, kind)
    other = ga.Mixture(*start_for(X[:60] + 1, 3, "tied", seed=1), "tied")

    def results(x, *parts):
        p = ga.Mixture.from_logits(*parts, kind)
        return (
            p.cdf(x), p.quantile([0.1, 0.8]), p.entropy(n=20, random_state=0),
            ga.kl_divergence(p, other, n=20, random_state=0), p.affine(x).covariances,
            ga.kl_divergence(other, p, n=20, random_state=0), ga.wasserstein_distance(p, other),
        )  # fmt: skip

    inputs = [torch.tensor(part, requires_grad=True) for part in (X[:2], np.log(weights), *rest)]
    assert torch.autograd.gradcheck(results, inputs, fast_mode=True)
    student = mixture_of("student").to("torch")
    assert torch.autograd.gradcheck(student.cdf, inputs[:1])
    assert torch.autograd.gradgradcheck(student.cdf, inputs[:1])


def test_the_mode_is_no_valley_and_no_saddle(xp):
    for gap in 1.02, 1.1, 1.5:
        peak = optimize.brentq(lambda x, gap=gap: x - gap * np.tanh(gap * x), 0.01, 3)
        means = [[-gap, 0.0], [gap, 0.0]]
        found = host(on(xp, ga.Mixture([0.5, 0.5], means, 1.0, "tied_spherical")).mode())
        np.testing.assert_allclose(abs(found), [peak, 0], atol=1e-5)
    corners = 1.1 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1.0]])
    found = ga.Mixture([0.25] * 4, corners, np.eye(2), "tied").mode()
    assert abs(found).min() > 0.7


def test_the_mode_of_many_components_takes_little_memory():
    rng = np.random.default_rng(0)
    many = ga.Mixture(
        np.ones(500) / 500, 3 * rng.normal(size=(500, 40)), np.ones((500, 40)), "diag"
    )
    tracemalloc.start()
    found = many.mode()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64 * 2**20
    assert many.log_prob(found[None]) >= many.log_prob(many.means).max() - 1e-9


@pytest.mark.parametrize("gap", [100, 1e4, 1e9])
@pytest.mark.parametrize("level", [0.5, 0.3, 0.9, 1e-4, 0.9999])
def test_a_quantile_between_separate_groups_balances_their_tails(xp, gap, level):
    mixture = line([level, round(1 - level, 9)], [0, gap], [1, 3])

    def excess(x):
        upper, lower = stats.norm.logsf(x), stats.norm.logcdf(x, gap, 3)
        return np.log(1 - level) + lower - np.log(level) - upper

    wanted = optimize.brentq(excess, 0, gap)
    assert host(on(xp, mixture).quantile(level)).item() == pytest.approx(wanted, rel=1e-9)


def test_a_median_between_separate_groups_has_its_gradient():
    torch = pytest.importorskip("torch")
    means = torch.tensor([[0.0], [400.0]], dtype=torch.float64, requires_grad=True)
    ga.Mixture([0.5, 0.5], means, [1.0, 9.0], "spherical").quantile(0.5).backward()
    np.testing.assert_allclose(means.grad, [[0.75], [0.25]], atol=1e-3)

    def median(logits):
        return ga.Mixture(logits.softmax(0), [[0.0], [3.0]], [1.0, 1.0], "spherical").quantile(0.5)

    assert torch.autograd.gradcheck(median, torch.zeros(2, dtype=torch.float64, requires_grad=True))
    narrow = ga.Mixture(*map(torch.tensor, ([0.3, 0.7], [[0.0], [100.0]], [1.0, 1.0])), "spherical")
    assert narrow.quantile(0.3).item() == pytest.approx(50, abs=0.1)


@pytest.mark.parametrize("far", [1e3, 1e6, 1e9])
def test_distant_means_do_not_blur_a_wasserstein_distance(far):
    rng = np.random.default_rng(0)
    means = rng.normal(size=(9, 2)) + far * (np.arange(9) // 3)[:, None]
    roots, weights = 1e3 * rng.normal(size=(9, 2, 2)), rng.dirichlet(np.ones(9))
    p, order = ga.Mixture(weights, means, roots @ roots.mT), rng.permutation(9)
    for shift in 0, 0.25:
        q = ga.Mixture(weights[order], means[order] + [shift, 0], p.covariances[order])
        assert ga.wasserstein_distance(p, q) == pytest.approx(shift, abs=1e-6)


def test_a_row_outside_a_backgrounds_box_is_an_anomaly():
    rng = np.random.default_rng(0)
    rows = np.r_[rng.normal(size=(900, 2)), rng.uniform(-20, 20, (100, 2))]
    for X in rows, np.c_[rows, np.full(1000, 7.0), rows.sum(axis=1)]:
        mixture = ga.GaussianMixture(background=True, random_state=0).fit(X).mixture_
        new = np.array([[0, 1e9, 7, 1e9], [0, 25, 7, 25], [0, 15, 7, 15], [0, 0, 7, 0]])
        found = mixture.tail_probability(new[:, : X.shape[1]])
        assert found[:2].max() < 1e-12
        assert 0.01 < found[2] < 0.12
        assert found[3] > 0.95
        assert mixture.tail_probability(X).min() > 1e-3


def test_boundaries_of_many_components_are_where_the_likeliest_changes():
    rng = np.random.default_rng(0)
    mixture = line(rng.dirichlet(np.ones(300)), rng.uniform(-500, 500, 300), rng.uniform(1, 4, 300))
    found = mixture.boundaries()
    grid = np.sort(np.r_[np.linspace(-600, 600, 50_001), found - 1e-7, found + 1e-7])
    changes = grid[1:][np.diff(mixture.top_components(grid[:, None], 1)[0][:, 0]) != 0]
    np.testing.assert_allclose(found[abs(found) < 600], changes[abs(changes) < 600], atol=1e-6)
