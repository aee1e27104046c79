"""``gmm-accel info MODEL``."""

from argparse import Namespace

from . import info
from .messages import listed
from .saved import open_model


def run(arguments: Namespace) -> None:
    if arguments.model is None:
        info.run(arguments)
        return
    model, classifier = open_model(arguments.model)
    if classifier:
        pairs = zip(classifier.classes_.tolist(), classifier.n_components_, strict=True)
        classes = listed([f"{count} for {name!r}" for name, count in pairs])
        print(f"A classifier. Its components are, in order, {classes}.")
    print(model.summary())
