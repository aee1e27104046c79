"""The command's notes, warnings and errors. Each is one line on standard error."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_MOST_LISTED = 12
_subject = ContextVar("subject", default="")


def tell(kind: str, message: object) -> None:
    print(f"gmm-accel: {kind}:", *str(message).splitlines(), file=sys.stderr)


def note(message: str) -> None:
    tell("note", _subject.get() + message)


@contextmanager
def about(path: Path) -> Iterator[None]:
    """Notes and errors in this context begin with the file's name."""
    token = _subject.set(f"{path}: ")
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    finally:
        _subject.reset(token)


def listed(items: Sequence[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + f" and {more} more" * (more > 0)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
