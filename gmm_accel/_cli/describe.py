"""``gmm-accel info MODEL``."""

from argparse import Namespace

from .._estimators.loading import load
from . import info


def run(arguments: Namespace) -> None:
    if arguments.model is None:
        info.run(arguments)
        return
    print(load(arguments.model).summary())
