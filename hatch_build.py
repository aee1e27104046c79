"""The build hook that compiles the native engine's kernels into the wheel.

CXX, CXXFLAGS      a compiler to use in place of the pinned ziglang, and more flags for it
GMM_ACCEL_TARGET   one of `TARGETS`, to build the wheel for another platform
"""

import os
import platform
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ZIGLANG = "ziglang==0.17.1"
ROOT = Path(__file__).parent
BUILDS = runpy.run_path(str(ROOT / "gmm_accel" / "_engines" / "native" / "builds.py"))

# The kernels use no C++ runtime, so they need only the C library.
FLAGS = [
    "-std=c++20", "-O3", "-fno-exceptions", "-fno-rtti", "-fno-math-errno", "-ffp-contract=fast",
    "-fopenmp-simd", "-fvisibility=hidden", "-fPIC", "-shared", "-Wall", "-Wextra",
]  # fmt: skip
X86_LEVELS = {"baseline": "x86-64", "avx2": "x86-64-v3", "avx512": "x86-64-v4"}


class Target(NamedTuple):
    system: str  # as in sys.platform
    machine: str
    triple: str | None  # Zig's name, which holds the oldest system that the wheel is for
    tag: str


TARGETS = {
    "linux-x86_64": Target("linux", "x86_64", "x86_64-linux-gnu.2.17", "manylinux_2_17_x86_64"),
    "linux-arm64": Target("linux", "arm64", "aarch64-linux-gnu.2.17", "manylinux_2_17_aarch64"),
    "macos-x86_64": Target("darwin", "x86_64", "x86_64-macos.11.0", "macosx_11_0_x86_64"),
    "macos-arm64": Target("darwin", "arm64", "aarch64-macos.11.0", "macosx_11_0_arm64"),
    "windows-x86_64": Target("win32", "x86_64", "x86_64-windows-gnu", "win_amd64"),
}


class KernelsHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return [] if os.environ.get("CXX") else [ZIGLANG]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        name = os.environ.get("GMM_ACCEL_TARGET")
        if name and (name not in TARGETS or os.environ.get("CXX")):
            raise ValueError(f"GMM_ACCEL_TARGET must be one of {', '.join(TARGETS)}, without CXX.")
        target = TARGETS[name] if name else this_platform()
        self._temporary = tempfile.TemporaryDirectory()
        built = compile_all(target, Path(self._temporary.name))
        if not name:  # Python that is started in the checkout imports from there
            shutil.rmtree(BUILDS["LIBRARIES"], ignore_errors=True)
            shutil.copytree(self._temporary.name, BUILDS["LIBRARIES"])
        if version != "editable":
            folder = BUILDS["LIBRARIES"].relative_to(ROOT)
            build_data["force_include"] |= {str(path): str(folder / path.name) for path in built}
        build_data["pure_python"], build_data["tag"] = False, f"py3-none-{target.tag}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._temporary.cleanup()


def this_platform() -> Target:
    """One of `TARGETS` where Zig builds for it, and otherwise whatever the compiler builds for."""
    machine = platform.machine().lower()
    machine = {"amd64": "x86_64", "aarch64": "arm64"}.get(machine, machine)
    other_libc = sys.platform == "linux" and platform.libc_ver()[0] != "glibc"
    for target in () if other_libc or os.environ.get("CXX") else TARGETS.values():
        if (target.system, target.machine) == (sys.platform, machine):
            return target
    tag = sysconfig.get_platform().replace("-", "_").replace(".", "_")
    return Target(sys.platform, machine, None, tag)


def compile_all(target: Target, folder: Path) -> list[Path]:
    """One library for each instruction set and dtype."""

    def compile_one(instructions: str, dtype: str) -> Path:
        path = folder / BUILDS["library_name"](instructions, dtype, target.system)
        command = [*compiler(target, instructions), *FLAGS, f"-DREAL={BUILDS['C_TYPES'][dtype]}"]
        command += shlex.split(os.environ.get("CXXFLAGS", ""))
        subprocess.run([*command, BUILDS["SOURCES"] / "kernels.cpp", "-o", path], check=True)
        return path

    sets = BUILDS["INSTRUCTION_SETS"] if target.machine == "x86_64" else ["baseline"]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda build: compile_one(*build), product(sets, BUILDS["C_TYPES"])))


def compiler(target: Target, instructions: str) -> list[str]:
    level = X86_LEVELS[instructions] if target.machine == "x86_64" else None
    wide = ["-mprefer-vector-width=512"] if instructions == "avx512" else []
    if own := os.environ.get("CXX"):
        return [*shlex.split(own), *([f"-march={level}"] if level else []), *wide]
    # "zig c++" would first build a C++ runtime. Other compilers' warnings must not stop an install.
    zig = [sys.executable, "-m", "ziglang", "cc", "-x", "c++", "-s", "-Werror"]
    zig += ["-target", target.triple] if target.triple else []
    if target.system == "linux":  # Zig's own runtime is not needed, and would double the build time
        zig += ["-rtlib=none", "-Wl,-z,defs"]
    return [*zig, f"-mcpu={level.replace('-', '_') if level else 'baseline'}", *wide]
