"""Adds what is new to tests/public_api.txt, the record of all that a release has promised.

It refuses to record a change that would break a program.
"""

import ast
import dataclasses
import importlib
import inspect
import re
import sys
from pathlib import Path

import typer.main

import samediff
from samediff.cli.app import app

ROOT = Path(__file__).parents[1]
RECORD = ROOT / "tests" / "public_api.txt"

# Users are handed objects of these classes, and do not make them.
HANDED_OUT = {"BackendRep", "Function", "OnnxNode", "Op", "Run", "TrainStep", "Variable"}
# What the package's own layers call on one another. The manual says that these are not public.
INTERNAL = {
    *("add_to", "blame", "tensor", "tensors", "of", "parameters", "run_with_progress"),
    *("factor", "is_decoupled", "penalty", "slope", "regularizers"),
    *("factors", "initial_state", "state_keys", "state_meaning", "Updater.update"),
    *("check_all_read", "moved", "plain", "recast"),
}
_ORDINARY = {
    *dir(object),
    "__dict__",
    "__weakref__",
    "__setstate__",
    "__post_init__",
    "__getattr__",
}


def _spell(function):
    """The parameters, as a definition would list them."""

    def plain(parameter):
        default = parameter.default
        if default is not parameter.empty and "<" in repr(default):
            default = ...
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([plain(x) for x in parameters if x.name != "self"]))


def _is_public(owner, name):
    if name.startswith("__"):
        return name not in _ORDINARY and inspect.isfunction(getattr(owner, name))
    spellings = {name, *(f"{base.__name__}.{name}" for base in owner.__mro__)}
    return not name.startswith("_") and INTERNAL.isdisjoint(spellings)


def _class_entries(path, kind, exported):
    yield path, "" if kind.__name__ in HANDED_OUT or issubclass(kind, Exception) else _spell(kind)
    bases = [x for x in kind.__mro__[1:-1] if x in exported or x.__module__ == "builtins"]
    for base in set(bases) - {Exception, BaseException}:
        yield f"{path} derives from {base.__name__}", ""
    fields = [x.name for x in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    for name in {*dir(kind), *fields}:
        if not _is_public(kind, name) or any(hasattr(base, name) for base in bases):
            continue
        member = getattr(kind, name, None)
        is_method = inspect.isfunction(member) or inspect.ismethod(member)
        yield f"{path}.{name}", _spell(member) if is_method else ""


def _exports(module):
    for name in module.__all__:
        item = getattr(module, name)
        yield f"{module.__name__}.{name}", item
        if inspect.ismodule(item):
            yield from _exports(item)


def _python_entries():
    onnx_backend = importlib.import_module("samediff.onnx_backend")
    exports = dict([*_exports(samediff), *_exports(onnx_backend)])
    classes = set(filter(inspect.isclass, exports.values()))
    for path, item in exports.items():
        if inspect.isclass(item):
            yield from _class_entries(path, item, classes)
        else:
            yield path, _spell(item) if callable(item) else ""
    for op in samediff.list_ops():
        if op.definition.function.__module__.startswith("samediff."):
            yield from ((f"op {name}", _spell(op)) for name in (op.name, *op.aliases))


def _outer_entries():
    for name, command in typer.main.get_command(app).commands.items():
        required = [x.name for x in command.params if x.required]
        yield f"command {name}", f"({', '.join(required)})"
        for parameter in (x for x in command.params if x.param_type_name == "option"):
            flags = *parameter.opts, *parameter.secondary_opts
            yield from ((f"command {name} {flag}", "") for flag in flags)
    for source in Path(samediff.__file__).parent.rglob("*.py"):
        names = re.findall(r"SAMEDIFF_[A-Z_]*[A-Z]\b", source.read_text(encoding="utf-8"))
        yield from ((f"environment {name}", "") for name in names)
    # The source spells out only one of these.
    for field in dataclasses.fields(samediff.Limits):
        yield f"environment SAMEDIFF_MAX_{field.name.upper()}", ""


def current():
    """Each public name, and its parameters if it has any."""
    return dict(sorted([*_python_entries(), *_outer_entries()]))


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


def breaks(before, now):
    return [
        f"{name}{old} " + (f"is now {now[name]}" if name in now else "is gone")
        for name, old in before.items()
        if name not in now or not still_takes(old, now[name])
    ]


if __name__ == "__main__":
    entries = current()
    if broken := breaks(recorded(), entries):
        sys.exit("\n".join(["these changes would break programs:", *broken]))
    RECORD.write_text("".join(f"{x}{y}\n" for x, y in entries.items()), encoding="utf-8")
