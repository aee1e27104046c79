"""Real torch.distributed ranks, which talk over the loopback interface."""

import socket
from datetime import timedelta
from unittest import mock

import numpy as np
import pytest

import gmm_accel as ga
from tests.conftest import PRESENT
from tests.helpers import assert_same_fit, blobs, error, plain_em, start_for

torch = pytest.importorskip("torch")
from gmm_accel._data.sharded import wire_device  # noqa: E402
from gmm_accel.torch import GaussianMixtureLayer, sharded  # noqa: E402

dist = torch.distributed
X, _ = blobs(n=12_000, gap=6)
START, WEIGHTS = start_for(X, 3), np.arange(12_000) % 3


def assert_same_on_all_ranks(tensor):
    copies = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(copies, tensor.detach().contiguous())
    assert all(torch.equal(copy, tensor) for copy in copies)


def shards_equal_the_array(rank, device):
    wanted = plain_em(START).fit(X, sample_weight=WEIGHTS)
    for cut in (4321, 0) if dist.get_world_size() > 1 else (12_000,):
        part = np.split(np.arange(len(X)), [cut])[rank]
        source = sharded(torch.tensor(X[part], device=device), sample_weight=WEIGHTS[part])
        with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce:
            model = plain_em(START).fit(source)
        assert all_reduce.call_count == 3
        assert_same_fit(model, wanted, 1e-9)
        assert model.score(source) == pytest.approx(wanted.score(X, sample_weight=WEIGHTS))
        limited = plain_em(START).fit(source, censoring=(-1.0, None))
        whole = plain_em(START).fit(X, sample_weight=WEIGHTS, censoring=(-1.0, None))
        assert_same_fit(limited, whole, 1e-9)
        np.random.seed(rank)
        assert_same_on_all_ranks(ga.GaussianMixture(3, n_init=2).fit(source).means_)


def a_large_fit_finds_a_rare_group_on_one_rank(rank, device):
    rows = blobs(n=60_000, gap=9, seed=0)[0] + 1e-3 * rank
    rows[: 20 * (rank == 0)] += 40
    with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce:
        model = ga.GaussianMixture(4).fit(sharded(torch.tensor(rows, device=device)))
    assert all_reduce.call_count <= 8
    assert float(model.means_.max()) > 30
    assert_same_on_all_ranks(model.means_)


def bad_rows_on_one_rank_raise_on_all(rank, device):
    spoiled = X[:50].copy()
    spoiled[7, 1] = np.nan
    for rows, message in (
        (spoiled, "row 57, column 1"),
        (X[:50, :2], "same columns"),
        (X[0], "On rank 1.*shape"),
    ):
        with pytest.raises(ValueError, match=message):
            ga.GaussianMixture(2).fit(sharded(rows if rank else X[:50]))


def replicas_of_a_layer_stay_together(rank, device):
    torch.manual_seed(rank)
    x = torch.tensor(X[:600], device=device)
    mine = x.chunk(dist.get_world_size())[rank]
    layer = (
        GaussianMixtureLayer(3, 3).to(device).double().fit(mine, random_state=0).update(mine[:50])
    )
    assert_same_on_all_ranks(layer.means)
    wrapped = torch.nn.parallel.DistributedDataParallel(layer)
    for _ in range(2):
        wrapped.zero_grad()
        wrapped(mine).mean().backward()
    assert error(layer.factors.grad, torch.autograd.grad(layer(x).mean(), layer.factors)[0]) < 1e-9
    if rank == 0:
        alone = ga.GaussianMixture(3, random_state=0).fit(mine)
        assert error(layer.fit(mine, local=True, random_state=0).means, alone.means_) < 1e-12


def on_rank(rank, size, store, device, checks):
    # With none named, torch builds only the backend of the best device that it finds.
    backend = "gloo" if device == "cpu" and torch.cuda.is_available() else None
    dist.init_process_group(backend, f"file://{store}", timedelta(seconds=90), size, rank)
    try:
        for check in checks:
            check(rank, device)
    finally:
        dist.destroy_process_group()


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    for library in ("GLOO", "NCCL"):
        monkeypatch.setenv(f"{library}_SOCKET_IFNAME", socket.if_nameindex()[0][1])


def test_two_gloo_ranks(tmp_path):
    checks = [
        shards_equal_the_array,
        a_large_fit_finds_a_rare_group_on_one_rank,
        bad_rows_on_one_rank_raise_on_all,
        replicas_of_a_layer_stay_together,
    ]
    arguments = 2, tmp_path / "store", "cpu", checks
    other = torch.multiprocessing.spawn(on_rank, arguments, join=False, daemon=True)
    on_rank(1, *arguments)  # this process has its imports and kernels already
    assert other.join()


@pytest.mark.skipif("torch-cuda" not in PRESENT, reason="needs a CUDA GPU")
def test_one_nccl_rank_on_cuda(tmp_path):
    checks = [shards_equal_the_array, replicas_of_a_layer_stay_together]
    torch.multiprocessing.spawn(on_rank, (1, tmp_path / "store", "cuda", checks), 1)


@pytest.mark.parametrize(
    ("backends", "wire"),
    [("cuda:nccl", "cuda"), ("cpu:gloo,cuda:nccl", "cpu"), ("cpu:gloo", "cpu")],
)
def test_sums_of_host_rows_travel_on_a_device_that_the_group_serves(backends, wire):
    assert wire_device(backends, X).type == wire


def test_sharded_needs_a_process_group():
    with pytest.raises(RuntimeError, match="init_process_group"):
        sharded(X)
