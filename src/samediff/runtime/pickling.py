"""Pickles the package's own objects for the disk cache, with no code for each class.

Only plain data, arrays, and the package's classes and functions are written or read. So an object
that refers to a user's function, a lock or loaded code cannot be pickled. Nothing here ever reads
a model file: a pickle comes only from the private cache folder.
"""

from __future__ import annotations

import copyreg
import functools
import io
import operator
import pickle
import sys
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from samediff.compiler.loop_ir.expr import Expr
from samediff.core.dtypes import STRING, Array, DType, as_dtype, name_of
from samediff.graph.graph import Definition, Graph, Node, Tensor
from samediff.ir.value import PRIMITIVES, Primitive, Value, next_serial
from samediff.primitives.catalogue import primitive_named
from samediff.shapes.sizes import Opaque, Symbol, SymbolicSize

# These form chains that are too long for pickle's recursion. Each is first made empty, and filled
# in by a later pickle of the same stream. All are hashed by identity, so nothing notices.
_CHAINED = {Value, Expr, Node, Tensor}
_FOREIGN = {
    "builtins": {"Ellipsis", "complex", "dict", "int", "list", "range", "set", "slice"},
    "collections": {"Counter", "OrderedDict", "defaultdict"},
    "functools": {"partial"},
    "_operator": {"getitem"},
}
_new: Any = vars(copyreg)["__newobj__"]


def is_own(module: object) -> bool:
    """Whether a module of this name is part of the package."""
    return isinstance(module, str) and module.startswith("samediff.")


def owner_of(definition: Definition) -> object | None:
    """The module-level op or function of the package that a definition stands for."""
    function = definition.function
    if not is_own(module := getattr(function, "__module__", None)):
        return None
    found = getattr(sys.modules.get(str(module)), function.__name__, None)
    return found if found is function or getattr(found, "definition", None) is definition else None


class Writer(pickle.Pickler):
    """Writes a series of objects. Those that are `given` are written as positions in that list."""

    def __init__(self, given: Sequence[object], most_bytes: int) -> None:
        self._stream = io.BytesIO()
        super().__init__(self._stream, protocol=5)
        self._given = {id(x): position for position, x in enumerate(given)}
        self._constants, self._most_bytes = _constants(), most_bytes
        self._sizes: dict[SymbolicSize, SymbolicSize] = {}
        self._unfilled: list[Any] = []

    def write(self, item: object) -> bytes:
        """Add an object, and return all that has been written. It raises if that is impossible."""
        self.dump(item)
        chained: list[Any] = []
        while batch := self._unfilled:
            self._unfilled = []
            chained += batch
            self.dump([_State(x, self.state_of(x)) for x in batch])
            self._require_room(0)
        ordered = (x for x in chained if isinstance(x, Value | Node))
        self.dump(tuple(sorted(ordered, key=lambda x: x.serial)))
        return self._stream.getvalue()

    def state_of(self, item: Any) -> object:
        return object.__getstate__(item)

    def reducer_override(self, item: Any) -> Any:
        kind = type(item)
        if kind is _State:
            return operator.getitem, ((item.owner,), 0), item.state
        if (position := self._given.get(id(item))) is not None:
            return _given, (position,)
        if (constant := self._constants.get(id(item))) is not None:
            return _constant, constant
        if kind in _CHAINED:
            self._unfilled.append(item)
            return _new, (kind,)
        return self.reduced(item)

    def reduced(self, item: Any) -> Any:
        if isinstance(item, type | types.FunctionType | types.BuiltinFunctionType):
            _require_allowed(item.__module__, item.__qualname__)
        elif isinstance(item, SymbolicSize):
            # Its key and its hash follow from its symbols' numbers, which change.
            if (first := self._sizes.setdefault(item, item)) is item:
                return SymbolicSize, (item.terms,)
            return operator.getitem, ((first,), 0)
        elif isinstance(item, Opaque):
            return Opaque, (item.kind, item.left, item.right)
        elif isinstance(item, Symbol):
            return _symbol, (item.name, item.known, item.bounds[0] < 0, item.key[1:])
        elif isinstance(item, np.dtype):
            return as_dtype, (name_of(item),)
        elif isinstance(item, np.generic):
            return operator.getitem, (np.asarray(item), ())
        elif isinstance(item, np.ndarray):
            self._require_room(item.nbytes)
            content = item.ravel().tolist() if item.dtype.hasobject else item.tobytes()
            dtype = None if item.dtype == object else item.dtype
            return _array, (content, dtype, item.shape, item.flags.writeable)
        elif isinstance(item, Primitive) and PRIMITIVES.get(item.name) is item:
            return primitive_named, (item.name,)
        elif isinstance(item, Definition) and (owner := owner_of(item)) not in (
            None,
            item.function,
        ):
            return _definition, (owner,)
        elif isinstance(item, Graph):
            raise pickle.PicklingError("another graph")
        return NotImplemented

    def _require_room(self, more: int) -> None:
        if self._stream.tell() + more > self._most_bytes:
            raise pickle.PicklingError("too large")


