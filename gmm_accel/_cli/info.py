"""``gmm-accel info``."""

import platform
from argparse import Namespace
from importlib import import_module
from importlib.util import find_spec

from .. import __version__
from .._arrays.backends import available_backends, choose_place, quick_dtype
from .._engines.native import library
from .._engines.selection import ENGINES, obstacle, why_not_triton

_OPTIONAL = {
    "matplotlib": ("plots", "plot"),
    "duckdb": ("Parquet files", "cli"),
    "openpyxl": ("Excel files", "cli"),
    "h5py": ("MATLAB 7.3 files", "cli"),
}


def run(_: Namespace) -> None:
    print(f"gmm-accel {__version__} on Python {platform.python_version()}\n")
    print(f"{'backend':<9}{'version':<16}{'device':<9}engines")
    backends = available_backends()
    for backend, devices in backends.items():
        version = import_module(backend).__version__
        for device in devices:
            place = choose_place(backend, device)
            engines = [engine for engine in ENGINES if not obstacle(engine, place)]
            print(f"{backend:<9}{version:<16}{device:<9}{', '.join(engines)}")
            if place.is_cuda:
                print(f"{'':<9}{verdict(why_not_triton(place), quick_dtype(place))}")
    for backend in sorted({"cupy", "torch"} - backends.keys()):
        print(f"{backend:<9}{'finds no GPU' if find_spec(backend) else 'not installed'}")
    print(f"\nThe native engine {native_build()}.\n")
    for module, (purpose, extra) in _OPTIONAL.items():
        state = "installed" if find_spec(module) else f"pip install 'gmm-accel[{extra}]'"
        print(f"{module}, for {purpose}: {state}")


def native_build() -> str:
    if reason := library.why_unavailable():
        return f"cannot run: {reason}"
    return f"runs its {library.runnable()[-1]} build"


def verdict(against_triton: str | None, quick: str) -> str:
    """Which engine a card gets, and why."""
    choice = "triton, since the card, Triton and a C compiler all suit it"
    if against_triton:
        choice = f"portable and not triton, since {against_triton}"
    return f"auto takes {choice}; float64 is {'quick' if quick == 'float64' else 'slow'} here"
