"""Finds the public API by inspecting the imported package, and writes its reference pages.

The manual, the compatibility record and the docstring tests all take the list from here, so a name
is documented exactly when it is promised.

mkdocstrings reads source code, where an op is an assignment and a class lives in an internal
module. So it is given stubs: modules that hold only public names, parameters and docstrings.
"""

import dataclasses
import functools
import inspect
import re
import shutil
import textwrap

import typer.main

import samediff
import samediff.onnx_backend
from samediff.cli.app import app

# Users receive objects of these classes, so their constructors are internal.
RETURNED_ONLY = {
    *("BackendRep", "Function", "Match", "OnnxNode", "Op", "Run", "TrainStep", "Variable"),
    *("Epoch", "History", "StepResult"),
    *("LanguageModel", "Session", "Tokenizer"),
    *("NanFinding", "OpTime", "OpTypeTime", "Profile", "ValueRange"),
}
# Members that the package's layers call on one another: "member", or "Class.member".
INTERNAL = {
    *("add_to", "blame", "tensor", "tensors", "of", "parameters", "run_with_progress"),
    *("factor", "is_decoupled", "penalty", "slope", "regularizers"),
    *("factors", "initial_state", "state_keys", "state_meaning", "Updater.update", "Updater.rate"),
    *("decays_first", "is_elementwise", "Constraint.project"),
    *("WeightGroup.members", "WeightGroup.names", "with_weights"),
    *("check_all_read", "moved", "plain", "recast"),
    *("OnnxNode.ignore", "OnnxNode.value"),
    *("Match.labelled", "Schedule.at"),
}
_BINARY = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "matmul": "@",
    "and": "&",
    "or": "|",
    "xor": "^",
    "lshift": "<<",
    "rshift": ">>",
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# Special methods, and how a user writes each one.
_OPERATORS = {
    **{f"__{name}__": f"x {sign} y" for name, sign in (_BINARY | _COMPARISONS).items()},
    **{f"__r{name}__": f"x {sign} y" for name, sign in _BINARY.items()},
    "__neg__": "-x",
    "__pos__": "+x",
    "__invert__": "~x",
    "__abs__": "abs(x)",
    "__getitem__": "x[key]",
    "__contains__": "key in x",
    "__iter__": "iter(x)",
    "__len__": "len(x)",
    "__copy__": "copy.copy(x)",
    "__deepcopy__": "copy.deepcopy(x)",
}
_OP_NOTE = (
    "Each op adds a node when it is given Variables, and runs at once when it is given arrays. "
    "It also takes `name=` for the node, or `out=` and `backend=` for arrays: "
    "see [Using ops](../using-ops.md)."
)


@functools.cache
def exports():
    """Every public module, class and function, by its public path."""

    def walk(module):
        for name in module.__all__:
            item = getattr(module, name)
            yield f"{module.__name__}.{name}", item
            if inspect.ismodule(item):
                yield from walk(item)

    backend = samediff.onnx_backend
    return dict([*walk(samediff), (backend.__name__, backend), *walk(backend)])


def parameters(function):
    """The parameter list as a definition would write it, without annotations or `self`."""

    def plain(parameter):
        default = parameter.default
        if default is not parameter.empty and "<" in repr(default):
            default = ...
        return parameter.replace(annotation=parameter.empty, default=default)

    found = inspect.signature(function).parameters.values()
    return str(inspect.Signature([plain(x) for x in found if x.name != "self"]))


def is_method(member):
    return inspect.isfunction(member) or inspect.ismethod(member)


def has_public_constructor(cls):
    return cls.__name__ not in RETURNED_ONLY and not issubclass(cls, Exception)


def public_bases(cls):
    bases = [x for x in cls.__mro__[1:-1] if x not in (Exception, BaseException)]
    return [x for x in bases if x.__module__ == "builtins" or _path_of(x)]


