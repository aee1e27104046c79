"""The native engine among threads, forks, interrupts, other processors and unbuilt checkouts."""

import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import gmm_accel as ga
from gmm_accel._arrays.place import HOST
from gmm_accel._engines import threads as tasks
from gmm_accel._engines.native import Native, builds, library
from gmm_accel._engines.native.library import checked
from gmm_accel._engines.threads import thread_count
from gmm_accel._mixture import density_of
from gmm_accel._model.block import Block
from gmm_accel._model.statistics import Request
from tests.helpers import blobs, plain_em, start_for

X = blobs(n=200_000, d=6)[0].astype("float32")
START = start_for(X[:1000], 5)


def covariances(n_jobs=2, engine="native"):
    model = plain_em(START, n_jobs=n_jobs, engine=engine).fit(X)
    return model.covariances_


@pytest.mark.parametrize("engine", ["native", "portable"])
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


def test_a_model_that_names_the_engine_numba_opens_with_its_present_name(tmp_path):
    model = plain_em(START).fit(X)
    model.engine = model.engine_ = "numba"
    model.save(tmp_path / "model")
    for opened in ga.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert opened.engine_ == "native"
        assert np.array_equal(opened.fit(X).covariances_, covariances())
    with pytest.raises(ValueError, match="engine must be one of"):
        model.fit(X)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_portable_engine_takes_over_from_a_library_that_does_not_load(dtype):
    script = f"""
import ctypes, numpy as np
load = ctypes.CDLL.__init__
def load_damaged(self, name, *more, **named):
    if "{dtype}" in str(name):
        raise OSError("file too short")
    load(self, name, *more, **named)
ctypes.CDLL.__init__ = load_damaged
import gmm_accel as ga
print(ga.GaussianMixture(2).fit(np.random.default_rng(0).random((99, 2), "{dtype}")).engine_)
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.stdout.strip() == "portable"
    assert "file too short" in ran.stderr


def test_a_fit_names_the_engine_that_made_its_passes():
    models = ga.GaussianMixture(), ga.GaussianMixture(covariance_type="low_rank", rank=1)
    assert [model.fit(X[:100]).engine_ for model in models] == ["native", "portable"]


@pytest.mark.parametrize(
    ("array", "needs", "message"),
    [
        (np.zeros((2, 3, 4), "float32"), {}, "expects float64"),
        (np.zeros((2, 3, 4), ">f8"), {}, "expects float64"),
        (np.zeros((2, 3, 5)), {}, "expects the shape"),
        (np.zeros((2, 1, 4)), {}, "expects the shape"),
        (np.zeros((2, 3, 8))[..., ::2], {}, "strides"),
        (np.zeros(193, "uint8")[1:].view(float).reshape(2, 3, 4), {"strided": True}, "strides"),
        (np.broadcast_to(np.zeros((3, 4)), (2, 3, 4)), {"written": True}, "read-only"),
    ],
)
def test_no_pointer_crosses_to_an_array_that_a_kernel_would_misread(array, needs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        checked(array, "float64", (2, 3, 4), **needs)


def test_a_structure_keeps_the_arrays_that_it_points_into():
    array = np.zeros((1, 2, 3))
    alive = weakref.ref(array)
    block = library.Block(rows=checked(array, "float64", array.shape))
    del array
    assert alive() is not None
    del block
    assert alive() is None


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, "uint8")[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def test_unaligned_rows_and_parameters_are_copied_for_the_kernels():
    components = density_of(ga.Mixture(*START)).components().rounded("float32")
    rows = Block(rows=X[None, :100])
    found = Native().prepare(components.map(unaligned), Request(), HOST)
    wanted = Native().prepare(components, Request(), HOST)
    assert np.array_equal(
        found.accumulate(rows.map(unaligned)).second, wanted.accumulate(rows).second
    )


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="needs Linux's list of features")
def test_the_widest_build_that_the_processor_has_is_chosen():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    widest = "avx512" if "avx512vl" in flags else "avx2" if "avx2" in flags else "baseline"
    assert library.runnable()[-1] == widest


@pytest.mark.parametrize("row_work", [50, 3000, 10**6, 10**8])
@pytest.mark.parametrize(("batch", "n_rows"), [(1, 1), (1, 10**6), (7, 12_345), (3000, 100)])
def test_the_tasks_cover_each_row_of_each_member_once(batch, n_rows, row_work):
    times = np.zeros((batch, n_rows), "int8")
    for task in tasks.cut(batch, n_rows, row_work):
        for span in task.spans:
            times[task.members, span] += 1
    assert (times == 1).all()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("n_rows", [2000, len(X)], ids=["whole iterations", "single passes"])
def test_ctrl_c_ends_a_fit_that_would_take_hours(n_rows, request):
    # A shell's background job begins with SIGINT ignored, and the fit would then never end.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    model = plain_em(START, passes=10**9)
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:n_rows])
    assert time.monotonic() - began < 30
    assert not hasattr(model, "means_")


@pytest.mark.parametrize("state", ["never built", "edited since", "damaged"])
def test_without_kernels_it_warns_once_and_fits_portably(state, tmp_path):
    package = Path(ga.__file__).parent
    copy = shutil.copytree(package, tmp_path / "gmm_accel")
    libraries = copy / builds.LIBRARIES.relative_to(package)
    if state == "never built":
        shutil.rmtree(libraries)
    elif state == "edited since":
        (copy / builds.SOURCES.relative_to(package) / "pass.h").write_text("// something else")
    else:
        for path in libraries.iterdir():
            path.write_bytes(b"no library")
    code = (
        "import gmm_accel as ga\n"
        "for _ in range(2): model = ga.GaussianMixture().fit([[1.0], [3.0]])\n"
        "print(model.engine_, model.means_, model.predict([[0.0]]))\n"
        "ga.GaussianMixture(engine='native').fit([[1.0], [3.0]])"
    )
    command = [sys.executable, "-W", "always::UserWarning", "-c", code]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == "portable [[2.]] [0]"
    assert done.stderr.count("UserWarning") == 1
    assert ("install gmm-accel again" if state == "damaged" else "pip install -e .") in done.stderr
    assert "ValueError: engine='native' cannot run" in done.stderr


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="Python has a GIL")
def test_a_fit_leaves_the_gil_off():
    fit = "ga.GaussianMixture(2, n_jobs=2).fit(np.random.rand(50_000, 8))"
    code = f"import sys, numpy as np, gmm_accel as ga; {fit}; sys.exit(sys._is_gil_enabled())"
    subprocess.run([sys.executable, "-c", code], check=True)
