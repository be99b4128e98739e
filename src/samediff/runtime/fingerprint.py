"""A hash of all that tracing reads from a graph. Names, origins and weights are not part of it."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from typing import Any

import numpy as np

from samediff.core.dtypes import DType
from samediff.core.origin import ImportedNode
from samediff.graph.graph import Definition, Input, Node, Tensor
from samediff.runtime.pickling import is_own, owner_of
from samediff.runtime.snapshot import Snapshot
from samediff.runtime.trace import is_inlined
from samediff.shapes.sizes import Opaque, Symbol, SymbolicSize

_SPELLED_OUT = {type(None), bool, int, str, bytes, type(...)}


class UnkeyableError(Exception):
    """Something has no sound key, such as a user's function."""


class Fingerprint:
    """The hash of `subject`: plain data, and tensors, which stand for all that computes them.

    `parts` lists the nodes and tensors that were met. Two graphs with one `digest` list theirs in
    the same order.
    """

    def __init__(self, subject: object, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._numbers: dict[Node | Tensor, int] = {}
        self._symbols: dict[Symbol, int] = {}
        self._definitions: dict[int, str] = {}
        self._lines: list[str] = []
        self._lines.append(self._text(subject))
        self.parts = list(self._numbers)
        nodes = sorted((x for x in self.parts if isinstance(x, Node)), key=lambda x: x.serial)
        self._lines.append(str([self._numbers[x] for x in nodes]))
        text = "\n".join(self._lines).encode(errors="surrogatepass")
        self.digest = hashlib.sha256(text).hexdigest()

    def _text(self, item: Any) -> str:
        kind = type(item)
        if kind in _SPELLED_OUT:
            return repr(item)
        if kind is Input:
            return f"${item.position}"
        if kind is tuple or kind is list:
            return f"{kind.__name__}({','.join(map(self._text, item))})"
        if kind is Tensor:
            # The body of a loop consults the types that were inferred for its ends.
            return f"%{self._number(item)}:{self._text(item.type.shape)}"
        if kind is dict:
            return f"dict{self._text(list(item.items()))}"
        if kind is slice or kind is range:
            return f"{kind.__name__}{self._text((item.start, item.stop, item.step))}"
        if kind is float or kind is complex or kind is np.ndarray or isinstance(item, np.generic):
            array = np.asarray(item)
            content = self._text(array.tolist()) if array.dtype.hasobject else array.tobytes().hex()
            return f"{kind.__name__}({_dtype_text(array.dtype)},{array.shape},{content})"
        if isinstance(item, np.dtype):
            return _dtype_text(item)
        if kind is SymbolicSize:
            return f"size{self._text(item.terms)}"
        if kind is Symbol:
            number = self._symbols.setdefault(item, len(self._symbols))
            return f"symbol{number, item.name, item.known, item.bounds}"
        if kind is Opaque:
            return f"opaque{self._text((item.kind, item.left, item.right))}"
        if kind is Definition:
            return self._definition(item)
        if isinstance(item, type) and (issubclass(item, np.generic) or item in (bool, int, float)):
            return repr(item)
        return self._record(item)

    def _record(self, item: Any) -> str:
        kind = type(item)
        if is_own(kind.__module__) and isinstance(item, tuple):
            fields = tuple(item)
        elif is_own(kind.__module__) and _is_frozen_dataclass(kind):
            fields = tuple(getattr(item, field.name) for field in dataclasses.fields(kind))
        else:
            raise UnkeyableError
        return f"{kind.__module__}.{kind.__qualname__}{self._text(fields)}"

    def _definition(self, definition: Definition) -> str:
        if id(definition) not in self._definitions:
            if owner_of(definition) is None:
                raise UnkeyableError
            function = definition.function
            names = function.__module__, function.__name__, definition.name
            self._definitions[id(definition)] = repr((*names, definition.differentiates_by))
        return self._definitions[id(definition)]

    def _number(self, tensor: Tensor) -> int:
        numbers, pending = self._numbers, [tensor]
        while pending:
            if (last := pending[-1]) in numbers:
                pending.pop()
            elif (node := last.producer) is None:
                self._add_leaf(last)
            elif missing := [x for x in node.inputs if x not in numbers]:
                pending += missing
            elif node in numbers:
                raise UnkeyableError  # it is not among its producer's outputs
            else:
                self._add_node(node)
        return numbers[tensor]

    def _add_leaf(self, tensor: Tensor) -> None:
        value = self._snapshot[tensor].array if is_inlined(tensor) else None
        self._numbers[tensor] = len(self._numbers)
        self._lines.append(self._text((tensor.kind, tensor.type.dtype, tensor.type.shape, value)))

    def _add_node(self, node: Node) -> None:
        numbers = self._numbers
        arguments = ",".join([f"{x!r}={self._text(y)}" for x, y in node.arguments.items()])
        inputs = [numbers[x] for x in node.inputs]
        # The limits on files apply to an imported node.
        is_imported = isinstance(node.origin, ImportedNode)
        details = node.stream, len(node.outputs), is_imported, node.checkpoints
        self._lines.append(f"{self._definition(node.definition)} {inputs} {details} {arguments}")
        numbers[node] = len(numbers)
        for output in node.outputs:
            numbers[output] = len(numbers)


def _is_frozen_dataclass(kind: type) -> bool:
    parameters = vars(kind).get("__dataclass_params__")
    return parameters is not None and bool(parameters.frozen)


@functools.cache
def _dtype_text(dtype: DType) -> str:
    return repr(dtype)
