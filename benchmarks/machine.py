"""The hardware and versions behind a set of results."""

import platform
import re
import shutil
import subprocess
from importlib import import_module, metadata
from pathlib import Path

import gmm_accel as ga
from gmm_accel._engines.native import library
from gmm_accel._engines.threads import thread_count

_PACKAGES = ["numpy", "scikit-learn", "torch", "triton", "cupy-cuda12x", "cupy-cuda13x"]
_PEERS = ["torchgmm", "pomegranate", "gmmx", "gmr", "jax", "scikit-learn-intelex", "faiss-cpu"]


def describe(gpu: bool) -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    cpu = named[1] if named else platform.processor() or platform.machine()
    build = "no" if library.why_unavailable() else library.runnable()[-1]
    hardware = f"{cpu}, {thread_count(None)} threads, {build} build"
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    versions = [f"{name} {installed[name]}" for name in _PACKAGES + _PEERS if name in installed]
    return {
        "commit": _commit(),
        "hardware": f"{_card()}; {hardware}" if gpu else hardware,
        "versions": ", ".join(
            [f"gmm_accel {ga.__version__}", f"Python {platform.python_version()}", *versions]
        ),
    }


def _commit() -> str:
    """It is empty outside a clone."""
    if not shutil.which("git"):
        return ""
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    return done.stdout.strip()


def _card() -> str:
    if "cuda:0" in ga.available_backends().get("torch", []):
        return import_module("torch").cuda.get_device_name(0)
    return import_module("cupy").cuda.runtime.getDeviceProperties(0)["name"].decode()
