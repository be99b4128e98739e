"""Update tests/public_api.txt, the record of the names and parameters that the user docs show.

A change that would break a program is recorded only once the "Unreleased" section of CHANGELOG.md
gives its upgrade step, with the record's name for it in backticks.
"""

import ast
import dataclasses
import inspect
import re
import sys
from pathlib import Path

import samediff

ROOT = Path(__file__).parents[1]
RECORD = ROOT / "tests" / "public_api.txt"
sys.path.append(str(ROOT / "tools"))

import api_reference as api  # noqa: E402

_INTERNALS_PAGES = {
    "architecture.md",
    "back-ends.md",
    "compiler.md",
    "extending.md",
    "importers.md",
}


def _user_docs():
    pages = [x for x in (ROOT / "docs").glob("*.md") if x.name not in _INTERNALS_PAGES]
    return "\n".join(page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *pages])


def _python_entries():
    """What the API reference lists."""
    for path, item in api.exports().items():
        if not inspect.isclass(item):
            yield path, api.parameters(item) if callable(item) else ""
            continue
        yield path, api.parameters(item) if api.has_public_constructor(item) else ""
        yield from ((f"{path} derives from {x.__name__}", "") for x in api.public_bases(item))
        yield from ((f"{path}.{name}", "") for name in api.operators(item))
        for name, member in api.members(item).items():
            yield f"{path}.{name}", api.parameters(member) if api.is_method(member) else ""


def _op_entries():
    """The names that `execute` takes, where the op catalogue shows them."""
    catalogue = (ROOT / "docs" / "ops.md").read_text(encoding="utf-8")
    shown = set(re.findall(r"(?m)(?:^\| |` | \| )`([\w.]+)(?=[`(])", catalogue))
    for op in samediff.list_ops():
        for name in shown.intersection([op.name, *op.aliases]):
            yield f"op {name}", api.parameters(op)


def _command_entries():
    for name, command in api.commands().items():
        required = [x.name for x in command.params if x.required]
        yield f"command {name}", f"({', '.join(required)})"
        for option in api.options(command):
            yield from ((f"command {name} {flag}", "") for flag in api.flags(option))


def _environment_entries():
    """The environment variables that the package reads and the user docs name."""
    pattern = re.compile(r"SAMEDIFF_[A-Z_]*[A-Z]\b")
    # The source builds the names of the limits from their fields.
    read = {f"SAMEDIFF_MAX_{x.name.upper()}" for x in dataclasses.fields(samediff.Limits)}
    for source in Path(samediff.__file__).parent.rglob("*.py"):
        read.update(pattern.findall(source.read_text(encoding="utf-8")))
    shown = set(pattern.findall(_user_docs()))
    return [(f"environment {name}", "") for name in read & shown]


def current():
    """Each documented name, and its parameters if it has any."""
    parts = _python_entries(), _op_entries(), _command_entries(), _environment_entries()
    return dict(sorted(entry for part in parts for entry in part))


def recorded():
    lines = RECORD.read_text(encoding="utf-8").splitlines() if RECORD.exists() else []
    return {name: mark + rest for name, mark, rest in (line.partition("(") for line in lines)}


def _parse(spelling):
    """The parameters that can be given by position, those by name, and the defaults."""
    found = ast.parse(f"def f{spelling}: ...").body[0].args
    ordered = [x.arg for x in (*found.posonlyargs, *found.args)]
    defaults = dict(zip(ordered[::-1], found.defaults[::-1], strict=False))
    defaults |= {x.arg: y for x, y in zip(found.kwonlyargs, found.kw_defaults, strict=True) if y}
    named = [x.arg for x in (*found.args, *found.kwonlyargs)] + ["**"] * bool(found.kwarg)
    return (
        ordered + ["*"] * bool(found.vararg),
        named,
        {x: ast.dump(y) for x, y in defaults.items()},
    )


def still_takes(old, new):
    """Whether every call that fitted the old parameters means the same with the new."""
    if not (old and new):
        return not old
    (old_ordered, old_named, old_defaults), (ordered, named, defaults) = _parse(old), _parse(new)
    added = {*ordered, *named} - {*old_ordered, *old_named, "*", "**"}
    return (
        ordered[: len(old_ordered)] == old_ordered
        and set(old_named) <= set(named)
        and old_defaults.items() <= defaults.items()
        and added <= set(defaults)
    )


def unreleased_changes():
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    return changelog.partition("\n## Unreleased\n")[2].partition("\n## ")[0]


def breaks(before, now, changelog=""):
    """The changes that would break a program, other than those that `changelog` names."""
    return [
        f"{name}{old} " + (f"is now {now[name]}" if name in now else "is gone")
        for name, old in before.items()
        if not (name in now and still_takes(old, now[name])) and f"`{name}`" not in changelog
    ]


if __name__ == "__main__":
    entries = current()
    if broken := breaks(recorded(), entries, unreleased_changes()):
        sys.exit("\n".join(["these breaks have no upgrade step in CHANGELOG.md:", *broken]))
    RECORD.write_text("".join(f"{x}{y}\n" for x, y in entries.items()), encoding="utf-8")
