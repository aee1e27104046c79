"""Real rows, and planted groups, for the benchmarks of whole fits."""

from functools import partial

import numpy as np
import pytest
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d

TOKEN_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def split(rows: np.ndarray) -> list[np.ndarray]:
    """A random four fifths to fit, and the rest to hold out."""
    return np.split(np.random.default_rng(0).permutation(rows), [len(rows) * 4 // 5])


def tokens() -> np.ndarray:
    """The 30,522 × 384 token table of a public model, which is downloaded once (90 MB)."""
    hub, safetensors = map(pytest.importorskip, ("huggingface_hub", "safetensors"))
    try:
        path = hub.hf_hub_download(TOKEN_MODEL, "model.safetensors")
    except OSError:
        pytest.skip("the token table cannot be downloaded")
    with safetensors.safe_open(path, "numpy") as file:
        return file.get_tensor("embeddings.word_embeddings.weight").astype("float32")


def patches(count: int, side: int = 8) -> np.ndarray:
    """Grey square patches from scikit-learn's two photographs, dithered by uniform noise."""
    greys = (load_sample_image(name).mean(axis=2) for name in ("china.jpg", "flower.jpg"))
    cut = partial(extract_patches_2d, patch_size=(side, side), max_patches=count // 2)
    parts = [cut(grey, random_state=0) for grey in greys]
    rows = np.concatenate(parts).reshape(-1, side * side)
    return (rows + np.random.default_rng(0).random(rows.shape)).astype("float32")


def overlapping(n_rows: int, n_features: int, n_groups: int) -> np.ndarray:
    """Equal unit groups, whose centres are standard normal."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(n_groups, n_features))[rng.integers(n_groups, size=n_rows)]
    return (centres + rng.normal(size=centres.shape)).astype("float32")


def groups(n_groups: int, n_features: int) -> np.ndarray:
    """Separate unit groups, of 100 to 1,000 rows each."""
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(n_groups), np.geomspace(100, 1000, n_groups).astype(int))
    centres = 2.5 * rng.normal(size=(n_groups, n_features))
    return (centres[labels] + rng.normal(size=(len(labels), n_features))).astype("float32")
