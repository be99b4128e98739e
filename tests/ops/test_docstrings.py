"""Every op documents its arguments and its results."""

import re

import pytest

import samediff


@pytest.mark.parametrize("op", samediff.list_ops(), ids=lambda op: op.name)
def test_the_docstring_lists_each_parameter_and_the_results(op):
    arguments, returns, _ = op.__doc__.partition("\n\nArgs:\n")[2].partition("\n\nReturns:\n")
    assert returns
    assert re.findall(r"^    (\w+):", arguments, re.MULTILINE) == list(op.parameters.roles)


def test_an_ops_own_line_overrides_a_shared_one():
    assert "axis: The axis or axes to reduce" in samediff.sum.__doc__
    assert "to reduce" not in samediff.argmax.__doc__
