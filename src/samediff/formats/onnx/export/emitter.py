"""Writes primitive values as ONNX nodes, applying `rules/` until only operators are left."""

from __future__ import annotations

import functools
import itertools
from collections import ChainMap
from collections.abc import Sequence
from contextlib import nullcontext

from samediff import primitives as p
from samediff.core.dtypes import INT64, Array
from samediff.core.errors import UnsupportedError
from samediff.formats.export.lowering import Lowering
from samediff.formats.export.size_arithmetic import SizeArithmetic
from samediff.formats.export.symbols import bound_element
from samediff.formats.onnx.export.builder import Builder, Ref, Refusal
from samediff.formats.onnx.export.calls import EXTRA_RESULT, OPERATOR
from samediff.formats.onnx.export.control_flow import write_control
from samediff.formats.onnx.export.decomposition import Decomposition, through_decomposition
from samediff.formats.onnx.export.rules import lower_once
from samediff.ir.regions import RESULT
from samediff.ir.value import Label, Value, current_blame, next_serial
from samediff.shapes import guards, sizes
from samediff.shapes.sizes import Shape, Size, Symbol

# Elementwise operators, which broadcast their inputs.
_ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Max", "Min", "Neg", "Abs", "Cast", "Where"),
    *("Equal", "Less", "LessOrEqual", "And", "Or", "Xor", "Not"),
    *("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitShift"),
}


