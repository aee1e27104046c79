"""The earlier home of two functions, for the modules that still import them from here."""

from . import density_of, mixture_of

__all__ = ["density_of", "mixture_of"]
