"""A program that follows the user docs keeps working, or the changelog says how to upgrade it."""

import runpy
from pathlib import Path

import pytest

PINS = runpy.run_path(str(Path(__file__).parents[1] / "tools" / "pin_public_api.py"))


def test_every_break_has_an_upgrade_step():
    changelog = PINS["unreleased_changes"]()
    assert PINS["breaks"](PINS["recorded"](), PINS["current"](), changelog) == []


def test_the_changelog_excuses_only_the_break_that_it_names():
    before = {"samediff.f": "(x)", "samediff.g": ""}
    changelog = "| `samediff.f` is gone. | Call `samediff.gg`. |"
    assert PINS["breaks"](before, {}, changelog) == ["samediff.g is gone"]


def test_what_no_user_doc_shows_is_not_pinned():
    internal = {"environment SAMEDIFF_VERIFY_IR", "samediff.Variable.tensor", "samediff.Op.add_to"}
    assert internal.isdisjoint(PINS["current"]())


def test_the_record_is_up_to_date():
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
