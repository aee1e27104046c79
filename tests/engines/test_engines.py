"""One contract holds every engine: its statistics and scores are the reference's."""

import os
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from gmm_accel import reference
from gmm_accel._arrays import records
from gmm_accel._arrays.place import Place
from gmm_accel._engines.native import library
from gmm_accel._engines.selection import choose_engine
from gmm_accel._model.block import Block
from gmm_accel._model.covariance import COVARIANCE_TYPES
from gmm_accel._model.families import family_of
from gmm_accel._model.families.background import Uniform
from gmm_accel._model.families.gaussian import gaussians
from gmm_accel._model.families.student import StudentParameters
from gmm_accel._model.observations.censored import Censored, with_missing
from gmm_accel._model.parameters import Parameters, log_weights
from gmm_accel._model.statistics import Request
from tests import textbook
from tests.conftest import BACKENDS, PRESENT
from tests.helpers import KINDS, TOLERANCE, Backend, blobs, error, host, start_for

CASES = [(name, engine) for name in PRESENT for engine in BACKENDS[name][2]]
CASES += [("numpy", "native", narrower) for narrower in library.runnable()[:-1]]
# In the interpreter this takes minutes, so by default test_triton.py holds smaller cases.
if os.environ.get("TRITON_INTERPRET") == os.environ.get("GMM_ACCEL_ALL_KERNELS") == "1":
    CASES.append(("torch", "triton"))

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")


@pytest.fixture(params=CASES, ids="-".join)
def where(request, monkeypatch):
    name, engine, *build = request.param
    if build:
        monkeypatch.setattr(library, "runnable", lambda: build)
    if engine == "triton":
        request.getfixturevalue("kernels")
    return Backend(*BACKENDS[name][:2], engine)


def components_of(starts, kind, dtype):
    """The engine's view of a batch of (weights, means, covariances)."""
    weights, means, covariances = map(np.array, zip(*starts, strict=True))
    kind = COVARIANCE_TYPES[kind]
    factors, _ = kind.form.factorise(kind.expand(covariances, means.shape[-1]))
    return gaussians(log_weights(weights), means, factors).rounded(dtype)


