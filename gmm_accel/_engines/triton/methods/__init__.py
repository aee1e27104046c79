"""The ways to score a chunk and take its moments, and the choice between them."""

from ...._arrays.backends import quick_dtype
from ...._arrays.place import Place
from ...._model.components import Components
from ...._model.forms import DENSE
from ...._model.products import as_products
from ...._model.statistics import Request
from ..tiles import NARROW
from .base import Method
from .dense import Dense
from .diagonal import Diagonal
from .narrow import Narrow
from .products import ByProducts


def choose_method(components: Components, request: Request, place: Place) -> Method:
    if not request.sparse:  # only the last two can take listed pairs
        if components.means.shape[2] <= NARROW and request.observation != "missing":
            return Narrow(components, request, place)
        if products := as_products(components, request, quick_dtype(place)):
            return ByProducts(components, request, place, products)
    return (Dense if components.form is DENSE else Diagonal)(components, request, place)
