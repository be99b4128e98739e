"""A program written against a release keeps working."""

import runpy
from pathlib import Path

import pytest

PINS = runpy.run_path(str(Path(__file__).parents[1] / "tools" / "pin_public_api.py"))


def test_nothing_that_was_promised_is_broken():
    assert PINS["breaks"](PINS["recorded"](), PINS["current"]()) == []


def test_what_is_new_is_on_record():
    assert PINS["current"]() == PINS["recorded"](), "run tools/pin_public_api.py"


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        ("(x, axis=None, *, keepdims=False)", True),
        ("(x=0, axis=None, keepdims=False, dtype=None, **options)", True),
        ("(a, axis=None, *, keepdims=False)", False),
        ("(x, /, axis=None, *, keepdims=False)", False),
        ("(x, *, axis=None, keepdims=False)", False),
        ("(x, dtype=None, axis=None, *, keepdims=False)", False),
        ("(x, axis=0, *, keepdims=False)", False),
        ("(x, axis, *, keepdims=False)", False),
        ("(x, axis=None)", False),
        ("(x, axis=None, *, keepdims=False, dtype)", False),
        ("", False),
    ],
)
def test_which_changes_are_breaks(new, is_compatible):
    found = PINS["breaks"]({"f": "(x, axis=None, *, keepdims=False)", "g": ""}, {"f": new})
    assert found[-1] == "g is gone"
    assert (len(found) == 1) == is_compatible