def check(where, tables, starts, kind, dtype, weights=None, hard=False, shift=0.0, given=None):
    """Run the engine on tables (G, N, D), or on `given` in their place, against the reference."""
    tables = np.asarray(tables, dtype)
    rows = where(tables) if given is None else given
    components, tolerance = components_of(starts, kind, dtype), TOLERANCE[dtype]
    engine = choose_engine(where.engine, Place.of(rows))
    centres = components.means + np.asarray(shift, dtype)
    block = Block(rows=rows, weights=None if weights is None else where(weights))
    request = Request(hard=hard, centres=centres if shift else None)
    with Place.of(rows).active():
        sums = engine.prepare(components, request, Place.of(rows)).accumulate(block)
        wanted = () if np.isnan(host(rows)).any() else ("responsibilities", "log_density", "labels")
        scoring = engine.prepare(components, Request(), Place.of(rows))
        scored = {name: scoring.score(Block(rows=rows), name) for name in wanted}
    assert all(where.owns(result) for result in scored.values())
    for b, (priors, _, covariances) in enumerate(starts):
        X = tables[b % len(tables)].astype(float)
        responsibilities, log_density = reference.e_step(
            X, priors, components.means[b], covariances, kind
        )
        if scored:
            assert error(host(scored["responsibilities"])[b], responsibilities) < tolerance
            assert error(host(scored["log_density"])[b], log_density) < tolerance
            chosen = responsibilities[np.arange(len(X)), host(scored["labels"])[b]]
            assert np.all(chosen > responsibilities.max(axis=1) - tolerance)
        if hard:
            log_density = log_density + np.log(responsibilities.max(axis=1))
            responsibilities = np.eye(len(priors))[responsibilities.argmax(axis=1)]
        w = np.ones(len(X)) if weights is None else weights[b % len(tables)]
        responsibilities, offsets = responsibilities.T * w, X - centres[b][:, None, :]
        second = (offsets * responsibilities[..., None]).mT @ offsets
        second = second if kind in ("full", "tied") else np.diagonal(second, axis1=1, axis2=2)
        first = np.einsum("kn,kni->ki", responsibilities, offsets)
        assert error(sums.counts[b], responsibilities.sum(axis=1)) < tolerance
        assert np.abs(sums.first[b] - first).max() < tolerance * np.sqrt(second.max() * w.sum())
        assert error(sums.second[b], second) < tolerance
        assert error(sums.log_likelihood[b], w @ log_density) < tolerance


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_covariance_type(where, kind, dtype):
    X, _ = blobs(n=701, d=5)
    check(where, [X], [start_for(X, 3, kind)], kind, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize(
    ("n", "d", "k"), [(130, 1, 2), (77, 2, 1), (1, 3, 4), (300, 13, 5), (90, 17, 70), (65, 300, 2)]
)
def test_sizes_that_fill_no_tile(where, n, d, k, kind, dtype):
    X, _ = blobs(n=max(n, 400), d=d)
    check(where, [X[:n]], [start_for(X, k, kind)], kind, dtype)


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("d", [2, 13])
def test_weights_count_and_weightless_rows_may_hold_anything(where, kind, d):
    X, _ = blobs(n=333, d=d)
    weights = np.random.default_rng(0).integers(0, 4, (1, len(X))) / 2
    spoiled = np.where(weights[..., None] > 0, X, np.nan).astype("float32")
    check(where, [X], [start_for(X, 3, kind)], kind, "float32", weights, given=where(spoiled))


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize("d", [2, 13])
@pytest.mark.parametrize("n_sets", [1, 3])
def test_a_batch_on_shared_or_separate_rows(where, kind, d, n_sets):
    tables = [blobs(n=150, d=d, seed=seed)[0] for seed in range(n_sets)]
    starts = [start_for(tables[b % n_sets], 2, kind, seed=b) for b in range(3)]
    check(where, tables, starts, kind, "float32", np.random.default_rng(0).random((n_sets, 150)))


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("d", [2, 13])
@pytest.mark.parametrize(("hard", "shift"), [(True, 0.0), (False, 0.5)])
def test_hard_passes_and_other_centres(where, kind, d, hard, shift):
    X, _ = blobs(n=200, d=d)
    check(where, [X], [start_for(X, 3, kind)], kind, "float32", hard=hard, shift=shift)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("gap", [30, 1e4])
def test_groups_far_apart_where_most_responsibilities_are_zero(where, kind, gap, dtype):
    X, labels = blobs(n=900, d=17, k=9, gap=gap)
    check(where, [X], [reference.m_step(X, np.eye(9)[labels], kind)], kind, dtype)


@pytest.mark.parametrize(
    ("kind", "dtype", "gap"),
    [("diag", "float32", 2), ("spherical", "float64", 2), ("diag", "float32", 1e4)],
)
def test_large_diagonal_models_near_or_far_from_a_shared_centre(where, kind, dtype, gap):
    sets = [blobs(n=600, d=23, k=13, gap=2), blobs(n=600, d=23, k=13, gap=gap, seed=1)]
    starts = [reference.m_step(X + 50, np.eye(13)[labels], kind) for X, labels in sets]
    weights = np.random.default_rng(0).integers(0, 4, (2, 600)) / 2
    check(where, [X + 50 for X, _ in sets], starts, kind, dtype, weights)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_component_without_weight_gets_no_rows(where, kind):
    X, _ = blobs(n=100, d=5)
    _, means, covariances = start_for(X, 3, kind)
    check(where, [X], [(np.array([0, 0.4, 0.6]), means, covariances)], kind, "float32")


def test_strided_and_integer_rows_are_read_as_they_are(where):
    X = np.round(4 * blobs(n=300, d=10)[0]).astype("int16")
    view = where(X)[None, ...][:, ::2, ::2]
    check(where, [X[::2, ::2]], [start_for(X[:, ::2], 2)], "full", "float32", given=view)


@pytest.mark.parametrize(("d", "kind"), [(2, "full"), (13, "full"), (13, "diag")])
def test_rows_that_span_many_chunks(where, d, kind, monkeypatch):
    if where.engine == "triton":
        monkeypatch.setattr("gmm_accel._engines.triton.chunk._SCRATCH_BYTES", 2**15)
    X, _ = blobs(n=1700 if where.engine == "triton" else 70_001, d=d)
    check(where, [X], [start_for(X, 4, kind)], kind, "float32")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("kind", "d"), [("full", 2), ("full", 13), ("diag", 1), ("diag", 37)])
