"""Importing the libraries that come with an extra."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """The module, or a one-line error that says what to install for `purpose`."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{purpose} needs {module.partition('.')[0]}, which is not installed: "
            f"pip install 'gmm-accel[{extra}]'."
        ) from error
