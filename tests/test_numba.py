"""The numba engine among threads, forks, read-only folders and other processors."""

import multiprocessing
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numba
import numpy as np
import pytest
from llvmlite import binding
from threadpoolctl import threadpool_info, threadpool_limits

import gmm_accel as ga
from gmm_accel._engines.numba.compiling import compiled
from gmm_accel._engines.threads import thread_count
from tests.helpers import blobs, plain_em, start_for

ROOT = Path(__file__).resolve().parents[1]
X = blobs(n=200_000, d=6)[0].astype("float32")
START = start_for(X[:1000], 5)


def covariances(n_jobs=2, engine="numba"):
    model = plain_em(START, n_jobs=n_jobs, engine=engine).fit(X)
    return model.covariances_


@pytest.mark.parametrize("engine", ["numba", "portable"])
def test_the_bits_do_not_depend_on_the_threads(engine):
    wanted = covariances(1, engine)
    assert all(np.array_equal(covariances(n_jobs, engine), wanted) for n_jobs in (2, 5, None))


def test_concurrent_callers_agree_and_leave_the_blas_threads_as_they_were():
    wanted = covariances()
    with threadpool_limits(2), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        assert all(np.array_equal(result, wanted) for result in pool.map(covariances, [2] * 8))
        assert threadpool_info() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_it_works_after_a_fork_and_under_joblib():
    wanted = covariances()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(covariances).get(60), wanted)
    for result in joblib.Parallel(2)(joblib.delayed(covariances)() for _ in range(2)):
        assert np.array_equal(result, wanted)


def test_omp_num_threads_limits_the_default(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (thread_count(None), thread_count(3)) == (1, 3)


@pytest.mark.recompiles
def test_it_compiles_where_no_folder_is_writable(tmp_path):
    copy = shutil.copytree(
        Path(ga.__file__).parent,
        tmp_path / "gmm_accel",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    blocked = copy / "_engines" / "numba" / "__pycache__"
    blocked.touch()  # a file in a folder's place stops even root
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    fit = "ga.GaussianMixture(engine='numba').fit([[1.], [3.]])"
    code = f"import gmm_accel as ga; print(ga.__file__, {fit}.means_)"
    output = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | homes, text=True
    )
    assert output.strip() == f"{copy / '__init__.py'} [[2.]]"


def test_a_kernel_that_cannot_be_cached_is_compiled_all_the_same():
    assert compiled(eval("lambda x: 2 * x"), numba.int64)(4) == 8  # it has no file to lie beside


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[: len(old) // 2], reversed])
def test_a_damaged_compile_cache_is_rebuilt(suffix, damage, tmp_path, monkeypatch):
    def double(x):
        return 2 * x

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    compiled(double, numba.int64)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(bytes(damage(path.read_bytes())))
    assert compiled(double, numba.int64)(4) == 8
    assert compiled(double, numba.int64).stats.cache_hits


@pytest.mark.recompiles
@pytest.mark.skipif(not binding.get_host_cpu_features().get("avx2"), reason="needs AVX2")
@pytest.mark.parametrize(("cpu", "features"), [("haswell", "+avx,+avx2,+fma"), ("x86-64", "+sse2")])
def test_the_contract_holds_with_narrower_vectors(cpu, features, tmp_path):
    target = {
        "NUMBA_CPU_NAME": cpu,
        "NUMBA_CPU_FEATURES": features,
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    command = [sys.executable, "-m", "pytest", "-q", "tests/test_engines.py", "-k", "numpy-numba"]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | target, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.recompiles
@pytest.mark.skipif(not binding.get_host_cpu_features().get("avx2"), reason="needs AVX2")
def test_avx2_sums_stay_in_whole_registers(tmp_path):
    target = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    code = (
        "from gmm_accel._engines.numba import kernels, distances;"
        "kernels.score_kernel('float32', False, False);"
        "print(*distances.score_dense.inspect_asm().values())"
    )
    environment = os.environ | target | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assembly = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert re.search(r"vfmadd\d+ps.*ymm", assembly)
    assert not re.search("vinsertps", assembly), "vectors are put together from scalars"
