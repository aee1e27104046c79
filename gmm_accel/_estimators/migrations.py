"""Opening what earlier releases stored: their pickles, and the attributes in their files."""

import sys
from types import ModuleType

from .._data import batches
from .._model import covariance, forms

# Pickles of release 4e46716 name private modules. These are the ones that have since moved.
_MOVED = {
    "_core": None,
    "_core.covariance": covariance,
    "_core.forms": forms,
    "_sources": None,
    "_sources.batches": batches,
}

for _name, _module in _MOVED.items():
    sys.modules[f"gmm_accel.{_name}"] = _module or ModuleType(f"gmm_accel.{_name}")
