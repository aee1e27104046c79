"""``--known``: from a column of classes to the components that they name."""

import numpy as np

from .messages import listed

_UNKNOWN = "", "?", "-1", "-1.0"


def known_labels(cells: np.ndarray, sizes: list[int]) -> tuple[np.ndarray, dict[str, int]]:
    """Each row's component (N,) or -1, and the component of each class.

    Numbers that every K has are components themselves. Other classes take them in sorted order.
    """
    distinct, places = np.unique(np.array(cells.tolist(), object), return_inverse=True)
    names = {cell: _plain(cell) for cell in distinct if cell not in _UNKNOWN}
    classes = sorted(set(names.values()), key=lambda name: (name.isdecimal() * len(name), name))
    if not classes:
        raise ValueError("The column of --known gives no row a class.")
    if len(classes) > max(sizes):
        raise ValueError(
            f"The column of --known has {len(classes):,} classes ({listed(classes)}), and -k "
            f"allows {max(sizes)}. Raise -k, or empty the cells of rows whose class is not known."
        )
    least = max(min(sizes), len(classes))
    are_components = all(name.isdecimal() and int(name) < least for name in classes)
    components = {name: int(name) if are_components else k for k, name in enumerate(classes)}
    codes = [components[names[cell]] if cell in names else -1 for cell in distinct]
    return np.array(codes)[places], components


def _plain(cell: str) -> str:
    """A column of whole numbers with missing values is often saved as floats."""
    return cell.removesuffix(".0") if cell.removesuffix(".0").isdecimal() else cell
