"""``gmm-accel predict``."""

from argparse import Namespace

from .reading import Dialect, Wanted, read
from .saved import open_model
from .writing import check_outputs, write_labels


def run(arguments: Namespace) -> None:
    check_outputs([arguments.output], [arguments.model, arguments.data])
    model, classifier = open_model(
        arguments.model, backend=arguments.backend, device=arguments.device
    )
    # The reader matches the names, and the model is then given bare rows.
    names = list(model.__dict__.pop("feature_names_in_", []))
    wanted = Wanted(
        arguments.columns,
        arguments.exclude,
        allow_missing=getattr(model, "missing", None) == "marginalize",
        fitted_names=None if arguments.columns else names,
        fitted_width=model.mixture_.n_features,
        texts=arguments.keep,
        errors=arguments.errors,
    )
    rows = read(arguments.data, Dialect.of(arguments), wanted)
    write_labels(arguments.output, model, rows, classifier)
