"""The Triton kernels, on a card or in the interpreter, against the portable engine in float64."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gmm_accel import reference
from gmm_accel._arrays import records
from gmm_accel._arrays.place import HOST, Place
from gmm_accel._engines.portable import Portable
from gmm_accel._model.block import NO_CANDIDATE, Block
from gmm_accel._model.families.background import UniformComponent
from gmm_accel._model.families.gaussian import gaussians
from gmm_accel._model.families.student import StudentComponents
from gmm_accel._model.forms import DENSE, DIAGONAL
from gmm_accel._model.statistics import Request
from tests.helpers import assert_same_fit, blobs, error, host, plain_em, start_for

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from gmm_accel._engines.triton import Triton, tiles  # noqa: E402
from gmm_accel._engines.triton.chunk import Chunk  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")
TOLERANCE = {"float32": 2e-5, "float64": 1e-11}


def mixture(d, k, kind="full", n=100, gap=2.0, units=1.0, offset=0.0, condition=3.0, seed=0):
    """Components, and rows (1, n, d) drawn from them. Columns are in `units`, around `offset`."""
    rng, count = np.random.default_rng(seed), 1 if kind == "tied" else k
    deviations = condition ** (rng.uniform(-0.25, 0.25, (count, d)))
    axes = np.eye(d) if kind == "diag" else np.linalg.qr(rng.normal(size=(count, d, d)))[0]
    units, owners = units * np.ones(d), np.arange(n) % k
    roots = units[:, None] * axes * deviations[:, None, :]
    means = units * (offset + rng.normal(size=(k, d)) * gap / np.sqrt(d))
    rows = means[owners] + np.einsum("nij,nj->ni", roots[owners % count], rng.normal(size=(n, d)))
    form = DIAGONAL if kind == "diag" else DENSE
    covariances = (roots @ roots.mT)[None]
    factors, _ = form.factorise(DENSE.diagonal(covariances) if kind == "diag" else covariances)
    components = gaussians(np.log(rng.dirichlet(np.full(k, 9), 1)), means[None], factors)
    return components.lowered(components.constants.max(axis=1)), Block(rows=rows[None])


class Both:
    """One pass by the kernels, and by the portable engine in float64 on the same numbers."""

    def __init__(self, device, components, block, dtype="float32", engine=None, **request):
        components, self.tolerance = components.rounded(dtype), TOLERANCE[dtype]
        self.block = block.replace(rows=block.rows.astype(dtype))
        self.on_device = self.block.map(lambda field: torch.tensor(field, device=device))
        request = Request(pooled=components.factors.shape[1] < components.means.shape[1], **request)
        self.ours = (engine or Triton()).prepare(components, request, Place.of(self.on_device.rows))
        exact = replace(
            request, precision="float64" if request.observation == "missing" else "centred"
        )
        self.theirs = Portable().prepare(components.rounded("float64"), exact, HOST)

    def assert_same_sums(self, slack=1):
        """Each moment is held to its own scale, so that a large column cannot hide a small one."""
        found, right = self.ours.accumulate(self.on_device), self.theirs.accumulate(self.block)
        tolerance, form = slack * self.tolerance, right.form
        roots = np.sqrt(form.diagonal(right.second))
        assert np.all(abs(found.second - right.second) <= tolerance * form.outer(roots, roots))
        assert np.all(
            abs(found.first - right.first) <= tolerance * roots * right.counts[..., None] ** 0.5
        )
        others = [sums.replace(first=None, second=None) for sums in (found, right)]
        assert max(records.arrays(records.apply(error, *others))) < tolerance

    def assert_same(self, *all_wanted, slack=1):
        for wanted in all_wanted:
            found = self.ours.score(self.on_device, wanted)
            errors = records.apply(error, found, self.theirs.score(self.block, wanted))
            assert max(records.arrays(errors)) < slack * self.tolerance, wanted


@pytest.mark.parametrize(
    ("d", "k", "kind", "dtype", "precision"),
    [
        (2, 3, "full", "float32", None),
        (1, 2, "diag", "float64", None),
        (5, 4, "tied", "float32", None),
        (7, 5, "diag", "float32", None),
        (13, 5, "full", "float32", None),
        (70, 4, "full", "float32", None),
        (130, 1, "full", "float32", None),
        (35, 2, "full", "float64", None),
        (9, 3, "tied", "float32", "centred"),
        (19, 2, "diag", "float32", "centred"),
        (70, 67, "diag", "float32", "float32"),
        (260, 65, "diag", "float32", "float32"),
        (11, 3, "diag", "float64", "float64"),
        (11, 3, "tied", "float32", "float32"),
    ],
)
def test_each_method_on_sizes_that_fill_no_tile(kernels, d, k, kind, dtype, precision):
    both = Both(kernels, *mixture(d, k, kind), dtype, precision=precision)
    both.assert_same_sums(slack=1 + d / 16)
    both.assert_same("responsibilities", slack=1 + d / 16)


@pytest.mark.parametrize("d", [70, 130])
def test_the_tiles_for_cards_with_little_shared_memory(kernels, monkeypatch, d):
    monkeypatch.setattr("gmm_accel._engines.triton.device.shared_bytes", lambda _: 2**16)
    Both(kernels, *mixture(d, 1)).assert_same_sums(slack=1 + d / 16)


@pytest.mark.parametrize(("d", "k", "kind"), [(2, 2, "full"), (9, 4, "full"), (9, 2, "diag")])
def test_a_batch_of_weighted_rows_in_several_chunks(kernels, monkeypatch, d, k, kind):
    monkeypatch.setattr("gmm_accel._engines.triton.chunk._SCRATCH_BYTES", 2**13)
    components, block = records.concatenate([mixture(d, k, kind, 150, seed=s) for s in (1, 2)])
    weights = np.random.default_rng(0).integers(4, size=(2, 150)) / 2
    block = Block(rows=np.where(weights[..., None] > 0, block.rows, np.nan), weights=weights)
    Both(kernels, components, block).assert_same_sums()


@pytest.mark.parametrize(("d", "kind"), [(2, "full"), (9, "full"), (9, "tied")])
def test_a_hard_pass_of_a_batch_on_shared_rows_around_other_centres(kernels, d, kind):
    components, block = records.concatenate([mixture(d, 2, kind, seed=seed) for seed in (1, 2)])
    centres, shared = (components.means + 0.5).astype("float32"), Block(rows=block.rows[:1])
    Both(kernels, components, shared, hard=True, centres=centres).assert_same_sums()


@pytest.mark.parametrize(
    ("d", "kind", "student", "hard"),
    [(2, "full", True, False), (9, "diag", True, True), (9, "tied", False, False)],
)
def test_a_background_heavy_tails_and_known_labels(kernels, d, kind, student, hard):
    components, block = mixture(d, 3, kind)
    if student:
        components = StudentComponents.extending(components, dof=np.array([[1.5, 4.0, 300.0]]))
    components = components.replace(
        background=UniformComponent(score=np.array([-d / 2 - 1]), bounds=None)
    )
    labels = np.where(np.arange(100) % 4 == 0, np.arange(100) % 3, -1)[None]
    Both(kernels, components, block.replace(labels=labels), hard=hard).assert_same_sums()
    if not hard:
        Both(kernels, components, block).assert_same("labels", "scores", 4)


@pytest.mark.parametrize(("d", "kind"), [(3, "tied"), (20, "full"), (20, "diag")])
def test_a_sparse_pass_meets_only_each_rows_candidates(kernels, monkeypatch, d, kind):
    monkeypatch.setattr("gmm_accel._engines.triton.chunk._SCRATCH_BYTES", 2**15)
    components, block = mixture(d, 6, kind, n=150)
    rng = np.random.default_rng(0)
    candidates = rng.permuted(np.tile(np.arange(6, dtype="int32"), (1, 150, 1)), axis=2)[..., :3]
    candidates[0, ::2, 2] = NO_CANDIDATE
    block = block.replace(candidates=candidates, weights=rng.integers(3, size=(1, 150)) / 2)
    if kind == "diag":
        components = components.replace(
            background=UniformComponent(score=np.array([-d / 2]), bounds=None)
        )
    Both(kernels, components, block, sparse=True).assert_same_sums()


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_sparse_pass_ranks_each_distinct_candidate_once(kernels, kind):
    components, block = mixture(9, 12, kind, n=70)
    drawn = np.random.default_rng(0).integers(NO_CANDIDATE, 12, (1, 70, 10), dtype="int32")
    drawn[..., :3] = np.arange(70)[:, None] % 10 + np.arange(3)
    Both(kernels, components, block.replace(candidates=drawn), sparse=True).assert_same(3)


def test_the_best_components_come_in_order_even_when_they_tie(kernels):
    components, block = mixture(3, 11, "diag")
    doubled = components.map(lambda field: field[:, [*range(11), 3, 0]])
    doubled.constants[0, 5] = -np.inf
    Both(kernels, doubled, block).assert_same(1, 13, "labels", "log_density")


def test_missing_values_are_left_out_of_diagonal_products(kernels):
    components, block = mixture(3, 3, "diag")
    block.rows[0, ::3, 1] = block.rows[0, ::5, 0] = np.nan
    both = Both(kernels, components, block, observation="missing", precision="float32")
    both.assert_same_sums()
    both.assert_same("log_density")


@pytest.mark.parametrize(("k", "kind"), [(2, "full"), (4, "full"), (4, "diag"), (4, "tied")])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_columns_of_any_scale_and_offset_keep_their_digits(kernels, k, kind, offset):
    made = mixture(14, k, kind, units=np.logspace(-6, 7, 14), offset=offset)
    Both(kernels, *made).assert_same_sums()


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_rows_far_narrower_than_their_component_keep_their_digits(kernels, kind):
    components, block = mixture(9, 1, kind, gap=0)
    Both(kernels, components.lowered(np.ones(1)), Block(rows=1e-6 * block.rows)).assert_same_sums()


@pytest.mark.parametrize("d", [9, 130])
@pytest.mark.parametrize("later", [1e6, 1e-6])
def test_a_run_whose_first_rows_mislead_is_summed_again(kernels, d, later):
    components, block = mixture(d, 1, gap=0)
    block.rows[0, 64:] *= later
    weights = np.where(np.arange(100) < 64, min(later, 1) ** 2, 1)[None]
    Both(kernels, components, block.replace(weights=weights)).assert_same_sums()


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_an_outlier_costs_other_rows_and_columns_no_digits(kernels, kind):
    components, block = mixture(9, 4, kind)
    block.rows[0, 7, 2], block.rows[0, 50, 3] = 1e9, -3e3
    both = Both(kernels, components, block)
    both.assert_same_sums()
    found = host(both.ours.score(both.on_device, "log_density"))
    assert np.allclose(found, both.theirs.score(both.block, "log_density"), rtol=1e-5, atol=0)


@pytest.mark.parametrize(("d", "kind"), [(2, "full"), (9, "full"), (9, "diag"), (9, "tied")])
def test_a_row_whose_distances_overflow_still_gets_probabilities(kernels, d, kind):
    components, block = mixture(d, 4, kind)
    block.rows[0, 0] = 3e38
    both = Both(kernels, components, block)
    assert np.allclose(host(both.ours.score(both.on_device, "responsibilities")).sum(axis=2), 1)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_components_at_one_place_whose_scales_differ_a_millionfold(kernels, kind):
    components, block = mixture(9, 4, kind, gap=0)
    components.factors[0, 0, 4] *= 1e6
    components.constants[0, 0] += np.log(1e6)
    block.rows[0, ::4, 4] *= 1e-6
    Both(kernels, components, block).assert_same_sums()


def test_ill_conditioned_covariances_lose_no_more_than_plain_float32(kernels):
    components, block = mixture(12, 4, condition=1e6, gap=30)
    both = Both(kernels, components, block)
    right, own = both.theirs.score(both.block, "log_density"), components.rounded("float32")
    plain = Portable().prepare(own, Request(), HOST).score(both.block, "log_density")
    assert error(both.ours.score(both.on_device, "log_density"), right) < 4 * error(plain, right)


@pytest.mark.parametrize("gap", [3, 1e3])
def test_a_screened_pass_is_exact_whether_many_pairs_count_or_few(kernels, monkeypatch, gap):
    components, block = mixture(9, 16, gap=gap)
    labels = np.where(np.arange(100) == 0, 5, -1)[None]
    both = Both(kernels, components, block.replace(labels=labels), engine=Triton(screened_work=0))
    probe, chosen = both.ours.method.probe, []
    monkeypatch.setattr(both.ours.method, "probe", lambda *a: chosen.append(probe(*a)) or chosen[0])
    both.assert_same_sums()
    assert chosen[0].on.tolist() == [gap > 100]


@pytest.mark.parametrize(
    "awkward",
    [
        {"gap": 10},
        {"gap": 1e5},
        {"gap": 10, "units": np.logspace(-6, 7, 16), "offset": 1e3},
        {"gap": 30, "condition": 1e8},
    ],
)
def test_the_screen_bounds_every_score_and_drops_no_pair_that_counts(kernels, awkward):
    components, block = mixture(16, 6, n=128, **awkward)
    block.rows[0, :8] *= np.logspace(1, 8, 8)[:, None]
    both, margin = Both(kernels, components, block), 25
    method, right = both.ours.method, both.theirs.score(both.block, "scores")[0].T
    chunk = Chunk(both.on_device, method.staging, method.constants, 6, Triton().scratch)
    chunk.stage(both.on_device)
    cells, bounds = map(host, method.screen(chunk, method.own.everyone, margin))
    assert np.all(host(chunk.table)[0] >= right - 1e-5)
    assert np.all(host(chunk.take("floors")) <= right.max(axis=0) + 1e-5)
    listed = np.concatenate([cells.ravel()[begin:end] for begin, end in bounds[0]])
    assert set(np.flatnonzero(right >= right.max(axis=0) - margin)) <= set(listed)
    assert np.all(np.diff(listed) > 0)
    assert len(listed) < right.size or "condition" in awkward


def test_segments_of_the_rows_are_listed_one_after_another(kernels, monkeypatch):
    components, block = mixture(9, 4, n=400, gap=30)
    both, listings = Both(kernels, components, block), []
    method = both.ours.method
    for count in (1, 3):
        monkeypatch.setattr(tiles, "n_segments", lambda *_, count=count: count)
        chunk = Chunk(both.on_device, method.staging, method.constants, 4, Triton().scratch)
        chunk.stage(both.on_device)
        cells, bounds = map(host, method.screen(chunk, method.own.everyone, 25))
        listings.append([cells.ravel()[begin:end].tolist() for begin, end in bounds[0]])
    assert listings[0] == listings[1]
    assert 400 <= sum(map(len, listings[0])) < 1600


def test_candidates_are_sorted_once_for_all_the_passes_that_share_them(kernels, monkeypatch):
    components, block = mixture(9, 2, n=60)
    block = block.replace(candidates=np.tile(np.arange(2, dtype="int32"), (1, 60, 1)))
    sorts, sort, memo = [], Chunk.by_component, records.Memo()
    monkeypatch.setattr(Chunk, "by_component", lambda *given: sorts.append(1) or sort(*given))
    for _ in range(2):
        both = Both(kernels, components, block, sparse=True)
        both.on_device = both.on_device.replace(memo=memo)
        both.assert_same_sums()
    assert len(sorts) == 1


def test_the_screen_allows_for_roundings_that_all_go_one_way(kernels):
    """Every number lies just under half way between two halves."""
    worst = 1 + 2.0**-11 - 2.0**-20
    components = gaussians(
        np.zeros((1, 4)), np.zeros((1, 4, 16)), np.tile(np.eye(16), (1, 4, 1, 1))
    )
    components = components.replace(factors=components.factors * worst)
    both = Both(kernels, components, Block(rows=np.full((1, 1, 16), 8 * worst)))
    method, right = both.ours.method, both.theirs.score(both.block, "scores").max()
    chunk = Chunk(both.on_device, method.staging, method.constants, 4, Triton().scratch)
    chunk.stage(both.on_device)
    method.screen(chunk, method.own.everyone, 0)
    assert right - 0.2 < float(chunk.take("floors")[0, 0]) <= right


def test_scratch_lasts_from_pass_to_pass_and_does_not_travel(kernels):
    engine, kept = Triton(), []
    for seed in range(2):
        Both(kernels, *mixture(9, 2, "diag", seed=seed), engine=engine).assert_same("labels")
        kept.append(list(engine.scratch._kept.values()))
    assert list(map(id, kept[0])) == list(map(id, kept[1])) != []
    assert len(pickle.dumps(engine)) < 500


@pytest.mark.parametrize(
    ("d", "kind", "dtype"), [(2, "full", torch.bfloat16), (9, "diag", torch.float16)]
)
def test_the_estimator_fits_strided_halves_and_scores_rows_elsewhere(
    kernels, monkeypatch, d, kind, dtype
):
    x = torch.tensor(blobs(n=200, d=2 * d)[0], device=kernels).to(dtype)[::2, 1::2]
    X = host(x.double())
    model = plain_em(start_for(X, 2, kind), kind, 2, engine="triton").fit(x)
    wanted = reference.fit(X, *start_for(X, 2, kind), kind, max_iter=2)
    assert model.engine_ == "triton"
    assert_same_fit(model, wanted, 1e-4)
    log_density = reference.e_step(X, *wanted[:3], kind)[1]
    assert error(model.score_samples(x), log_density) < 1e-4
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)  # so that Triton cannot score host rows
    assert error(model.score_samples(X), log_density) < 1e-4


def test_some_variants_compile_for_a_card():
    """``nox -s kernels`` compiles them all, for several cards."""
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [
        sys.executable,
        "-m",
        "tests.compile_kernels",
        "sm_89",
        "--few",
        "-k",
        "screen.score",
    ]
    output = subprocess.check_output(
        command, cwd=Path(__file__).parents[2], env=environment, text=True
    )
    assert len(output.splitlines()) == 2
