"""Error hints for names that users know from other libraries, or seek in the wrong namespace."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Collection, Iterable
from typing import NoReturn

from samediff.core.errors import suggestion

_NAMESPACES = "math nn cnn rnn loss image linalg bitwise random fft"

SIZE_HINT = "samediff.size_at(x, axis) gives a size that is not fixed"

_VARIABLE_HINTS = {
    "numpy": "eval(feeds) computes it, and value is the array that it stores",
    "item": "use eval(feeds).item()",
    "tolist": "use eval(feeds).tolist()",
    "backward": "use sd.grad(loss, [w]), or sd.calculate_gradients for arrays",
    "grad": "use sd.grad(loss, [w]), or sd.calculate_gradients for arrays",
    "detach": "use samediff.stop_gradient(x)",
    "view": "use reshape",
    "flat": "use ravel()",
    "sort": "a Variable never changes, so use np.sort(x)",
    "fill": "a Variable never changes, so use np.full_like(x, value)",
    "unsqueeze": "use samediff.expand_dims(x, axis)",
    "to": "use astype",
    "float": 'use astype("float32")',
}
_GRAPH_HINTS = {
    "run": "use output(feeds, names), or function(inputs, outputs) for many calls",
    "predict": "use output(feeds, names), or function(inputs, outputs) for many calls",
    "parameters": 'use variables(kind="variable")',
    "weights": 'use variables(kind="variable"), and kind="constant" for the frozen ones',
    "load": "use samediff.load(path)",
    "train": "use fit or train_step, which run in training mode",
    "eval": "use output(feeds, names), which runs in inference mode",
}
_MODULE_HINTS = {
    **dict.fromkeys(["jacfwd", "jacrev"], "use samediff.jacobian, which picks the mode"),
    "vjp": "take samediff.grad of (f(x) * cotangent).sum()",
    "remat": "use samediff.checkpoint",
    "cross_entropy": "use samediff.loss.sparse_softmax_cross_entropy(logits, labels)",
    "optim": "the updaters, such as Adam, are in samediff.training",
}
_KEYWORDS = {"dim": "axis", "dims": "axes"}


def unknown_keyword(given: Iterable[str], known: Collection[str]) -> str:
    """The part of an error message that names the first unknown keyword, or an empty string."""
    for name in given:
        if name not in known:
            return f"has no argument {name!r}{suggestion(_KEYWORDS.get(name, name), list(known))}"
    return ""


def missing_from_variable(name: str) -> NoReturn:
    _raise_missing("'Variable' object", name, _VARIABLE_HINTS)


def missing_from_graph(name: str) -> NoReturn:
    _raise_missing("'SameDiff' object", name, _GRAPH_HINTS)


def missing_from_module(module: str, name: str) -> NoReturn:
    _raise_missing(f"module {module!r}", name, _MODULE_HINTS)


def add_to_namespace(module: str) -> None:
    """Give a namespace module a `__getattr__` that says where a missing op is."""
    vars(sys.modules[module])["__getattr__"] = functools.partial(missing_from_module, module)


def _public_names() -> dict[str, str]:
    """The full name of each public name, from the first namespace that has it."""
    modules = ["samediff", *(f"samediff.{x}" for x in _NAMESPACES.split())]
    return {
        name: f"{module}.{name}"
        for module in reversed(modules)
        for name in importlib.import_module(module).__all__
    }


def home_of(name: str) -> str:
    """A clause that says which namespace has a name, or an empty string."""
    # Python probes for private names, which must not cost an import.
    found = None if name.startswith("_") else _public_names().get(name)
    return f"use {found}" if found else ""


def nearest_ops(name: str) -> str:
    """A clause with the public names that are spelled most like this one, or an empty string."""
    import difflib

    known = _public_names()
    close = difflib.get_close_matches(name, known, n=2, cutoff=0.75)
    return f"see {' or '.join(known[x] for x in close)}, or else " if close else ""


def _raise_missing(owner: str, name: str, hints: dict[str, str]) -> NoReturn:
    hint = hints.get(name) or home_of(name)
    raise AttributeError(f"{owner} has no attribute {name!r}{'; ' * bool(hint)}{hint}")
