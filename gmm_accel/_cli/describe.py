"""``gmm-accel info MODEL``."""

from argparse import Namespace

import numpy as np

from .._estimators.loading import load
from . import info
from .messages import numbered


def run(arguments: Namespace) -> None:
    if arguments.model is None:
        info.run(arguments)
        return
    model = load(arguments.model)
    if not hasattr(model, "feature_names_in_"):
        model.feature_names_in_ = np.array(numbered(model.mixture_.n_features), object)
    print(model.summary())
