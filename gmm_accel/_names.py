"""Pickles and Python's own errors must name public things, and no private module or class."""

from functools import update_wrapper
from types import FunctionType
from typing import Any


def publish(thing: Any, module: str) -> None:
    """Give a function or a class to a public module, with the methods of its private bases."""
    thing.__module__ = module
    for base in getattr(thing, "__mro__", ())[1:]:
        for name, method in vars(base).items() if base.__module__.startswith(module) else ():
            is_public = name == "__init__" or not name.startswith("_")
            if is_public and isinstance(method, FunctionType) and getattr(thing, name) is method:
                setattr(thing, name, _renamed(method, module, f"{thing.__name__}.{name}"))


def _renamed(method: FunctionType, module: str, name: str) -> FunctionType:
    """A copy. An error about a call's arguments begins with this name."""
    copy = FunctionType(
        method.__code__, method.__globals__, None, method.__defaults__, method.__closure__
    )
    update_wrapper(copy, method)
    copy.__kwdefaults__, copy.__module__, copy.__qualname__ = method.__kwdefaults__, module, name
    return copy
