"""Writes an op as its primitives, where ND4J has no op that means the same."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from samediff import primitives as p
from samediff.core.dtypes import FLOATS, INT64, Array
from samediff.core.errors import UnsupportedError
from samediff.formats.export.lowering import Lowering
from samediff.formats.export.symbols import SymbolTable
from samediff.formats.flatgraph.control_flow import branch, loop, scan
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.rules import DECOMPOSITIONS, RULES
from samediff.formats.flatgraph.rules.activations import activation, activation_of
from samediff.formats.flatgraph.training_only import refuse_custom_gradient, refuse_mode_dependence
from samediff.graph.graph import Node, Tensor
from samediff.ir.regions import RESULT, inputs_of, of_kind
from samediff.ir.value import Label, Region, Value, is_foldable
from samediff.primitives.control_flow import COND, COUNT, INDEX, SCAN, TEST
from samediff.shapes import sizes
from samediff.shapes.shape_env import ExportEnv
from samediff.shapes.sizes import Size, Symbol
from samediff.tracing.decompose import as_tuple, decompose, run_definition
from samediff.tracing.mode import training_mode

Labelled = Mapping[Label, Ref]


def lower(
    out: Emitter, node: Node, refs: Mapping[Tensor, Ref], *, for_inference: bool
) -> list[Ref]:
    """Writes the node's primitives, valid for all input sizes, and gives its results."""
    lowering = _Lowering(out, refs, for_inference)
    env = ExportEnv(lowering.symbols)
    is_derivative = "targets" in node.arguments and node.definition.differentiates_by

    def decomposed(inputs: Sequence[Value]) -> Sequence[Value]:
        return as_tuple(run_definition(node.definition, node.arguments, inputs, node.origin))

    with env.active():
        inputs = [] if is_derivative else list(map(lowering.leaf, node.inputs))
        values = decompose(node.outputs, lowering.leaf) if is_derivative else decomposed(inputs)
        if env.guessed:
            raise UnsupportedError("it depends on an axis, a step or a size that is not fixed")
        lowering.define_symbols()
        written = lowering.emit(values)
        if not (for_inference or is_derivative):
            with training_mode(True):
                refuse_mode_dependence(values, decomposed(inputs))
        return written