class Emitter(Lowering[Ref]):
    """Fills one graph or sub-graph. A sub-graph can use the tensors of the graphs around it."""

    pass_through = (p.IDENTITY, p.STOP_GRADIENT, p.CUSTOM_VJP)

    def __init__(self, decomposition: Decomposition, outer: Emitter | None = None) -> None:
        super().__init__(ChainMap({}, outer.refs) if outer else {})
        self.builder: Builder = Builder(outer.builder if outer else None)
        self._decomposition, self._outer, op = decomposition, outer, self.builder.op
        # A size is an int64 vector of one element.
        self._sizes = SizeArithmetic(
            constant=lambda number: self.builder.constant([number]),
            symbol=functools.cache(self._symbol),
            binary=lambda kind, a, b: op(kind.capitalize(), a, b),
            if_equal=lambda a, b, *sides: op("Where", op("Equal", a, b), *sides),
        )
        self._bindings: dict[Symbol, Value] = {}
        # The sizes that only an operator of this graph knows, and where to read each.
        self._axes: dict[Symbol, tuple[Value, int]] = {}
        # Symbols being resolved. A guessed size may be needed by the value that it is read from.
        self._resolving: set[Symbol] = set()
        # For the result of a broadcast: its input, and that input's shape.
        self._unbroadcast: dict[Ref, tuple[Ref, Shape]] = outer._unbroadcast if outer else {}
        # For an op's decomposed result, which gradients may read: the operator that replaces it.
        self._replaced: dict[Value, Value] = {}
        self._wanted: dict[Value, set[Label]] = {}
        self._all_results: dict[Ref, list[Ref]] = outer._all_results if outer else {}

    def inner(self) -> Emitter:
        return Emitter(self._decomposition, self)

    def _bind(self, binding: Value) -> None:
        self._bindings[binding.attributes["symbol"]] = binding

    def _binder(self, symbol: Symbol) -> Emitter | None:
        """The emitter of the graph that binds this symbol, if any does."""
        return self if symbol in self._bindings else self._outer and self._outer._binder(symbol)

    def _prepare(self, value: Value) -> None:
        """Note the results that are used, and the values that sizes can be read from."""
        if value.attributes.get("rule") is through_decomposition:
            self._replaced.setdefault(value.inputs[1], value.inputs[0])
        elif value.primitive is RESULT:
            self._wanted.setdefault(value.inputs[0], set()).add(value.attributes["label"])
        elif value.primitive in (OPERATOR, EXTRA_RESULT):
            for axis, size in enumerate(value.shape):
                atom = sizes.as_atom(size)
                if isinstance(atom, Symbol) and atom not in self._decomposition.axes:
                    self._axes.setdefault(atom, (value, axis))

    def _operands(self, value: Value) -> Sequence[Value]:
        return [self._replaced[value]] if value in self._replaced else super()._operands(value)

    def _write(self, value: Value, operands: Sequence[Ref]) -> Ref:
        with value.blame.active() if value.blame else nullcontext():
            ref = operands[0] if value in self._replaced else super()._write(value, operands)
        if value.tensor and ref.name is None and ref.producer:
            ref.name = value.tensor.name
        return ref

    def _write_literal(self, value: Value, contents: Array) -> Ref:
        builder = self.builder
        if contents.dtype != object:
            return builder.constant(contents, value.dtype)
        ref = self._size_vector(contents.ravel().tolist())
        if value.ndim != 1:
            ref = builder.op("Reshape", ref, builder.constant(value.shape))
        return builder.cast(ref, value.dtype)

    def _write_primitive(self, value: Value, operands: Sequence[Ref]) -> Ref:
        if value.primitive is OPERATOR:
            return self._call(value, operands)
        if value.primitive is EXTRA_RESULT:
            position: int = value.attributes["position"]
            return self._all_results[operands[0]][position]
        if value.primitive is p.BROADCAST:
            return self._broadcast(*self._before_broadcast(value.inputs[0]), value.shape)
        try:
            start = next_serial()
            (ref,) = self.emit([lower_once(value)], since=start)
        except UnsupportedError as error:
            refusal = Refusal(error.cause, value.blame)
            return self.builder.refuse(refusal, operands, [value.dtype])[0]
        if _only_adds_leading_ones(value) and ref.producer:
            self._unbroadcast[ref] = self._before_broadcast(value.inputs[0])
        return ref

    def _write_control(self, control: Value, label: Label) -> dict[Label, Ref]:
        return write_control(self, control, self._wanted.get(control, set()) | {label})

    def _call(self, value: Value, inputs: Sequence[Ref]) -> Ref:
        """Writes an operator. An elementwise one reads its inputs from before their broadcast."""
        call, shape = value.attributes, value.shape
        if call["name"] in _ELEMENTWISE:
            inputs, shapes = zip(*map(self._before_broadcast, value.inputs), strict=True)
            shape = guards.broadcast_shapes(*shapes)
        remaining = iter(inputs)
        operands = [next(remaining) if is_given else None for is_given in call["given"]]
        results = self.builder.call(call["name"], operands, call["dtypes"], **call["settings"])
        self._all_results[results[0]] = results
        return self._broadcast(results[0], shape, value.shape)

    def _before_broadcast(self, value: Value) -> tuple[Ref, Shape]:
        """The smaller tensor that a value is a broadcast of, or else the value's own."""
        ref = self.refs[value]
        return self._unbroadcast.get(ref, (ref, value.shape))

    def _broadcast(self, ref: Ref, shape: Shape, wanted: Shape) -> Ref:
        if shape == wanted:
            return ref
        if 0 in wanted:
            # onnxruntime drops an Expand from 1 to a fixed 0, as if it did nothing.
            nothing = self.builder.constant([], ref.dtype)
            return self.builder.op("Reshape", nothing, self._size_vector(wanted), allowzero=1)
        aligned = (1,) * (len(wanted) - len(shape)) + shape
        target = [1 if a == b else b for a, b in zip(aligned, wanted, strict=True)]
        result = self.builder.op("Expand", ref, self._size_vector(target))
        self._unbroadcast[result] = ref, shape
        return result

    def _size_vector(self, items: Sequence[Size]) -> Ref:
        """An int64 vector of these sizes."""
        parts: list[Ref] = []
        for is_fixed, group in itertools.groupby(items, lambda size: isinstance(size, int)):
            run = list(group)
            parts += [self.builder.constant(run)] if is_fixed else map(self._sizes.size, run)
        if len(parts) > 1:
            return self.builder.op("Concat", *parts, axis=0)
        return parts[0] if parts else self.builder.constant([])

    def _symbol(self, symbol: Symbol) -> Ref:
        if members := self._decomposition.broadcasts.symbols.get(symbol):
            return self._sizes.broadcast(members)
        if (binder := self._binder(symbol)) is self:
            start = next_serial()
            return self.emit([bound_element(self._bindings[symbol], (1,))], since=start)[0]
        if binder:
            return binder._sizes.symbol(symbol)
        source = self._decomposition.axes.get(symbol) or self._axes.get(symbol)
        if source and symbol not in self._resolving:
            value, axis = source
            self._resolving.add(symbol)
            (ref,) = self.emit([value])
            self._resolving.remove(symbol)
            (shape,) = self.builder.call("Shape", [ref], [INT64])
            return self.builder.op("Gather", shape, self.builder.constant([axis]))
        refusal = Refusal("one of its sizes cannot be computed", current_blame())
        return self.builder.refuse(refusal, [], [INT64])[0]


def _only_adds_leading_ones(value: Value) -> bool:
    if value.primitive is not p.RESHAPE:
        return False
    (x,) = value.inputs
    return value.ndim > x.ndim and value.shape == (1,) * (value.ndim - x.ndim) + x.shape
