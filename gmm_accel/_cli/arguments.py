"""The commands, their flags and their help."""

from argparse import ArgumentParser, BooleanOptionalAction, RawDescriptionHelpFormatter
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from .. import __version__
from .._data.summary import WEIGHTINGS
from .._engines.selection import ENGINE_NAMES
from .._estimators.criteria import CRITERIA
from .._model.covariance import PLAIN_TYPES
from . import demo, describe, fit, info, predict, sample, values
from .messages import tell

_DATA = "a text, .xlsx, .parquet, .npy, .npz or .mat file, with a row for each observation"
_MODEL = "a file from fit --model, or from model.save()"


class _Parser(ArgumentParser):
    def __init__(self, *, examples: list[str], **settings: Any) -> None:
        epilog = "examples:" + "".join(f"\n  gmm-accel {example}" for example in examples)
        super().__init__(epilog=epilog, formatter_class=RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        tell("error", f"{message}. See {self.prog} --help.")
        self.exit(2)


def parser() -> ArgumentParser:
    root = _Parser(
        prog="gmm-accel",
        description="Fit Gaussian mixtures to the rows of a file, on a CPU or a GPU.",
        examples=[
            "demo",
            "fit data.csv -k 3 --model data.safetensors --plot fit.png",
            "predict data.safetensors new.csv -o labels.csv",
        ],
    )
    root.add_argument("--version", action="version", version=f"gmm-accel {__version__}")
    commands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(module: ModuleType, summary: str, *examples: str) -> ArgumentParser:
        name = module.__name__.rpartition(".")[2]
        lines = [f"{name} {example}".strip() for example in examples]
        own = commands.add_parser(name, help=summary, description=summary, examples=lines)
        own.set_defaults(run=module.run)
        return own

    _fit_flags(command(
        fit, "Fit a mixture, or choose the best of several.",
        "data.csv -k 3 --labels labels.csv",
        "data.csv -k 1-9 --covariance-type all --model best.safetensors",
        "train.mat --test test.mat -k 3 --plot out.png",
        "cells.csv -k 5 --student --background --known type",
        "big.npy -k 64 --device cuda --json",
    ))  # fmt: skip
    _predict_flags(command(
        predict, "Write each row's label, probabilities and log-density as CSV.",
        "model.safetensors new.csv --keep id -o labels.csv",
    ))  # fmt: skip
    _sample_flags(command(
        sample, "Draw new rows from a saved model, as CSV.",
        "model.safetensors -n 1000 --seed 1 -o rows.csv",
    ))  # fmt: skip
    _info_flags(command(
        info, "Describe a saved model, or list the backends, devices and engines here.",
        "", "model.safetensors",
    ))  # fmt: skip
    _demo_flags(command(demo, "Fit the colours of a photograph, and draw it.", "", "--device cuda"))
    return root


def _fit_flags(command: ArgumentParser) -> None:
    command.add_argument("data", type=Path, metavar="DATA", help=_DATA)
    add = command.add_argument_group("the mixture").add_argument
    add("-k", "--components", dest="k", type=values.sizes, required=True, metavar="K",
        help="the number of components, or several to choose from: 3, 1-9 or 2,4,8")  # fmt: skip
    add("--covariance-type", type=values.covariance_types, metavar="TYPES",
        help=f"{', '.join(PLAIN_TYPES)}, low_rank, or mclust's EII to VVV; several, or all "
        "for mclust's 14 (default: full)")  # fmt: skip
    add("--rank", type=values.sizes, metavar="R",
        help="fit low_rank covariances of this rank, or of several, as for -k")  # fmt: skip
    add("--student", action="store_true", help="fit Student's t components, for heavy tails")
    add("--background", action="store_true", help="add a uniform component, -1, for outliers")
    add("--criterion", choices=CRITERIA, default="bic",
        help="what chooses among several (default: bic)")  # fmt: skip
    add("--weights", metavar="COLUMN", help="the column that holds each row's weight")
    add("--weighting", choices=WEIGHTINGS, default="auto",
        help="whether weights are counts of repeats, or relative as in a survey "
        "(default: counts if all are whole numbers)")  # fmt: skip
    add("--known", metavar="COLUMN", help="the column of classes, empty where none is known")
    add("--missing", action="store_true", help="treat empty, NA and NaN cells as unobserved")
    add("--seed", type=values.count, default=0, help="for the starts (default: 0)")
    add("--max-iter", type=values.positive, default=1000, metavar="N", help="(default: 1000)")
    add = command.add_argument_group("results").add_argument
    add("--model", type=Path, metavar="FILE", help="save the model, for predict and sample")
    add("--labels", type=Path, metavar="CSV", help="write each row's label and probabilities")
    _keep_flag(add, "--labels and --test-labels")
    add("--bootstrap", type=values.positive, metavar="N",
        help="give standard errors and 95%% intervals from N resamples, such as 999")  # fmt: skip
    add("--plot", type=Path, metavar="PICTURE", help="draw the fit as .png, .jpg, .svg or .pdf")
    add("--json", action="store_true", help="print one JSON object, not the summary")
    add("--test", type=Path, metavar="DATA", help="other rows to score and draw")
    add("--test-labels", type=Path, metavar="CSV", help="as --labels, for the test rows")
    add("--test-variable", metavar="NAME", help="as --variable, for the test rows")
    _reading_flags(command)
    _place_flags(command, engine=True)


def _predict_flags(command: ArgumentParser) -> None:
    command.add_argument("model", type=Path, metavar="MODEL", help=_MODEL)
    command.add_argument("data", type=Path, metavar="DATA", help=_DATA)
    _keep_flag(command.add_argument, "the output")
    _output_flag(command)
    _reading_flags(command)
    _place_flags(command, engine=False)


def _sample_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", type=Path, metavar="MODEL", help=_MODEL)
    add("-n", type=values.positive, required=True, help="the number of rows")
    add("--seed", type=values.count, help="draw the same rows on every run")
    add("--with-labels", action="store_true", help="add a column with each row's component")
    _output_flag(command)


def _info_flags(command: ArgumentParser) -> None:
    command.add_argument("model", type=Path, nargs="?", metavar="MODEL", help=_MODEL)
    command.set_defaults(run=describe.run)


def _demo_flags(command: ArgumentParser) -> None:
    command.add_argument(
        "-o", "--output", type=Path, default="demo.png", metavar="PICTURE",
        help="(default: demo.png)",
    )  # fmt: skip
    _place_flags(command, engine=True)


def _keep_flag(add: Any, output: str) -> None:
    add("--keep", type=values.names, action="extend", default=[], metavar="A,B",
        help=f"columns, such as an ID, to copy to {output}")  # fmt: skip


def _output_flag(command: ArgumentParser) -> None:
    command.add_argument("-o", "--output", type=Path, metavar="CSV", help="(default: print it)")


def _reading_flags(command: ArgumentParser) -> None:
    add = command.add_argument_group("reading the data").add_argument
    add("--columns", type=values.names, metavar="A,B",
        help="the columns to use, by name or by number from 1")  # fmt: skip
    add("--exclude", type=values.names, default=[], metavar="A,B", help="columns to leave out")
    add("--errors", type=values.names, default=[], metavar="A,B",
        help="the columns of standard errors, one for each column that is used")  # fmt: skip
    add("--na", action="append", default=[], metavar="CODE",
        help="a code for a missing value, as in --na=-99, or for one column --na=age=999; "
        "it may be repeated. With --na=age=none, values such as 999 are data")  # fmt: skip
    add("--censored", action="store_true", help="cells such as <4.2 and >100 are censored values")
    add("--sep", type=values.separator, help="the separator: a character, tab or space")
    add("--decimal", choices=(".", ","), metavar="MARK",
        help="the decimal mark, '.' or ','; the other then separates thousands")  # fmt: skip
    add("--skip", type=values.count, default=0, metavar="N", help="lines above the table")
    add("--skip-last", type=values.count, metavar="N", help="rows at its end that are no data")
    add("--header", action=BooleanOptionalAction, help="whether the first row names the columns")
    add("--encoding", type=values.encoding, default="utf-8",
        help="of a text file, such as cp1252 or utf-16 (default: utf-8)")  # fmt: skip
    add("--variable", "--sheet", metavar="NAME",
        help="the matrix in a .mat or .npz file, or the sheet of an .xlsx file")  # fmt: skip
    add("--transpose", action="store_true",
        help="a .mat, .npy or .npz matrix has observations as columns")  # fmt: skip


def _place_flags(command: ArgumentParser, *, engine: bool) -> None:
    add = command.add_argument_group("where to compute (see gmm-accel info)").add_argument
    add("--backend", choices=("numpy", "cupy", "torch"), help="(default: to suit the device)")
    add("--device", help="cpu, cuda, cuda:1 or mps (default: cpu, or cuda for cupy)")
    if engine:
        add("--engine", choices=ENGINE_NAMES, default="auto", help="(default: the fastest)")
