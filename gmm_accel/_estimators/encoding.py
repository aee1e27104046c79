"""Settings and fitted values as JSON, with their arrays kept beside it by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays.place import backend_of, detached, to_numpy
from .._arrays.validation import as_array
from .priors import Prior

_BIT_GENERATORS = {
    "MT19937": np.random.MT19937,
    "PCG64": np.random.PCG64,
    "PCG64DXSM": np.random.PCG64DXSM,
    "Philox": np.random.Philox,
    "SFC64": np.random.SFC64,
}


def encode(value: Any, name: str, tensors: dict[str, np.ndarray]) -> Any:
    """A value as strict JSON. Its arrays go into `tensors`, under names that begin with `name`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Prior):
        return {"prior": encode(vars(value), name, tensors)}
    if isinstance(value, set | frozenset):
        value = sorted(value)
    if isinstance(value, range):
        value = list(value)
    if isinstance(value, list | tuple):
        items = [encode(item, f"{name}.{place}", tensors) for place, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, Mapping) and not all(isinstance(key, str) for key in value):
        return {"items": encode([list(item) for item in value.items()], name, tensors)}
    if isinstance(value, Mapping):
        return {"dict": {key: encode(value[key], f"{name}.{key}", tensors) for key in value}}
    if isinstance(value, np.random.Generator):
        return {"generator": encode(value.bit_generator.state, name, tensors)}
    if isinstance(value, np.random.RandomState):
        return {"random_state": encode(value.get_state(legacy=False), name, tensors)}
    if backend_of(value) or hasattr(value, "__array__"):
        # safetensors writes an array's memory as it lies, whatever its strides.
        tensors[name] = np.array(to_numpy(detached(as_array(value, name))), order="C")
        return {"tensor": name}
    raise TypeError(f"Cannot save {name}, which is a {type(value).__name__}.")


def decode(value: Any, tensors: dict[str, np.ndarray]) -> Any:
    """The inverse of `encode`."""
    match value:
        case None | str() | int() | float():
            return value
        case list():
            return [decode(item, tensors) for item in value]
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(decode(items, tensors))
        case {"dict": dict(items)}:
            return {key: decode(item, tensors) for key, item in items.items()}
        case {"items": list(items)}:
            return dict(decode(items, tensors))
        case {"prior": fields}:
            return Prior(**decode(fields, tensors))
        case {"tensor": str(name)} if name in tensors:
            return tensors[name]
        case {"generator": state}:
            return np.random.Generator(_bit_generator(decode(state, tensors)))
        case {"random_state": state}:
            state = decode(state, tensors)
            legacy = np.random.RandomState(_bit_generator(state))
            legacy.set_state(state)  # it also holds a spare normal draw
            return legacy
    raise ValueError(f"{value!r} is neither a value nor a tensor of the file.")


def _bit_generator(state: Any) -> np.random.BitGenerator:
    bits = _BIT_GENERATORS[state["bit_generator"]](0)
    bits.state = state
    return bits
