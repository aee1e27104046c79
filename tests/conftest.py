"""Fixtures that run a test on every backend, device and engine that is present.

GMM_ACCEL_REQUIRE names backends that must not be skipped, such as "cupy,torch-cuda".
GMM_ACCEL_STAND_IN=mps runs the tests of every backend on the stand-in for Apple's GPU alone.
"""

import gc
import json
import os
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from traceback import walk_tb

import numpy as np
import pytest

from gmm_accel._engines.native import library
from tests.helpers import STANDS_IN, Backend

SHARED = Path(__file__).resolve().parents[2] / "shared"
REQUIRED = set(filter(None, os.environ.get("GMM_ACCEL_REQUIRE", "").split(",")))

BACKENDS = {
    "numpy": ("numpy", "cpu", ["portable", "native"]),
    "torch": ("torch", "cpu", ["portable", "native"]),
    # Not the default device, so that an array which is made without naming one fails the test.
    "strict": ("array_api_strict", "device1", ["portable"]),
    "cupy": ("cupy", "cuda", ["portable", "triton"]),
    "torch-cuda": ("torch", "cuda", ["portable", "triton"]),
}
# These start processes, compile, or run Triton's interpreter.
SLOW_FILES = {
    "test_benchmarks", "test_dask", "test_docs", "test_host_work", "test_native", "test_ranks",
    "test_recorded", "test_triton", "test_triton_guard",
}  # fmt: skip


def is_present(name):
    package, device, _ = BACKENDS[name]
    if not find_spec(package):
        return False
    module = import_module(package)
    return device != "cuda" or module.cuda.is_available()


PRESENT = [name for name in BACKENDS if is_present(name)]
if REQUIRED - set(PRESENT):
    raise pytest.UsageError(f"Required backends are absent: {sorted(REQUIRED - set(PRESENT))}")
if STANDS_IN:
    BACKENDS["torch-mps"], PRESENT = ("torch", "mps", ["portable"]), ["torch-mps"]
if PRESENT.count("torch") and not PRESENT.count("torch-cuda"):
    os.environ.setdefault("TRITON_INTERPRET", "1")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    """Mark the first case of each test as quick, unless it is of a slow kind."""
    if STANDS_IN:  # the engines' own tests ask for float64 by name
        on_backends = [item for item in items if {"xp", "where"} & set(item.fixturenames)]
        items[:] = [item for item in on_backends if item.path.stem != "test_engines"]
    seen = set()
    for item in items:
        is_slow = item.path.stem in SLOW_FILES or "compiles" in item.originalname
        if (key := (item.path, item.originalname)) not in seen and not is_slow:
            item.add_marker("quick")
        seen.add(key)


def pytest_collection_finish():
    """Spare the garbage collector from searching the imported libraries and the tests each time."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Many tests ask for float64, so on the stand-in only an error within the package fails."""
    if not STANDS_IN:
        return (yield)
    try:
        with import_module("tests.mps").standing_in():
            return (yield)
    except Exception as error:
        modules = [frame.f_globals["__name__"] for frame, _ in walk_tb(error.__traceback__)]
        if any(module.startswith("gmm_accel.") for module in modules):
            raise
        pytest.xfail("MPS has only float32")


def pytest_report_header():
    absent = [name for name in BACKENDS if name not in PRESENT]
    return f"backends: {', '.join(PRESENT)}; absent: {', '.join(absent) or 'none'}"


@pytest.fixture(params=PRESENT)
def xp(request):
    """A backend and device. Call it to turn a NumPy array into one of its own."""
    return Backend(*BACKENDS[request.param][:2])


@pytest.fixture(
    params=[(name, engine) for name in PRESENT for engine in BACKENDS[name][2]], ids="-".join
)
def where(request):
    """A backend with each engine that runs on it, as `where.engine`."""
    name, engine = request.param
    return Backend(*BACKENDS[name][:2], engine)


@pytest.fixture(params=library.runnable())
def build(request, monkeypatch):
    """Each build of the native engine that this processor can run, in place of the widest."""
    monkeypatch.setattr(library, "runnable", lambda: (request.param,))


@pytest.fixture
def kernels(monkeypatch):
    """The device on which Triton runs: a card, or else the CPU, in the interpreter.

    The interpreter spends most of its time on overflow checks that it then ignores, and on patching
    the language anew for each nested call. Both are cut out.
    """
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    if os.environ.get("TRITON_INTERPRET") != "1":
        return "cuda"
    interpreter = import_module("triton.runtime.interpreter")
    builder, function = interpreter.interpreter_builder, interpreter.InterpretedFunction
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))
    run, call, patched = function.run, function.__call__, set()

    def launch(kernel, *arguments, **options):
        patched.clear()
        return run(kernel, *arguments, **options)

    def nested(kernel, *arguments, **options):
        package = kernel.fn.__module__.partition(".")[0]
        if package in patched:
            return kernel.rewrite()(*arguments, **options)
        patched.add(package)
        return call(kernel, *arguments, **options)

    monkeypatch.setattr(function, "run", launch)
    monkeypatch.setattr(function, "__call__", nested)
    return "cpu"


@pytest.fixture(scope="session")
def shared():
    """The folder of public data beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the public data in ../shared/data")
    return SHARED / "data"


@pytest.fixture(scope="session")
def expected(shared):
    return json.loads((shared / "expected.json").read_text())


@pytest.fixture(scope="session")
def table(shared):
    """Reads the feature columns of a public table by its name."""

    def read(name):
        records = np.genfromtxt(shared / f"{name}.csv", delimiter=",", names=True)
        return np.column_stack([records[key] for key in records.dtype.names if key != "label"])

    return read
