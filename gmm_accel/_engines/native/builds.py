"""The builds of the kernels, and their files. The build hook runs this module alone."""

import sys
import zlib
from functools import cache
from pathlib import Path

SOURCES = Path(__file__).parent / "kernels"
LIBRARIES = Path(__file__).parent / "libraries"

# From the narrowest to the widest. Other processors have only the first, which on Arm is NEON.
INSTRUCTION_SETS = ("baseline", "avx2", "avx512")
C_TYPES = {"float32": "float", "float64": "double"}


def library_name(instructions: str, dtype: str, system: str = sys.platform) -> str:
    """It holds a checksum of the sources, so that a build of other sources is never loaded."""
    suffix = {"win32": "dll", "darwin": "dylib"}.get(system, "so")
    return f"{instructions}-{dtype}-{_checksum():08x}.{suffix}"


@cache
def _checksum() -> int:
    paths = [path for path in SOURCES.rglob("*") if path.suffix in (".h", ".cpp")]
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(paths, key=Path.as_posix)))