class _Lowering(Lowering[Ref]):
    """Writes the primitives of one node."""

    # ND4J has its own checks, and differentiates what is written.
    pass_through = (p.IDENTITY, p.CUSTOM_VJP, p.CHECKED)
    direction = -1

    def __init__(self, out: Emitter, tensors: Mapping[Tensor, Ref], for_inference: bool) -> None:
        super().__init__({})
        self._out, self._tensors, self._for_inference = out, tensors, for_inference
        self.symbols = SymbolTable(size_shape=())
        self._renamed: dict[Size, Size] = {}

    def leaf(self, tensor: Tensor) -> Value:
        ref, static = self._tensors[tensor], tensor.type
        if static.shape is None:
            raise UnsupportedError("the rank of an input is unknown")
        if ref.known is not None and ref.dtype not in FLOATS and is_foldable(static.shape):
            value = p.constant(ref.known)
        elif static.known_value is not None and all(map(self._out.can_compute, static.known_value)):
            value = p.reshape(p.from_sizes(list(static.known_value), ref.dtype), static.shape)
        else:
            value = p.parameter(ref.dtype, tuple(map(self._computable, static.shape)))
            self._out.record_sizes(ref, value.shape)
        self.refs[value] = ref
        return value

    def _computable(self, size: Size) -> Size:
        """The size, or a new symbol for it if the file cannot compute the symbols in it."""
        is_computable = self._out.can_compute(size)
        return size if is_computable else self._renamed.setdefault(size, sizes.unknown())

    def define_symbols(self) -> None:
        """Tell the emitter how to compute the symbols that the decomposition created."""
        for symbol, count in self.symbols.counts.items():
            self._define_size(symbol, count)
        for symbol, members in self.symbols.broadcasts.items():
            self._out.define(symbol, functools.partial(self._out.arithmetic.broadcast, members))

    def _define_size(self, symbol: Symbol, count: Value) -> None:
        self._out.define(symbol, lambda: self.emit([count])[0])

    def _operands(self, value: Value) -> Sequence[Value]:
        if value.tensor in self._tensors:
            return ()
        return value.inputs[1:] if activation_of(value) else super()._operands(value)

    def _write(self, value: Value, operands: Sequence[Ref]) -> Ref:
        if value.tensor and value.tensor in self._tensors:
            return self._tensors[value.tensor]
        if activation_of(value):
            return activation(self._out, value, operands[0])
        if value.primitive is p.CUSTOM_VJP and not self._for_inference:
            refuse_custom_gradient(value.attributes["rule"])
        ref = super()._write(value, operands)
        if value.primitive is RESULT:
            self._out.record_sizes(ref, value.shape)
        return ref

    def _write_literal(self, value: Value, contents: Array) -> Ref:
        out = self._out
        if contents.dtype != object:
            return out.constant(contents, value.dtype)
        if value.ndim == 0:
            return out.cast(out.size(contents.item()), value.dtype)
        vector = out.cast(out.vector(contents.ravel().tolist()), value.dtype)
        return vector if value.ndim == 1 else out.reshape(vector, value.shape)

    def _write_primitive(self, value: Value, operands: Sequence[Ref]) -> Ref:
        name = value.primitive.name
        decomposition = DECOMPOSITIONS.get(name)
        simpler = decomposition(*value.inputs, **value.attributes) if decomposition else None
        if simpler is not None:
            return self.emit([simpler])[0]
        if name not in RULES:
            what = "random draws of this kind" if name in ("random_bits", "parameter") else name
            raise UnsupportedError(f"upstream has no op for {what}")
        if value.primitive.role == "elementwise" and name != "select" and len(operands) == 2:
            operands = self._before_broadcast(value)
        return RULES[name](self._out, value, *operands, **value.attributes)

    def _before_broadcast(self, value: Value) -> list[Ref]:
        """The two operands, one of them from before its broadcast: ND4J's arithmetic broadcasts."""
        a, b = value.inputs
        if value.primitive.name not in ("zeta", "polygamma", "igamma", "igammac"):
            if b.primitive is p.BROADCAST:
                b = b.inputs[0]
            elif a.primitive is p.BROADCAST:
                a = a.inputs[0]
        return self.emit([a, b])

    def _write_control(self, control: Value, label: Label) -> Labelled:
        given = {each: self.refs[x] for each, x in inputs_of(control).items()}
        write = {COND: self._cond, SCAN: self._scan}.get(control.primitive, self._while)
        return write(control, given)

    def _region(self, region: Region, given: Labelled, labels: Sequence[Label]) -> list[Ref]:
        """Write a region's results. What is written inside is not visible outside."""
        outer = self.refs, self._control_results
        self.refs = {**self.refs, **{x: given[label] for label, x in region.parameters.items()}}
        self._control_results = dict(self._control_results)
        try:
            return self.emit([region.results[label] for label in labels])
        finally:
            self.refs, self._control_results = outer

    def _cond(self, control: Value, given: Labelled) -> Labelled:
        labels = list(control.regions[0].results)
        sides = (functools.partial(self._region, x, given, labels) for x in control.regions)
        return dict(zip(labels, branch(self._out, given[TEST], *sides), strict=True))

    def _while(self, control: Value, given: Labelled) -> Labelled:
        out, (test, step) = self._out, control.regions
        labels = list(of_kind("carry", inputs_of(control)))

        def run(region: Region, state: Sequence[Ref], wanted: Sequence[Label]) -> list[Ref]:
            own = dict(zip([INDEX, *labels], state, strict=True))
            return self._region(region, {**given, **own}, wanted)

        def body(state: Sequence[Ref]) -> list[Ref]:
            return [out.op("add", [state[0], out.constant(1)], INT64), *run(step, state, labels)]

        init = [out.constant(0), *(given[label] for label in labels)]
        finals = loop(out, init, lambda state: run(test, state, [TEST])[0], body)
        return dict(zip([COUNT, *labels], finals, strict=True))

    def _scan(self, control: Value, given: Labelled) -> Labelled:
        out, (region,), length = self._out, control.regions, control.attributes["length"]
        carries = list(of_kind("carry", inputs_of(control)))
        rows = {label: x for label, x in region.results.items() if label not in carries}

        def step(position: Ref, state: Sequence[Ref]) -> list[Ref]:
            slices = {k: out.gather(x, position, 0) for k, x in given.items() if k[0] == "slice"}
            own = {INDEX: position, **slices, **dict(zip(carries, state, strict=True))}
            return self._region(region, {**given, **own}, [*carries, *rows])

        empty = [(out.constant(0, x.dtype), (length, *x.shape)) for x in rows.values()]
        init, reverse = [given[label] for label in carries], control.attributes["reverse"]
        finals = scan(out, given[COUNT], init, empty, step, reverse=reverse)
        return dict(zip([*carries, *rows], finals, strict=True))
