"""A file is replaced whole or not at all, and drafts do not pile up beside it."""

import os
import subprocess
import sys

import pytest

from gmm_accel import _files
from gmm_accel._files import replacing

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")

# The module is run from its file, since importing the package would take most of the test's time.
DIE_WHILE_WRITING = """
import os, runpy, sys
with runpy.run_path(sys.argv[1])["replacing"](sys.argv[2]) as stream:
    stream.write(b"half")
    os._exit(9)
"""


def write(path, content):
    with replacing(path) as stream:
        stream.write(content)


def die_while_writing(path):
    done = subprocess.run([sys.executable, "-c", DIE_WHILE_WRITING, _files.__file__, path])
    assert done.returncode == 9


@posix
def test_killed_writers_leave_the_file_whole_and_one_draft_until_the_next_write(tmp_path):
    path = tmp_path / "model [1]"
    write(path, b"first")
    for _ in range(3):
        die_while_writing(path)
        assert (path.read_bytes(), len(os.listdir(tmp_path))) == (b"first", 2)
    write(path, b"second")
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"second", [path.name])


def test_a_draft_that_is_being_written_is_left_alone(tmp_path):
    with replacing(tmp_path / "model") as slow:
        slow.write(b"slow")
        write(tmp_path / "model", b"quick")
    assert (tmp_path / "model").read_bytes() == b"slow"


def test_the_longest_name_can_be_written(tmp_path):
    write(tmp_path / ("m" * 255), b"whole")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"whole"]


@posix
def test_a_link_and_the_permissions_stay(tmp_path):
    write(tmp_path / "model", b"first")
    (tmp_path / "model").chmod(0o600)
    (tmp_path / "latest").symlink_to("model")
    write(tmp_path / "latest", b"second")
    assert (tmp_path / "model").read_bytes() == b"second"
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600
