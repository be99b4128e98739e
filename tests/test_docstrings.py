"""The examples in docstrings run, and public docstrings describe their parameters."""

import doctest
import importlib
import inspect
import runpy
from pathlib import Path

import numpy as np
import pytest

import samediff

API = runpy.run_path(str(Path(__file__).parents[1] / "tools" / "api_reference.py"))
PACKAGE = Path(samediff.__file__).parent


def public_objects():
    """Each public module, class, function, op, method and property, by its public path."""
    for path, item in API["exports"]().items():
        yield path, item
        if inspect.isclass(item):
            for name, member in API["members"](item).items():
                if API["is_method"](member) or isinstance(member, property):
                    yield f"{path}.{name}", member


def docstrings_with_examples():
    """Each distinct docstring that has an example, with its first name and its globals."""
    found = {}

    def add(name, text, names):
        if ">>>" in (text or ""):
            found.setdefault(inspect.cleandoc(text), (name, names))

    # A user's example must run with `np` and `samediff` alone. doctest's finder would miss ops
    # that a factory made, so these come from the public API and the registry.
    for path, item in public_objects():
        add(path, item.__doc__, {})
    for op in samediff.list_ops():
        add(f"op {op.name}", op.__doc__, {})
    for source in sorted(PACKAGE.rglob("*.py")):
        if ">>> " in source.read_text(encoding="utf-8"):
            parts = source.relative_to(PACKAGE.parent).with_suffix("").parts
            module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
            for test in doctest.DocTestFinder().find(module):
                add(test.name, test.docstring, vars(module))
    return [pytest.param(name, text, names, id=name) for text, (name, names) in found.items()]


def failures_of(name, text, names):
    """doctest's report on the examples in a docstring, which is empty if they all pass."""
    given = {**names, "np": np, "samediff": samediff}
    test = doctest.DocTestParser().get_doctest(text, given, name, None, None)
    report = []
    doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    return "".join(report)


@pytest.mark.parametrize(("name", "text", "names"), docstrings_with_examples())
def test_examples_run(name, text, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if report := failures_of(name, text, names):
        pytest.fail(report, pytrace=False)


def test_a_wrong_example_is_reported():
    example = ">>> float(samediff.math.add(np.ones(()), 1))\n"
    assert failures_of("right", example + "2.0", {}) == ""
    assert "Expected" in failures_of("wrong", example + "3.0", {})


def test_public_docstrings_describe_their_parameters():
    def takes_arguments(item):
        if inspect.isclass(item) and not API["has_public_constructor"](item):
            return False
        return callable(item) and API["parameters"](item) != "()"

    lacking = [
        path
        for path, item in public_objects()
        if takes_arguments(item) and "Args:" not in API["docstring"](item)
    ]
    assert not lacking, f"{len(lacking)} docstrings lack an Args section: {', '.join(lacking)}"