def test_a_sparse_pass_meets_only_the_candidates(where, kind, d, dtype):
    rng, (X, _) = np.random.default_rng(0), blobs(n=300 if where.engine == "triton" else 2500, d=d)
    start, weights = start_for(X, 7, kind), rng.integers(0, 4, len(X)) / 2
    candidates = rng.permuted(np.tile(np.arange(6, dtype="int32"), (len(X), 1)), axis=1)[:, :4]
    candidates[np.arange(4) > rng.integers(4, size=(len(X), 1))] = -1
    rows, components = where(X[None].astype(dtype)), components_of([start], kind, dtype)
    block = Block(rows=rows, weights=where(weights[None]), candidates=where(candidates[None]))
    engine, request = choose_engine(where.engine, Place.of(rows)), Request(sparse=True)
    with Place.of(rows).active():
        sums = engine.prepare(components, request, Place.of(rows)).accumulate(block)

    responsibilities, log_density = reference.e_step(X, *start, kind)
    responsibilities *= (candidates[..., None] == np.arange(7)).any(axis=1)
    log_density += np.log(responsibilities.sum(axis=1))
    responsibilities, offsets = (
        responsibilities.T * weights / responsibilities.sum(axis=1),
        X - start[1][:, None, :],
    )
    second = (offsets * responsibilities[..., None]).mT @ offsets
    second = second if kind == "full" else np.diagonal(second, axis1=1, axis2=2)
    assert error(sums.counts[0], responsibilities.sum(axis=1)) < TOLERANCE[dtype]
    assert (
        error(sums.first[0], np.einsum("kn,kni->ki", responsibilities, offsets))
        < 10 * TOLERANCE[dtype]
    )
    assert error(sums.second[0], second) < TOLERANCE[dtype]
    assert error(sums.log_likelihood[0], weights @ log_density) < TOLERANCE[dtype]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("kind", "d"), [("full", 3), ("diag", 37)])
def test_a_sparse_pass_ranks_each_distinct_candidate_once(where, kind, d, dtype):
    rng, (X, _) = np.random.default_rng(0), blobs(n=100 if where.engine == "triton" else 2500, d=d)
    start, candidates = start_for(X, 30, kind), rng.integers(-1, 30, (len(X), 20), dtype="int32")
    rows, components = where(X[None].astype(dtype)), components_of([start], kind, dtype)
    engine, place = choose_engine(where.engine, Place.of(rows)), Place.of(rows)
    with place.active():
        ready = engine.prepare(components, Request(sparse=True), place)
        top = ready.score(Block(rows=rows, candidates=where(candidates[None])), 4).map(host)

    responsibilities, log_density = reference.e_step(X, *start, kind)
    responsibilities *= (candidates[..., None] == np.arange(30)).any(axis=1)
    total = responsibilities.sum(axis=1)
    best = -np.sort(-responsibilities, axis=1)[:, :4] / total[:, None]
    chosen = np.take_along_axis(responsibilities, top.indices[0], axis=1) / total[:, None]
    assert error(top.responsibilities[0], best) < TOLERANCE[dtype]
    assert error(chosen, best) < TOLERANCE[dtype]
    assert np.diff(np.sort(top.indices[0]), axis=1).all()
    assert error(top.log_density[0], log_density + np.log(total)) < TOLERANCE[dtype]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("kind", "d", "k"), [("full", 5, 19), ("tied", 20, 3), ("diag", 7, 9)])
def test_missing_and_censored_values_are_completed_as_in_the_array_code(where, kind, d, k, dtype):
    if where.engine != "native":
        pytest.skip("only the native engine has a kernel for them")
    rng, (X, _) = np.random.default_rng(0), blobs(n=1500, d=d)
    components, X = components_of([start_for(X, k, kind)], kind, dtype), X.astype(dtype)
    sides = rng.choice([-1, 0, 1], X.shape, p=[0.05, 0.9, 0.05]).astype("int8")
    X[0, 0], sides[0, 0] = 400, 1  # a tail so far out that its formulas change
    X[1:][(rng.random(X.shape) < 0.05)[1:] & (sides[1:] == 0)] = np.nan
    block = Block(rows=X[None], censored=sides[None], weights=rng.integers(3, size=(1, len(X))) / 2)
    request, results = Request(pooled=kind == "tied"), []
    for name, rows in (("native", block.map(where)), ("portable", block)):
        place = Place.of(rows.rows)
        ready = with_missing(Censored()).prepare(
            choose_engine(name, place), components, request, place
        )
        sums = ready.accumulate(rows)
        densities = ready.score(rows.replace(weights=None), "log_density")  # of every row
        results.append([*records.arrays(sums), densities[:, :1], densities[:, 1:]])
    assert max(map(error, *results)) < TOLERANCE[dtype]


@pytest.mark.parametrize("gap", [4, 1e3])
def test_many_diagonal_components_of_which_few_are_responsible(where, gap):
    n = 300 if where.engine == "triton" else 1500
    X, labels = blobs(n=n, d=60, k=150, gap=4 * gap)
    means = np.array([X[labels == k].mean(axis=0) for k in range(150)])
    check(where, [X], [(np.full(150, 1 / 150), means, np.full((150, 60), 1.5))], "diag", "float32")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("kind", "d"), [("full", 2), ("full", 13), ("tied", 40), ("diag", 40)])
