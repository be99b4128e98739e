"""Notices when something that a traced function reads from outside is assigned anew.

That covers globals, enclosing variables, the attributes that its code names, and the items of dicts
and lists, through the user's own functions that it calls. Arrays are compared only by identity.
"""

from __future__ import annotations

import dis
import functools
import operator
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# A longer dict or list is taken for data, and its items are not followed. Lengths up to this are
# also the ints that Python keeps one object for.
_MAX_ITEMS = 256

_PARTS = {MethodType: ["__func__", "__self__"], functools.partial: ["func", "args", "keywords"]}

_Reader = Callable[[], Any]


class Captures:
    """What is reachable from a function and the settings among its arguments, as it is now."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._readers: list[_Reader] = []
        self._values: list[Any] = []
        reached, names, seen = list(roots), set[str](), set[Any]()
        # An object is visited again for the attributes that a later function names.
        counts = None
        while counts != (counts := (len(reached), len(names))):
            for item in list(reached):
                if isinstance(item, FunctionType) and _is_users(item):
                    names.update(x for code in _codes(item.__code__) for x in code.co_names)
                for place, read in _readers(item, names):
                    if (id(item), place) not in seen:
                        seen.add((id(item), place))
                        self._readers.append(read)
                        self._values.append(read())
                        reached.append(self._values[-1])

    def ignore_changed(self) -> None:
        """What the function itself has changed, such as a count of its calls, is no input."""
        kept = [x for x in zip(self._readers, self._values, strict=True) if x[0]() is x[1]]
        self._readers, self._values = [x for x, _ in kept], [x for _, x in kept]

    def are_unchanged(self) -> bool:
        return all(map(operator.is_, map(operator.call, self._readers), self._values))


def _is_users(item: Any) -> bool:
    """Whether a function, a module or a class is from neither this package nor a library."""
    file: str | None
    if isinstance(item, FunctionType):
        name, file = item.__globals__.get("__name__"), item.__code__.co_filename
    elif isinstance(item, ModuleType):
        name, file = item.__name__, vars(item).get("__file__")
    else:
        return _is_users(sys.modules.get(item.__module__) or sys)
    is_library = file is None or file.startswith(_LIBRARIES)
    return name == "__main__" or not (is_library or str(name).split(".")[0] == "samediff")


def _readers(item: Any, names: set[str]) -> Iterator[tuple[Any, _Reader]]:
    if isinstance(item, FunctionType) and _is_users(item):
        for number, cell in enumerate(item.__closure__ or ()):
            yield number, functools.partial(_contents, cell)
        for name in _global_names(item.__code__):
            yield name, functools.partial(item.__globals__.get, name)
    elif isinstance(item, dict | list | tuple) and len(item) <= _MAX_ITEMS:
        yield (), item.__len__
        for key in item if isinstance(item, dict) else range(len(item)):
            yield (key,), functools.partial(_item, item, key)
    elif isinstance(item, MethodType | functools.partial):
        for name in _PARTS[MethodType if isinstance(item, MethodType) else functools.partial]:
            yield name, functools.partial(getattr, item, name)
    elif _is_users(item if isinstance(item, ModuleType | type) else type(item)):
        owners = [item, *(item if isinstance(item, type) else type(item)).__mro__]
        tables = [getattr(x, "__dict__", {}) for x in owners]
        for name in {*names, "__call__"}:
            # An object may yet get an attribute that hides that of its class.
            depth = next((i + 1 for i, table in enumerate(tables) if name in table), 0)
            for i, table in enumerate(tables[:depth]):
                yield (i, name), functools.partial(table.get, name)
    if callable(item) and "__wrapped__" in getattr(item, "__dict__", ()):
        yield "__wrapped__", functools.partial(vars(item).get, "__wrapped__")


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return None


def _item(container: Any, key: Any) -> Any:
    is_there = key in container if isinstance(container, dict) else key < len(container)
    return container[key] if is_there else None


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in (x for x in code.co_consts if isinstance(x, CodeType)):
        yield from _codes(inner)


@functools.lru_cache(maxsize=256)
def _global_names(code: CodeType) -> set[str]:
    instructions = (x for each in _codes(code) for x in dis.get_instructions(each))
    return {x.argval for x in instructions if x.opname == "LOAD_GLOBAL"}
