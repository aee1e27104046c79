"""The file that models and mixtures are saved in: safetensors, with a version and a checksum."""

import hashlib
import json
import os

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as serialised

from ._files import replacing

FORMAT, VERSION = "gmm-accel", 4


def write(
    path: str | os.PathLike[str], metadata: dict[str, str], tensors: dict[str, np.ndarray]
) -> None:
    metadata = {"format": FORMAT, "version": str(VERSION)} | metadata
    with replacing(path) as stream:
        stream.write(serialised(tensors, metadata | {"checksum": checksum(metadata, tensors)}))


def read(path: str | os.PathLike[str]) -> tuple[dict[str, str], dict[str, np.ndarray]]:
    open(path, "rb").close()  # Python's errors name the path and the reason; the library's do not
    try:
        with safe_open(os.fspath(path), framework="numpy") as file:
            metadata = file.metadata() or {}
            _check_format(metadata, path)
            return metadata, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, AttributeError, TypeError) as error:  # also dtypes that NumPy lacks
        raise ValueError(
            f"{path} is not a saved gmm_accel model, or it is truncated ({error})."
        ) from error


def _check_format(metadata: dict[str, str], path: str | os.PathLike[str]) -> None:
    version = metadata.get("version", "")
    if metadata.get("format") != FORMAT or not version.isdecimal():
        raise ValueError(f"{path} is a safetensors file, but not a saved gmm_accel model.")
    if len(version) > 9 or int(version) > VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this gmm_accel reads up to {VERSION}. "
            "Install a later release to open it."
        )


def check_sum(metadata: dict[str, str], tensors: dict[str, np.ndarray]) -> None:
    """Raise if the contents do not match the checksum. Files of version 1 need have none."""
    expected = metadata["version"] != "1" or "checksum" in metadata
    if expected and metadata["checksum"] != checksum(metadata, tensors):
        raise ValueError("its contents do not match its checksum.")


def checksum(metadata: dict[str, str], tensors: dict[str, np.ndarray]) -> str:
    """SHA-256 of the other metadata, the tensors' names, dtypes and shapes, and their bytes."""
    texts = {key: text for key, text in metadata.items() if key != "checksum"}
    layouts = {name: [array.dtype.name, array.shape] for name, array in tensors.items()}
    digest = hashlib.sha256(json.dumps([texts, layouts], sort_keys=True).encode())
    for _, array in sorted(tensors.items()):
        digest.update(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
    return digest.hexdigest()
