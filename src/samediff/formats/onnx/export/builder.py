"""An ONNX graph under construction. Tensors and nodes are named later, by `protos.py`."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from samediff.core.dtypes import BOOL, INT64, STRING, Array, DType, name_of
from samediff.formats.onnx.export.calls import MICROSOFT, opset
from samediff.formats.onnx.export.dtype_legalisation import legal_types
from samediff.formats.onnx.tensors import code_of
from samediff.graph.graph import DeclaredShape
from samediff.ir.value import Blame, current_blame

# Prefixes of the operators whose equal nodes give different results, and must not be merged.
_RANDOM_OPERATORS = ("Random", "Multinomial", "Bernoulli", "Dropout")


@dataclass(eq=False)
class Ref:
    """A tensor of the ONNX graph: an input, an initializer or a node's output."""

    dtype: DType
    producer: Operation | None = None
    array: Array | None = None
    # The tensor's name in the user's graph.
    name: str | None = None
    is_parameter: bool | None = None


@dataclass(frozen=True)
class Refusal:
    """Why something cannot be written, and the opset that could, if there is one."""

    reason: str
    blame: Blame | None
    opset: int | None = None


@dataclass(eq=False)
class Operation:
    """An ONNX node.

    One with a `refusal` takes the place of something that cannot be written. It is reported only if
    an output depends on it.
    """

    operator: str
    inputs: Sequence[Ref | None]
    attributes: Mapping[str, Any]
    blame: Blame | None
    refusal: Refusal | None = None
    outputs: list[Ref] = field(default_factory=list)

    @property
    def bodies(self) -> list[Builder]:
        return [x for x in self.attributes.values() if isinstance(x, Builder)]


class Builder:
    """One graph or sub-graph, with common subexpressions eliminated as nodes are added."""

    def __init__(self, outer: Builder | None = None) -> None:
        self.inputs: dict[Ref, DeclaredShape] = {}
        self.outputs: dict[Ref, DeclaredShape] = {}
        self.operations: list[Operation] = []
        self._cse: ChainMap[Hashable, Operation] = outer._cse.new_child() if outer else ChainMap()
        self._constants: dict[Hashable, Ref] = outer._constants if outer else {}

    def add_input(self, dtype: DType, shape: DeclaredShape, name: str | None = None) -> Ref:
        ref = Ref(dtype, name=name)
        self.inputs[ref] = shape
        return ref

    def add_output(self, ref: Ref, shape: DeclaredShape, name: str | None = None) -> None:
        """Adds an Identity, unless `ref` already has this name. Sub-graphs always need one."""
        if name is None or ref.name != name or ref in self.outputs:
            ref = self._append(Operation("Identity", [ref], {}, None), [ref.dtype]).outputs[0]
            ref.name = name
        self.outputs[ref] = shape

    def constant(self, contents: Any, dtype: DType = INT64) -> Ref:
        array = np.asarray(contents, dtype)
        key = (dtype, array.shape, tuple(array.flat) if dtype == STRING else array.tobytes())
        return self._constants.setdefault(key, Ref(dtype, array=array))

    def cast(self, x: Ref, dtype: DType) -> Ref:
        if x.dtype == dtype:
            return x
        if x.array is not None and x.name is None:
            return self.constant(x.array.astype(dtype), dtype)
        return self.call("Cast", [x], [dtype], to=code_of(dtype))[0]

    def op(self, name: str, /, *inputs: Ref, **attributes: Any) -> Ref:
        """Calls an operator whose one result is a comparison, or has its operands' dtype."""
        dtype = BOOL if name in ("Equal", "Less") else inputs[-1 if name == "Where" else 0].dtype
        return self.call(name, inputs, [dtype], **attributes)[0]

    def call(
        self, name: str, inputs: Sequence[Ref | None], dtypes: Sequence[DType], /, **attributes: Any
    ) -> list[Ref]:
        """The results of an operator, computed in a wider dtype where onnxruntime needs that."""
        if name.startswith(MICROSOFT):
            return self._append(
                Operation(name, inputs, attributes, current_blame()), dtypes
            ).outputs
        given = tuple(None if x is None else x.dtype for x in inputs)
        settings = frozenset(attributes) - {"doc_string"}
        found = legal_types(name, given, tuple(dtypes), settings, opset())
        needed = found and found.opset
        if needed and name.startswith("Scatter") and attributes.get("reduction") in ("max", "min"):
            needed = max(needed, 18)
        if found is None or needed != opset():
            listed = " and ".join(dict.fromkeys(map(name_of, dtypes)))
            cannot = f"{name} cannot give {listed} here"
            reason = f"it needs {name} of opset {needed}" if needed else cannot
            return self.refuse(Refusal(reason, current_blame(), needed), inputs, dtypes)
        inputs = [x and self.cast(x, wide) for x, wide in zip(inputs, found.inputs, strict=True)]
        key = (name, *inputs, *found.outputs, *map(_hashable, attributes.items()))
        if key not in self._cse or name.startswith(_RANDOM_OPERATORS):
            operation = Operation(name, inputs, attributes, current_blame())
            self._cse[key] = self._append(operation, found.outputs)
        return list(map(self.cast, self._cse[key].outputs, dtypes))

    def refuse(
        self, refusal: Refusal, inputs: Sequence[Ref | None], dtypes: Sequence[DType]
    ) -> list[Ref]:
        """Adds a placeholder node for something that cannot be written."""
        return self._append(Operation("", inputs, {}, refusal.blame, refusal), dtypes).outputs

    def _append(self, op: Operation, dtypes: Sequence[DType]) -> Operation:
        op.outputs = [Ref(dtype, op) for dtype in dtypes]
        self.operations.append(op)
        return op

    def eliminate_dead_code(self, used: set[Ref]) -> None:
        """Keeps the nodes that the outputs need, and adds their inputs to `used`."""
        used.update(self.outputs)
        kept = []
        for op in reversed(self.operations):
            if not used.isdisjoint(op.outputs):
                kept.append(op)
                used.update(filter(None, op.inputs))
                for body in op.bodies:
                    body.eliminate_dead_code(used)
        self.operations = kept[::-1]

    def all_operations(self) -> Iterator[Operation]:
        for op in self.operations:
            yield op
            for body in op.bodies:
                yield from body.all_operations()


def _hashable(attribute: tuple[str, Any]) -> Hashable:
    name, item = attribute
    if isinstance(item, np.ndarray):
        return name, item.dtype, item.shape, item.tobytes()
    return name, item if isinstance(item, Builder) else repr(item)
