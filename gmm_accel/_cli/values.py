"""Turning the text of a flag into its value."""

import csv
import re
from argparse import ArgumentTypeError

from .._model.covariance import COVARIANCE_TYPES, MCLUST_TYPES, PLAIN_TYPES

_ALL_TYPES = [*PLAIN_TYPES, *[name for name in MCLUST_TYPES if not COVARIANCE_TYPES[name].linear]]


def count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"expected a whole number, 0 or more; got {text!r}")
    return int(text)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise ArgumentTypeError(f"expected a whole number, 1 or more; got {text!r}")
    return int(text)


def sizes(text: str) -> list[int]:
    """Numbers of components, from 3 or 1-9 or 2,4,8."""
    found: set[int] = set()
    for part in text.split(","):
        ends = re.fullmatch(r"\s*(\d{1,6})(?:-(\d{1,6}))?\s*", part)
        if not ends or not 0 < int(ends[1]) <= int(ends[2] or ends[1]):
            raise ArgumentTypeError(f"expected 1 or more, as in 3 or 1-9 or 2,4,8; got {text!r}")
        found.update(range(int(ends[1]), int(ends[2] or ends[1]) + 1))
    return sorted(found)


def names(text: str) -> list[str]:
    """A list written as one row of CSV, so that a name in double quotes may hold a comma."""
    found = [name.strip() for row in csv.reader(text.splitlines(True)) for name in row]
    if not found:
        raise ArgumentTypeError("expected names with commas between them")
    return found


def covariance_types(text: str) -> list[str]:
    """In any letter case. Six of mclust's 14 have plain names, which "all" uses."""
    known = {name.lower(): [name] for name in COVARIANCE_TYPES} | {"all": _ALL_TYPES}
    if not set(found := names(text.lower())) <= known.keys():
        raise ArgumentTypeError(f"choose from {', '.join(COVARIANCE_TYPES)} or all; got {text!r}")
    return list(dict.fromkeys(kind for name in found for kind in known[name]))


def separator(text: str) -> str:
    character = {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)
    if len(character) != 1 or character in '"\r\n':
        raise ArgumentTypeError(f"expected one character, tab or space; got {text!r}")
    return character


def encoding(text: str) -> str:
    try:
        "".encode(text)
    except (LookupError, UnicodeError) as error:
        raise ArgumentTypeError(f"expected a codec, such as cp1252; got {text!r}") from error
    return text
