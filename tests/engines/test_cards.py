"""What depends on the kind of card, shown without one."""

import numpy as np

from gmm_accel._arrays.linalg import in_parts
from gmm_accel._cli.commands import verdict
from gmm_accel._engines import cards
from tests.helpers import error


class RoundedInProducts(np.ndarray):
    """A matrix whose products read 11 bits of each number, as TF32's do."""

    def __matmul__(self, other):
        left, right = (
            (np.asarray(m).view("int32") & -0x2000).view("float32") for m in (self, other)
        )
        return left @ right

    def __array_function__(self, *arguments):
        return super().__array_function__(*arguments).view(RoundedInProducts)


def test_a_product_in_parts_keeps_float32_accuracy_under_tf32():
    left, right = np.random.default_rng(0).normal(size=(2, 40, 40)).astype("float32")
    exact, rounded = left.astype(float) @ right, [m.view(RoundedInProducts) for m in (left, right)]
    assert error(rounded[0] @ rounded[1], exact) > 1e-4
    assert error(in_parts(*rounded), exact) < 1e-6
    with np.errstate(all="ignore"):
        assert in_parts(np.float32([[np.inf, 1]]), np.float32([[-0.3], [1]])) == -np.inf


def test_info_says_which_engine_a_card_gets_and_why():
    assert verdict(cards.too_old(90), "float64").startswith("auto takes triton")
    told = verdict(cards.too_old(75), "float32")
    assert "auto takes portable" in told
    assert "this is sm_75; float64 is slow" in told


def test_missing_compilers_and_headers_are_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    assert "C compiler" in cards.missing_tools.__wrapped__()
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr("sysconfig.get_path", lambda *_: tmp_path)
    assert "headers" in cards.missing_tools.__wrapped__()
    (tmp_path / "Python.h").touch()
    assert not cards.missing_tools.__wrapped__()
