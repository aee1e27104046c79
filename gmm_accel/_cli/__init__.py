"""The ``gmm-accel`` command: its entry point, its flags and their help."""

import csv
import os
import re
import sys
import warnings
from argparse import (
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    RawDescriptionHelpFormatter,
)
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from .. import __version__
from .._data.summary import WEIGHTINGS
from .._engines.selection import ENGINE_NAMES
from .._fit.selection import CRITERIA
from .._model.covariance import COVARIANCE_TYPES, MCLUST_TYPES, PLAIN_TYPES
from . import commands, demo, fit
from .messages import tell

_DATA = "a text, .xlsx, .parquet, .npy, .npz or .mat file, with a row for each observation"
_MODEL = "a file from fit --model, or from model.save()"
_ALL_TYPES = [*PLAIN_TYPES, *[name for name in MCLUST_TYPES if not COVARIANCE_TYPES[name].linear]]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Errors and warnings take one line each."""
    arguments = parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell("warning", message)
            arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        tell("error", "Interrupted.")
        return 130
    except OSError as error:
        tell("error", f"{error.filename}: {error.strerror}." if error.filename else error)
        return 1
    except (ImportError, MemoryError, TypeError, ValueError) as error:
        tell("error", str(error) or type(error).__name__)
        return 1
    return 0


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
    parsers = root.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: Any, summary: str, *examples: str) -> ArgumentParser:
        lines = [f"{name} {example}".strip() for example in examples]
        own = parsers.add_parser(name, help=summary, description=summary, examples=lines)
        own.set_defaults(run=run)
        return own

    _fit_flags(command(
        "fit", fit.run, "Fit a mixture, or choose the best of several.",
        "data.csv -k 3 --labels labels.csv",
        "data.csv -k 1-9 --covariance-type all --model best.safetensors",
        "data.csv -k 1-4 --columns 2-6 --ratio-test 999 --bootstrap 999 --profiles means.png",
        "train.mat --test test.mat -k 3 --plot out.png",
        "cells.csv -k 5 --student --background --known type",
        "big.npy -k 64 --device cuda --json",
    ))  # fmt: skip
    _predict_flags(command(
        "predict", commands.predict,
        "Write each row's label, probabilities and log-density as CSV.",
        "model.safetensors new.csv --keep id -o labels.csv",
    ))  # fmt: skip
    _sample_flags(command(
        "sample", commands.sample, "Draw new rows from a saved model, as CSV.",
        "model.safetensors -n 1000 --seed 1 -o rows.csv",
    ))  # fmt: skip
    _info_flags(command(
        "info", commands.info,
        "Describe a saved model, or list the backends, devices and engines here.",
        "", "model.safetensors",
    ))  # fmt: skip
    _demo_flags(command(
        "demo", demo.run, "Fit the colours of a photograph, and draw it.",
        "", "--device cuda",
    ))  # fmt: skip
    return root


def _fit_flags(command: ArgumentParser) -> None:
    command.add_argument("data", type=Path, metavar="DATA", help=_DATA)
    add = command.add_argument_group("the mixture").add_argument
    add("-k", "--components", dest="k", type=_sizes, required=True, metavar="K",
        help="the number of components, or several to choose from: 3, 1-9 or 2,4,8")  # fmt: skip
    add("--covariance-type", type=_covariance_types, metavar="TYPES",
        help=f"{', '.join(PLAIN_TYPES)}, low_rank, or mclust's EII to VVV; several, or all "
        "for mclust's 14 (default: full)")  # fmt: skip
    add("--rank", type=_sizes, metavar="R",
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
    add("--seed", type=_count, default=0, help="for the starts (default: 0)")
    add("--max-iter", type=_positive, default=1000, metavar="N", help="(default: 1000)")
    add = command.add_argument_group("results").add_argument
    add("--model", type=Path, metavar="FILE", help="save the model, for predict and sample")
    add("--labels", type=Path, metavar="CSV", help="write each row's label and probabilities")
    _keep_flag(add, "--labels and --test-labels")
    add("--bootstrap", type=_positive, metavar="N",
        help="give standard errors and 95%% intervals from N resamples, such as 999")  # fmt: skip
    add("--plot", type=Path, metavar="PICTURE", help="draw the fit as .png, .jpg, .svg or .pdf")
    add("--profiles", type=Path, metavar="PICTURE",
        help="draw each component's means, with the intervals of any --bootstrap")  # fmt: skip
    add("--ratio-test", type=_positive, metavar="N",
        help="test each K against K + 1, on N simulated tables, such as 999")  # fmt: skip
    add("--merge", type=_clusters, nargs="?", const="auto", metavar="CLUSTERS",
        help="join components into so many clusters (default: as their overlap suggests)",
    )  # fmt: skip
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
    add("-n", type=_positive, required=True, help="the number of rows")
    add("--seed", type=_count, help="draw the same rows on every run")
    add("--with-labels", action="store_true", help="add a column with each row's component")
    _output_flag(command)


def _info_flags(command: ArgumentParser) -> None:
    command.add_argument("model", type=Path, nargs="?", metavar="MODEL", help=_MODEL)


def _demo_flags(command: ArgumentParser) -> None:
    command.add_argument(
        "-o", "--output", type=Path, default="demo.png", metavar="PICTURE",
        help="(default: demo.png)",
    )  # fmt: skip
    _place_flags(command, engine=True)


def _keep_flag(add: Any, output: str) -> None:
    add("--keep", type=_names, action="extend", default=[], metavar="A,B",
        help=f"columns, such as an ID, to copy to {output}")  # fmt: skip


def _output_flag(command: ArgumentParser) -> None:
    command.add_argument("-o", "--output", type=Path, metavar="CSV", help="(default: print it)")


def _reading_flags(command: ArgumentParser) -> None:
    add = command.add_argument_group("reading the data").add_argument
    add("--columns", type=_names, metavar="A,B",
        help="the columns to use: names, numbers from 1, or ranges such as 1-5")  # fmt: skip
    add("--exclude", type=_names, default=[], metavar="A,B", help="columns to leave out")
    add("--errors", type=_names, default=[], metavar="A,B",
        help="the columns of standard errors, one for each column that is used")  # fmt: skip
    add("--na", action="append", default=[], metavar="CODE",
        help="a code for a missing value, as in --na=-99, or for one column --na=age=999; "
        "it may be repeated. With --na=age=none, values such as 999 are data")  # fmt: skip
    add("--censored", action="store_true", help="cells such as <4.2 and >100 are censored values")
    add("--sep", type=_separator, help="the separator: a character, tab or space")
    add("--decimal", choices=(".", ","), metavar="MARK",
        help="the decimal mark, '.' or ','; the other then separates thousands")  # fmt: skip
    add("--skip", type=_count, default=0, metavar="N", help="lines above the table")
    add("--skip-last", type=_count, metavar="N", help="rows at its end that are no data")
    add("--header", action=BooleanOptionalAction, help="whether the first row names the columns")
    add("--encoding", type=_encoding, default="utf-8",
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


# Each of these turns the text of a flag into its value.


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"expected a whole number, 0 or more; got {text!r}")
    return int(text)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise ArgumentTypeError(f"expected a whole number, 1 or more; got {text!r}")
    return int(text)


def _clusters(text: str) -> int | str:
    return text if text == "auto" else _positive(text)


def _sizes(text: str) -> list[int]:
    """Numbers of components or ranks, from 3 or 1-9 or 2,4,8."""
    found: set[int] = set()
    for part in text.split(","):
        ends = re.fullmatch(r"\s*(\d{1,6})(?:-(\d{1,6}))?\s*", part)
        if not ends or not 0 < int(ends[1]) <= int(ends[2] or ends[1]):
            raise ArgumentTypeError(f"expected 1 or more, as in 3 or 1-9 or 2,4,8; got {text!r}")
        found.update(range(int(ends[1]), int(ends[2] or ends[1]) + 1))
    return sorted(found)


def _names(text: str) -> list[str]:
    """A list written as one row of CSV, so that a name in double quotes may hold a comma."""
    found = [name.strip() for row in csv.reader(text.splitlines(True)) for name in row]
    if not found:
        raise ArgumentTypeError("expected names with commas between them")
    return found


def _covariance_types(text: str) -> list[str]:
    """Names in any letter case. "all" is mclust's 14, by their plain names where they have one."""
    known = {name.lower(): [name] for name in COVARIANCE_TYPES} | {"all": _ALL_TYPES}
    if not set(found := _names(text.lower())) <= known.keys():
        raise ArgumentTypeError(f"choose from {', '.join(COVARIANCE_TYPES)} or all; got {text!r}")
    return list(dict.fromkeys(kind for name in found for kind in known[name]))


def _separator(text: str) -> str:
    character = {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)
    if len(character) != 1 or character in '"\r\n':
        raise ArgumentTypeError(f"expected one character, tab or space; got {text!r}")
    return character


def _encoding(text: str) -> str:
    try:
        "".encode(text)
    except (LookupError, UnicodeError) as error:
        raise ArgumentTypeError(f"expected a codec, such as cp1252; got {text!r}") from error
    return text
