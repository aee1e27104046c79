"""The ``gmm-accel`` command."""

import os
import sys
import warnings
from collections.abc import Sequence

from .arguments import parser
from .messages import tell


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Errors and warnings take one line each."""
    arguments = parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell("warning", message)
            arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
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
