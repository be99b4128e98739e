"""Writes values into a graph under construction, each by its primitive's rule."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from contextlib import nullcontext

from samediff import primitives as p
from samediff.core.dtypes import INT64
from samediff.core.errors import CapacityFailure, UnsupportedError
from samediff.formats.onnx.export import control
from samediff.formats.onnx.export.builder import Builder, Refusal, Term
from samediff.formats.onnx.export.calls import FURTHER_RESULT, OPERATOR
from samediff.formats.onnx.export.expansion import Expansion, through_expansion
from samediff.formats.onnx.export.rules import lowered
from samediff.formats.onnx.export.run_time_sizes import RunTimeSizes
from samediff.ir.regions import RESULT
from samediff.ir.value import Label, Value, current_blame, is_tracked, next_serial, toposort
from samediff.shapes import guards, sizes
from samediff.shapes.sizes import Shape, Symbol

_MARKERS = (p.IDENTITY, p.STOP_GRADIENT, p.CUSTOM_VJP)
# The operators that broadcast their inputs, or have one and treat each element alike.
_ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Max", "Min", "Neg", "Abs", "Cast", "Where"),
    *("Equal", "Less", "LessOrEqual", "And", "Or", "Xor", "Not"),
    *("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitShift"),
}


class Emitter:
    """Fills one graph or sub-graph, and sees what the graphs around it have."""

    def __init__(self, expansion: Expansion, outer: Emitter | None = None) -> None:
        self.builder: Builder = Builder(outer.builder if outer else None)
        self.sizes = RunTimeSizes(self.builder, self._symbol)
        self.terms: ChainMap[Value, Term] = outer.terms.new_child() if outer else ChainMap()
        self._expansion = expansion
        self._counts: ChainMap[Symbol, Value] = (
            outer._counts if outer else ChainMap(expansion.counts)
        ).new_child()
        self._axes: ChainMap[Symbol, tuple[Value, int]] = (
            outer._axes if outer else ChainMap(expansion.axes)
        ).new_child()
        # A size that was guessed may be needed for the very value that it would be read from.
        self._sought: set[Symbol] = set()
        # For a term that only repeats a smaller one: that one, and its shape.
        self._unstretched: dict[Term, tuple[Term, Shape]] = outer._unstretched if outer else {}
        # The whole operator that gives the value of an expansion, which a gradient may read.
        self._whole: dict[Value, Value] = {}
        self._wanted: dict[Value, set[Label]] = {}
        self._results: dict[Value, dict[Label, Term]] = {}
        self._further: dict[Term, list[Term]] = outer._further if outer else {}

    def inner(self) -> Emitter:
        return Emitter(self._expansion, self)

    def emit(self, values: Sequence[Value], *, since: int = 0) -> list[Term]:
        """The terms for values. All before the serial number `since` have been through here."""
        for value in toposort(values, since=since):
            self._survey(value)
        pending = list(reversed(values))
        while pending:
            value = pending[-1]
            needs = self._needs(value)
            if value in self.terms:
                pending.pop()
            elif missing := [x for x in needs if x not in self.terms]:
                pending += reversed(missing)
            else:
                with value.blame.active() if value.blame else nullcontext():
                    term = self.terms[value] = self._term(value, needs)
                if value.tensor and term.name is None and term.step:
                    term.name = value.tensor.name
        return [self.terms[x] for x in values]

    def _survey(self, value: Value) -> None:
        """Note what must be known before the value's turn comes."""
        if value.attributes.get("rule") is through_expansion:
            self._whole.setdefault(value.inputs[1], value.inputs[0])
        elif isinstance(failure := value.attributes.get("failure"), CapacityFailure):
            # ONNX's loops allocate as they go, so a tape is exactly as long as its loop.
            self._counts[failure.capacity] = p.reshape(value.inputs[0], (1,))
        elif value.primitive is RESULT:
            self._wanted.setdefault(value.inputs[0], set()).add(value.attributes["label"])
            for axis in control.axes_that_vary(value):
                symbol = sizes.as_atom(value.shape[axis])
                assert isinstance(symbol, Symbol)
                self._axes[symbol] = value, axis
        elif value.primitive in (OPERATOR, FURTHER_RESULT):
            for axis, size in enumerate(value.shape):
                if isinstance(atom := sizes.as_atom(size), Symbol):
                    self._axes.setdefault(atom, (value, axis))

    def _needs(self, value: Value) -> Sequence[Value]:
        if value in self._whole:
            return [self._whole[value]]
        if value.primitive is RESULT:
            return value.inputs[0].inputs
        return value.inputs[:1] if value.primitive in _MARKERS else value.inputs

    def _term(self, value: Value, needs: Sequence[Value]) -> Term:
        primitive, inputs = value.primitive, [self.terms[x] for x in needs]
        if value in self._whole or primitive in _MARKERS:
            return inputs[0]
        if value.contents is not None:
            return self._literal(value)
        if primitive is OPERATOR:
            return self._call(value, inputs)
        if primitive is FURTHER_RESULT:
            position: int = value.attributes["position"]
            return self._further[inputs[0]][position]
        if primitive is RESULT:
            return self._result(value)
        if primitive is p.BROADCAST:
            return self._stretched(*self._compact(value.inputs[0]), value.shape)
        try:
            return self._computed(value, inputs)
        except UnsupportedError as error:
            return self.builder.refuse(Refusal(error.cause, value.blame), inputs, [value.dtype])[0]

    def _literal(self, value: Value) -> Term:
        contents, builder = value.attributes["contents"], self.builder
        if contents.dtype != object:
            return builder.constant(contents, value.dtype)
        term = self.sizes.vector(contents.ravel().tolist())
        if value.ndim != 1:
            term = builder.op("Reshape", term, builder.constant(value.shape))
        return builder.cast(term, value.dtype)

    def _computed(self, value: Value, inputs: Sequence[Term]) -> Term:
        arrays = [x.array for x in inputs if x.array is not None and x.name is None]
        start, better = next_serial(), value
        if inputs and len(arrays) == len(inputs) and is_tracked(value.shape):
            better = value.with_inputs(list(map(p.constant, arrays))).folded()
        if better.contents is None:
            better = lowered(value)
        (term,) = self.emit([better], since=start)
        if _only_adds_leading_ones(value) and term.step:
            self._unstretched[term] = self._compact(value.inputs[0])
        return term

    def _call(self, value: Value, inputs: Sequence[Term]) -> Term:
        call, shape = value.attributes, value.shape
        if call["name"] in _ELEMENTWISE:
            inputs, shapes = zip(*map(self._compact, value.inputs), strict=True)
            shape = guards.broadcast_shapes(*shapes)
        remaining = iter(inputs)
        operands = [next(remaining) if is_given else None for is_given in call["given"]]
        results = self.builder.call(call["name"], operands, call["dtypes"], **call["settings"])
        self._further[results[0]] = results
        return self._stretched(results[0], shape, value.shape)

    def _compact(self, value: Value) -> tuple[Term, Shape]:
        term = self.terms[value]
        return self._unstretched.get(term, (term, value.shape))

    def _stretched(self, term: Term, shape: Shape, wanted: Shape) -> Term:
        if shape == wanted:
            return term
        if 0 in wanted:
            # onnxruntime drops an Expand from 1 to a fixed 0, as if it did nothing.
            nothing = self.builder.constant([], term.dtype)
            return self.builder.op("Reshape", nothing, self.sizes.vector(wanted), allowzero=1)
        target = [
            1 if a == b else b
            for a, b in zip((1,) * (len(wanted) - len(shape)) + shape, wanted, strict=True)
        ]
        result = self.builder.op("Expand", term, self.sizes.vector(target))
        self._unstretched[result] = term, shape
        return result

    def _result(self, value: Value) -> Term:
        made, label = value.inputs[0], value.attributes["label"]
        if label not in self._results.get(made, ()):
            wanted = self._wanted.get(made, set()) | {label}
            self._results[made] = control.write(self, made, wanted)
        return self._results[made][label]

    def _symbol(self, symbol: Symbol) -> Term:
        if symbol in self._expansion.joined:
            return self.sizes.broadcast(self._expansion.joined[symbol])
        if symbol in self._counts:
            return self.emit([self._counts[symbol]])[0]
        if symbol in self._axes and symbol not in self._sought:
            value, axis = self._axes[symbol]
            self._sought.add(symbol)
            (term,) = self.emit([value])
            self._sought.remove(symbol)
            return self.sizes.of_axis(term, axis)
        refusal = Refusal("one of its sizes cannot be computed", current_blame())
        return self.builder.refuse(refusal, [], [INT64])[0]


def _only_adds_leading_ones(value: Value) -> bool:
    if value.primitive is not p.RESHAPE:
        return False
    (x,) = value.inputs
    return value.ndim > x.ndim and value.shape == (1,) * (value.ndim - x.ndim) + x.shape
