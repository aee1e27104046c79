"""Rows beyond one process: a memory map, Dask workers and torch ranks."""

import os
import socket
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import gmm_accel as ga

from .bench_features import fitting
from .conftest import Case
from .contenders import plain_em
from .workloads import CYTO

pytestmark = pytest.mark.only("native")
LARGE = CYTO.scaled(8)


def test_memory_map(case: Case, tmp_path: Path) -> None:
    X, start = CYTO.make("float32")
    path = tmp_path / "rows.bin"
    with path.open("wb") as file:
        for _ in range(int(64 * min(case.options.scale, 1))):  # 16 MB each
            X.tofile(file)
    mapped = np.memmap(path, "float32", "r").reshape(-1, X.shape[1])
    model = ga.GaussianMixture(**plain_em(start, "full", 2), accelerate=False)
    in_memory = case.seconds(partial(model.fit, np.array(mapped)))
    seconds = case.benchmark(partial(model.fit, mapped), np.inf)
    what = f"A cached memory map of {mapped.nbytes / 1e9:.1f} GB, 2 iterations"
    case.record(what=what, ours=seconds, against="the same rows in memory", theirs=in_memory)
    case.record(show_memory=True)
    path.unlink()


def test_dask_workers(case: Case) -> None:
    distributed, da = pytest.importorskip("distributed"), pytest.importorskip("dask.array")
    X, start = LARGE.make("float32")

    def seconds(workers: int, timer: Any) -> float:
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with distributed.Client(n_workers=workers, **options) as client:
            parts, shape = client.scatter(np.split(X, 4)), (len(X) // 4, X.shape[1])  # evenly
            rows = da.concatenate([da.from_delayed(part, shape, X.dtype) for part in parts])
            rows = rows.persist()
            fit = fitting(rows, LARGE, start)
            fit()
            return timer(fit)

    one = seconds(1, case.seconds)
    two = seconds(2, partial(case.benchmark, guess=one / 2))
    what = "Two Dask workers, 10 iterations on 8× cyto"
    case.record(what=what, ours=two, against="one worker", theirs=one)


def _rank(rank: int, size: int, store: str, times: Any) -> None:
    import torch.distributed as dist

    from gmm_accel.torch import sharded

    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_nameindex()[0][1]  # the loopback interface
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=size)
    X, start = LARGE.make("float32")
    fit = fitting(sharded(np.array_split(X, size)[rank]), LARGE, start, n_jobs=1)
    for _ in range(3):
        began = time.perf_counter()
        fit()
        times.put(time.perf_counter() - began)
    dist.destroy_process_group()


def test_ranks(case: Case, tmp_path: Path) -> None:
    processes, best = pytest.importorskip("torch.multiprocessing"), {}

    def run(size: int) -> None:
        times = processes.get_context("spawn").SimpleQueue()
        processes.spawn(_rank, (size, str(tmp_path / f"store{size}"), times), size)
        best[size] = min(times.get() for _ in range(3 * size))

    case.benchmark(lambda: (run(1), run(2)), np.inf)
    what = "Two ranks, 10 iterations on 8× cyto"
    case.record(what=what, ours=best[2], against="one rank", theirs=best[1])
