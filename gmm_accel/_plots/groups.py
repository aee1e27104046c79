"""What the colours and markers of a picture stand for: components, classes or clusters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import Merging, MixtureClassifier
from .._arrays.place import backend_of, detached, to_numpy

_MOST_CLASSES = 100
_LONGEST_AT_A_CENTRE = 3  # characters; longer names stand in the legend alone
_UNKNOWN = ["", "nan", "None", "<NA>"]


@dataclass(frozen=True)
class Groups:
    """An index of -1 is no group, and is drawn in grey."""

    title: str
    names: list[str]
    of_components: np.ndarray  # (K,)
    of_rows: np.ndarray  # (N,)
    centre_texts: list[str]  # (K,), or none

    @property
    def are_components(self) -> bool:
        return self.title == "Component"


def groups_of(model: Any, n_components: int, labels: np.ndarray, color_by: Any) -> Groups:
    """Without `color_by`, a row is in the group of its most probable component, its label."""
    title, owners = "Component", np.arange(n_components)
    names = list(map(str, owners))
    if isinstance(model, Merging):
        title, owners = "Cluster", model.clusters[model.n_clusters]
        names = names[: model.n_clusters]
    elif isinstance(model, MixtureClassifier):
        title, names = "Class", list(map(str, model.classes_))
        owners = np.repeat(range(len(names)), model.n_components_)
    is_short = max(map(len, names)) <= _LONGEST_AT_A_CENTRE
    texts = [names[owner] for owner in owners] if is_short else []
    if color_by is None:
        return Groups(title, names, owners, np.append(owners, -1)[labels], texts)
    known, of_rows = _classes(color_by, len(labels), names if title == "Class" else [])
    owners = owners if title == "Class" else np.full(n_components, -1)
    return Groups(str(getattr(color_by, "name", None) or "Class"), known, owners, of_rows, texts)


def _classes(color_by: Any, n_rows: int, first: list[str]) -> tuple[list[str], np.ndarray]:
    """The names, which begin with `first`, and each row's index into them."""
    cells = to_numpy(detached(color_by)) if backend_of(color_by) else np.asarray(color_by, object)
    if cells.shape != (n_rows,):
        raise ValueError(f"color_by needs a class for each of {n_rows} rows; got {cells.shape}.")
    texts = list(map(str, cells.tolist()))
    found = {text: cell for text, cell in zip(texts, cells, strict=True) if text not in _UNKNOWN}
    if len(found) > max(_MOST_CLASSES, len(first)):
        raise ValueError(f"color_by has {len(found):,} classes, and may have {_MOST_CLASSES}.")
    rising = sorted(found, key=lambda text: (isinstance(found[text], str), found[text]))
    categories = map(str, getattr(getattr(color_by, "dtype", None), "categories", ()))
    names = list(dict.fromkeys([*first, *filter(found.__contains__, categories), *rising]))
    places = {name: place for place, name in enumerate(names)}
    return names, np.array([places.get(text, -1) for text in texts])