@pytest.mark.parametrize("more", ["background", "dof", "labels", "errors", "background dof labels"])
def test_richer_components_and_blocks(where, more, kind, d, dtype):
    """Tied normals ask for pooled moments, and at this size tied and diagonal ones are products."""
    rng, (X, groups) = np.random.default_rng(0), blobs(n=333, d=d, k=7)
    X, weights = X.astype(dtype).astype(float), rng.integers(0, 4, len(X)) / 2
    priors, means, covariances = start_for(X, 7, kind)
    means, matrices = (
        means.astype(dtype).astype(float),
        reference._as_matrices(covariances, kind, 7, d),
    )
    known = {
        "background": -1.6 * d,
        "dof": rng.uniform(2, 30, 7),
        "labels": np.where(rng.random(len(X)) < 0.3, groups, -1),
        "errors": textbook.random_errors(len(X), d) * (np.eye(d) if kind == "diag" else 1),
    }
    known = {name: known[name] for name in more.split()}
    priors = priors * (0.9 if "background" in known else 1)
    each = textbook.scores(X, priors, means, matrices, **known)
    wanted = textbook.em_step(X, priors, means, matrices, sample_weight=weights, **known)

    own = COVARIANCE_TYPES[kind]
    factors, _ = own.form.factorise(own.expand(covariances[None], d))
    parameters = Parameters(weights=priors[None], means=means[None], factors=factors)
    if "dof" in known:
        parameters = StudentParameters.extending(parameters, dof=known["dof"][None])
    if "background" in known:
        uniform = Uniform(weight=np.array([0.1]), log_density=known["background"], bounds=None)
        parameters = parameters.replace(background=uniform)
    family, rows = family_of(own, parameters), where(X[None].astype(dtype))
    components = family.components(parameters).rounded(dtype)
    block = Block(rows=rows, weights=where(weights[None]))
    if "labels" in known:
        block = block.replace(labels=where(known["labels"][None]))
    if "errors" in known:
        errors = np.linalg.diagonal(known["errors"]) if kind == "diag" else known["errors"]
        block = block.replace(errors=where(errors[None]))
    engine, place = choose_engine(where.engine, Place.of(rows)), Place.of(rows)
    request = replace(family.request(), observation="noisy" if "errors" in known else "exact")
    if not engine.supports(components, request):
        pytest.skip("this engine has no kernel for it")
    with place.active():
        sums = engine.prepare(components, request, place).accumulate(block)
        top = engine.prepare(components, request, place).score(block.replace(labels=None), 3)

    found, tolerance = sums.estimates(components.means), TOLERANCE[dtype]
    outside = 0 if found.background is None else found.background[0]
    second = np.average(wanted[2], 0, wanted[0])[None] if request.pooled else wanted[2]
    second = np.linalg.diagonal(second) if kind == "diag" else second
    assert error(found.weights[0] * (1 - outside), wanted[0]) < tolerance
    assert error(found.means[0], wanted[1]) < tolerance
    assert error(found.covariances[0], second) < tolerance
    assert error(sums.log_likelihood[0], weights @ logsumexp(each, axis=1)) < tolerance
    free = textbook.scores(X, priors, means, matrices, **known | {"labels": None})
    responsibilities = softmax(free, axis=1)
    best = np.take_along_axis(responsibilities, host(top.indices)[0], axis=1)
    assert error(best, -np.sort(-responsibilities, axis=1)[:, :3]) < tolerance
    assert error(host(top.responsibilities)[0], best) < tolerance
    assert error(host(top.log_density)[0], logsumexp(free, axis=1)) < tolerance


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("d", [2, 40])
def test_diagonal_products_leave_missing_values_out(where, d, dtype):
    X, _ = blobs(n=333, d=d)
    start, missing = start_for(X, 5, "diag"), np.random.default_rng(0).random(X.shape) < 0.2
    (priors, means, variances), components = start, components_of([start], "diag", dtype)
    rows = where(np.where(missing, np.nan, X)[None].astype(dtype))
    engine, request = choose_engine(where.engine, Place.of(rows)), Request(observation="missing")
    with Place.of(rows).active():
        sums = engine.prepare(components, request, Place.of(rows)).accumulate(Block(rows=rows))

    offsets = np.where(missing[:, None], 0, X[:, None] - means)
    logs = offsets**2 / variances + ~missing[:, None] * np.log(2 * np.pi * variances)
    each = np.log(priors) - logs.sum(axis=-1) / 2
    responsibilities, squares = softmax(each, axis=1), offsets**2 + missing[:, None] * variances
    assert (
        error(sums.first[0], np.einsum("nk,nki->ki", responsibilities, offsets))
        < 10 * TOLERANCE[dtype]
    )
    assert (
        error(sums.second[0], np.einsum("nk,nki->ki", responsibilities, squares)) < TOLERANCE[dtype]
    )
    assert error(sums.log_likelihood[0], logsumexp(each, axis=1).sum()) < TOLERANCE[dtype]