def members(cls):
    """The public methods, properties and fields of a class that no public base already has."""
    fields = [x.name for x in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    bases = [*public_bases(cls), *([Exception] if issubclass(cls, Exception) else [])]

    def is_listed(name):
        spellings = {name, *(f"{base.__name__}.{name}" for base in cls.__mro__)}
        is_public = (name == "__call__" or name[0] != "_") and INTERNAL.isdisjoint(spellings)
        return is_public and not any(name in dir(base) for base in bases)

    return {x: getattr(cls, x, None) for x in sorted({*dir(cls), *fields}) if is_listed(x)}


def operators(cls):
    """The special methods that a class defines, each with the syntax that calls it."""
    generated = {"__eq__"} if dataclasses.is_dataclass(cls) else set()
    return {
        name: syntax
        for name, syntax in _OPERATORS.items()
        if inspect.isfunction(getattr(cls, name, None)) and name not in generated
    }


def docstring(item):
    """The docstring of a function, or that of a class followed by its constructor's."""
    if not inspect.isclass(item):
        return inspect.getdoc(item) or ""
    own = item.__doc__ or ""
    # A dataclass without a docstring is given its signature as one.
    parts = [] if own.startswith(f"{item.__name__}(") else [inspect.cleandoc(own)]
    if has_public_constructor(item) and inspect.isfunction(item.__init__):
        parts.append(inspect.cleandoc(item.__init__.__doc__ or ""))
    return "\n\n".join(filter(None, parts))


def commands():
    return typer.main.get_command(app).commands


def options(command):
    return [x for x in command.params if x.param_type_name == "option" and not x.hidden]


def flags(option):
    return [*option.opts, *option.secondary_opts]


def _path_of(cls):
    return next((path for path, item in exports().items() if item is cls), None)


def escape_brackets(text):
    """Escape what Markdown would take for a link, such as x[i][j], outside code."""
    code_or_bracket = r"(?m)(`[^`]*`|^ *>>>.*(?:\n.+)*)|\](?=\[|\((?![^)]*\.md))"
    return re.sub(code_or_bracket, lambda found: found[1] or r"\]", text)


def _function_stub(name, function, indent=""):
    listed = parameters(function).replace("=Ellipsis", "=...")
    if indent:
        listed = f"(self, {listed[1:]}"
    # mkdocstrings would show a result that has no type as a list item that starts with a dash.
    text = re.sub(
        r"(?m)^(Returns|Yields):\n((?: .*\n?)+)",
        lambda section: f"**{section[1]}:** {textwrap.dedent(section[2])}",
        escape_brackets(docstring(function)),
    )
    return f"{indent}def {name}{listed}:\n{indent}    {text!r}\n"


def _class_stub(name, cls):
    bases = public_bases(cls)
    nearest = [x for x in bases if not any(x in other.__mro__[1:] for other in bases)]
    body, attributes = [], []
    if has_public_constructor(cls):
        listed = parameters(cls).replace("=Ellipsis", "=...")
        body.append(f"    def __init__(self, {listed[1:]}: ...\n")
    for member_name, member in members(cls).items():
        if is_method(member):
            body.append(_function_stub(member_name, member, "    "))
        elif isinstance(member, property | functools.cached_property) and member.__doc__:
            text = escape_brackets(docstring(member))
            body.append(f"    @property\n    def {member_name}(self):\n        {text!r}\n")
        else:
            attributes.append(member_name)
    text = escape_brackets(docstring(cls))
    described = re.search(r"(?m)^Attributes:\n((?: .*\n?)*)", text)
    attributes = [x for x in attributes if not (described and f" {x}:" in described[1])]
    for label, items in ("Fields", attributes), ("Operators", operators(cls).values()):
        if items:
            text += f"\n\n**{label}:** " + ", ".join(f"`{x}`" for x in dict.fromkeys(items))
    listed = ", ".join(_path_of(x) or x.__name__ for x in nearest)
    return f"class {name}({listed}):\n    {text!r}\n" + "".join(body)


def _by_module():
    """For each public module, its classes and functions by name."""
    modules = {}
    for path, item in exports().items():
        if not inspect.ismodule(item):
            module, _, name = path.rpartition(".")
            modules.setdefault(module, {})[name] = item
    return modules


def write_stubs(folder):
    shutil.rmtree(folder, ignore_errors=True)
    for module, items in _by_module().items():
        stubs = [
            _class_stub(name, item) if inspect.isclass(item) else _function_stub(name, item)
            for name, item in items.items()
        ]
        package = folder.joinpath(*module.split("."))
        package.mkdir(parents=True, exist_ok=True)
        (package / "__init__.py").write_text("\n".join(stubs), encoding="utf-8")


def _top_level_page(name, item):
    """The `samediff` module is too large for one page. This gives an item's page and its title."""
    if isinstance(item, samediff.Op):
        return "ops", "samediff: ops"
    if inspect.isclass(item) and issubclass(item, Exception):
        return "errors", "samediff: errors"
    if name in ("SameDiff", "load"):
        return "graph", "SameDiff and load"
    return ("variable", "Variable") if name == "Variable" else ("samediff", "samediff: other names")


def pages():
    """The reference's pages in reading order: for each file name, its title and its Markdown."""
    first = ["graph", "variable", "ops", "errors", "samediff"]
    contents = {key: [] for key in first}
    titles = {}
    for module, items in sorted(_by_module().items()):
        for name, item in sorted(items.items(), key=lambda each: each[0].lower()):
            is_top = module == "samediff"
            key, title = _top_level_page(name, item) if is_top else (module, module)
            titles[key] = title
            contents.setdefault(key, []).append(f"{module}.{name}")
    result = {}
    for key, paths in contents.items():
        parts = [f"# {titles[key]}"]
        if key not in first:
            parts.append(escape_brackets(docstring(exports()[key])))
        if any(isinstance(exports()[path], samediff.Op) for path in paths):
            parts.append(_OP_NOTE)
        parts += [f"::: {path}" for path in paths]
        result[f"api/{key}.md"] = titles[key], "\n\n".join(parts) + "\n"
    return result


def commands_page():
    lines = ["# Commands and options", "", "[The command line](command-line.md) has examples."]
    for name, command in commands().items():
        arguments = [x.name.upper() for x in command.params if x.param_type_name == "argument"]
        usage = " ".join(["samediff", name, "[OPTIONS]", *arguments])
        lines += ["", f"## `{name}`", "", f"`{usage}`", "", inspect.cleandoc(command.help or "")]
        lines += ["", "| Option | Meaning |", "|---|---|"]
        for option in options(command):
            meaning = " ".join((option.help or "").split()).replace("|", r"\|")
            required = " Required." * option.required
            lines.append(f"| {', '.join(f'`{x}`' for x in flags(option))} | {meaning}{required} |")
    return "\n".join(lines) + "\n"
