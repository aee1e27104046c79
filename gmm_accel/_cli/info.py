"""``gmm-accel info``."""

import platform
from argparse import Namespace
from importlib import import_module
from importlib.util import find_spec

from .. import __version__
from .._arrays.backends import available_backends, choose_place
from .._engines.selection import ENGINES, obstacle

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
    for backend in sorted({"cupy", "torch"} - backends.keys()):
        print(f"{backend:<9}{'finds no GPU' if find_spec(backend) else 'not installed'}")
    print()
    for module, (purpose, extra) in _OPTIONAL.items():
        state = "installed" if find_spec(module) else f"pip install 'gmm-accel[{extra}]'"
        print(f"{module}, for {purpose}: {state}")