class Reader(pickle.Unpickler):
    """Reads what a `Writer` wrote, with this process's objects in place of the `given` ones."""

    def __init__(self, content: bytes, given: Sequence[object]) -> None:
        super().__init__(io.BytesIO(content))
        self.given = list(given)
        self._own = {
            _given.__name__: self.given.__getitem__,
            _symbol.__name__: functools.partial(_symbol, prefix=Symbol().key),
        }

    def read(self) -> Any:
        item = self.load()
        while isinstance(ordered := self.load(), list):
            pass
        for each in ordered:
            if isinstance(each, Node):
                each.move_to_end()
            else:
                each.serial = next_serial()
        return item

    def find_class(self, module: str, name: str) -> Any:
        if module == __name__ and name in self._own:
            return self._own[name]
        _require_allowed(module, name)
        found = super().find_class(module, name)
        # A module of the package also has attributes that it has imported.
        _require_allowed(found.__module__ if is_own(module) else module, name)
        return found


class _State:
    __slots__ = ("owner", "state")

    def __init__(self, owner: object, state: object) -> None:
        self.owner, self.state = owner, state


def _require_allowed(module: str, name: str) -> None:
    if not is_own(module) and name not in _FOREIGN.get(module, ()):
        raise pickle.PickleError(f"{module}.{name} is not part of the package")


def _constants() -> dict[int, tuple[str, str]]:
    """Where each of the package's constant objects is defined. Code may compare them with `is`."""
    found: dict[int, tuple[str, str]] = {}
    # A module is listed after those that it imports.
    for module_name, module in list(sys.modules.items()):
        if is_own(module_name) and module is not None:
            for name, item in list(vars(module).items()):
                if name.isupper() and (type(item) is object or is_own(type(item).__module__)):
                    found.setdefault(id(item), (module_name, name))
    return found


def _constant(module: str, name: str) -> object:
    _require_allowed(module, name)
    return getattr(__import__(module, fromlist=[name]), name)


def _given(position: int) -> object:
    raise AssertionError("a Reader replaces this")


def _symbol(
    name: str | None, known: Any, is_signed: bool, key: tuple[int, ...], prefix: tuple[int, ...]
) -> Symbol:
    """A new symbol. Polynomials are sorted by their symbols' keys, so these keep their order."""
    symbol = Symbol(name, known, is_signed=is_signed)
    symbol.key = (*prefix, *key)
    return symbol


def _array(
    content: bytes | list[Any], dtype: DType | None, shape: tuple[int, ...], is_writable: bool
) -> Array:
    if isinstance(content, list):
        array = np.array(content, object if dtype is None else STRING).reshape(shape)
    else:
        array = np.frombuffer(content, dtype).reshape(shape).copy()
    array.flags.writeable = is_writable
    return array


def _definition(op: Any) -> object:
    return op.definition
