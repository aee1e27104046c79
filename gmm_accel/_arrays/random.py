"""Random numbers, which the array API standard leaves out."""

import numbers
import sys
from typing import TypeAlias

import numpy as np

from .place import Array, Place

RandomState: TypeAlias = int | np.random.Generator | np.random.RandomState | None


def generator(random_state: RandomState) -> np.random.Generator:
    """The one generator that a call draws from. Only None touches NumPy's global state."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        legacy = random_state or np.random
        return np.random.default_rng(legacy.randint(2**31 - 1, size=4))
    if isinstance(random_state, np.random.Generator):
        return random_state
    if isinstance(random_state, numbers.Integral) and random_state >= 0:
        return np.random.default_rng(random_state)
    raise ValueError(
        "random_state must be None, a non-negative integer, or a NumPy Generator or RandomState; "
        f"got {random_state!r}."
    )


def stream(purpose: str, random_state: RandomState = 0) -> np.random.Generator:
    """A generator that is independent of NumPy's for the same seed, and of any other purpose's.

    The user may have made the rows with that seed. Draws that repeated theirs would then depend on
    the rows' values.
    """
    return np.random.default_rng([generator(random_state).integers(2**63), *purpose.encode()])


def seed_for(random_state: RandomState, place: Place) -> RandomState:
    """On torch, None stands for torch's global state, which ``torch.manual_seed`` sets."""
    if random_state is not None or place.backend != "torch":
        return random_state
    return int(sys.modules["torch"].randint(2**62, (), device="cpu"))


def normal(rng: np.random.Generator, shape: tuple[int, ...], place: Place, dtype: str) -> Array:
    """Standard normal draws. A GPU makes its own, from a seed that `rng` gives."""
    if not place.is_gpu:
        return place.put(rng.standard_normal(shape, dtype=np.dtype(dtype).type))
    return _on_gpu(int(rng.integers(2**63)), shape, place, dtype)


def _on_gpu(seed: int, shape: tuple[int, ...], place: Place, dtype: str) -> Array:
    if place.backend == "cupy":
        return sys.modules["cupy"].random.default_rng(seed).standard_normal(shape, dtype=dtype)
    torch = sys.modules["torch"]
    source = torch.Generator(place.device).manual_seed(seed)
    return torch.randn(shape, generator=source, dtype=getattr(torch, dtype), device=place.device)
