"""Writing a file so that a failure leaves the earlier one whole."""

import os
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_ABANDONED = 24 * 3600  # a draft is deleted this many seconds after its last write


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A stream whose bytes become the file at `path` when, and only if, the block succeeds."""
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device cannot be replaced
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()  # a link keeps pointing at the file
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    # A draft's name holds its target and its process, so that one left by a crash can be deleted.
    own = f".{zlib.crc32(os.fsencode(target.name)):08x}"
    for left in target.parent.glob(f"{own}-*.partial"):
        with suppress(OSError):
            if time.time() - left.stat().st_mtime > _ABANDONED or not _is_running(left):
                left.unlink()
    draft = target.with_name(f"{own}-{os.getpid()}-{secrets.token_hex(4)}.partial")
    try:
        with open(draft, "xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _is_running(draft: Path) -> bool:
    """Whether the process that began a draft may still finish it."""
    writer = draft.name.split("-")[1]
    if os.name != "posix" or not writer.isdecimal():
        return True
    try:
        os.kill(int(writer), 0)  # signal 0 only checks that the process exists
    except ProcessLookupError:
        return False
    return True
