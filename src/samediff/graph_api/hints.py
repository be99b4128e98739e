"""Says what to write here, for a name that a user knows from another library or namespace."""

from __future__ import annotations

import functools
import sys
from collections.abc import Collection, Iterable
from types import ModuleType
from typing import NoReturn

from samediff.core.errors import suggestion

_NAMESPACES = "math nn cnn rnn loss image linalg bitwise random fft"

_OF_TENSORS = {
    "numpy": "eval(feeds) computes it, and value is the array that it stores",
    "item": "use eval(feeds).item()",
    "tolist": "use eval(feeds).tolist()",
    "backward": "use sd.grad(loss, [w]), or sd.calculate_gradients for arrays",
    "grad": "use sd.grad(loss, [w]), or sd.calculate_gradients for arrays",
    "detach": "use samediff.stop_gradient(x)",
    "view": "use reshape",
    "unsqueeze": "use samediff.expand_dims(x, axis)",
    "to": "use astype",
    "float": 'use astype("float32")',
}
_OF_GRAPHS = {
    "run": "use output(feeds, names), or function(inputs, outputs) for many calls",
    "predict": "use output(feeds, names), or function(inputs, outputs) for many calls",
    "parameters": 'use variables(kind="variable")',
    "weights": 'use variables(kind="variable"), and kind="constant" for the frozen ones',
    "load": "use samediff.load(path)",
    "train": "use fit or train_step, which run in training mode",
    "eval": "use output(feeds, names), which runs in inference mode",
}
_OF_MODULES = {
    "grad": "gradients are made by a graph: sd.grad(y, x)",
    "jit": "functions are made by a graph: sd.function(inputs, outputs)",
    "cross_entropy": "use samediff.loss.sparse_softmax_cross_entropy(logits, labels)",
    "optim": "the updaters, such as Adam, are in samediff.training",
}
_KEYWORDS = {"dim": "axis", "dims": "axes"}


def unknown_keyword(given: Iterable[str], known: Collection[str]) -> str:
    """A clause on the first keyword that an op lacks, or nothing."""
    for name in given:
        if name not in known:
            return f"has no argument {name!r}{suggestion(_KEYWORDS.get(name, name), list(known))}"
    return ""


def missing_from_variable(name: str) -> NoReturn:
    _refuse("'Variable' object", name, _OF_TENSORS)


def missing_from_graph(name: str) -> NoReturn:
    _refuse("'SameDiff' object", name, _OF_GRAPHS)


def missing_from_module(module: str, name: str) -> NoReturn:
    _refuse(f"module {module!r}", name, _OF_MODULES)


def add_to_namespaces() -> None:
    """Make each namespace say where an op is that it lacks."""
    for module in _namespaces():
        vars(module)["__getattr__"] = functools.partial(missing_from_module, module.__name__)


def _namespaces() -> list[ModuleType]:
    return [sys.modules[f"samediff.{name}"] for name in _NAMESPACES.split()]


def _refuse(owner: str, name: str, hints: dict[str, str]) -> NoReturn:
    modules = [sys.modules["samediff"], *_namespaces()]
    homes = (f"use {x.__name__}.{name}" for x in modules if name in x.__all__)
    hint = hints.get(name) or next(homes, "")
    raise AttributeError(f"{owner} has no attribute {name!r}{'; ' * bool(hint)}{hint}")
