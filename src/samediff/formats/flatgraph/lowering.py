"""Writes an op as its primitives, where ND4J has no op that means the same."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager

from samediff import primitives as p
from samediff.compiler.passes.dead_code import eliminate_dead_results
from samediff.core.dtypes import FLOATS, INT64, Array
from samediff.core.errors import UnsupportedError
from samediff.formats.export.lowering import Lowering
from samediff.formats.export.symbols import Broadcasts, bound_element
from samediff.formats.flatgraph.control_flow import Growing, branch, loop, scan
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.rules import DECOMPOSITIONS, RULES
from samediff.formats.flatgraph.rules.activations import activation, activation_of
from samediff.formats.flatgraph.training_only import refuse_custom_gradient, refuse_mode_dependence
from samediff.graph.graph import Node, Tensor
from samediff.ir.regions import RESULT, inputs_of, of_kind
from samediff.ir.size_statements import STATEMENT, without_statements
from samediff.ir.value import Label, Region, Value, is_foldable
from samediff.primitives.control_flow import COND, COUNT, INDEX, SCAN, TEST
from samediff.shapes import sizes
from samediff.shapes.shape_env import ExportEnv
from samediff.shapes.sizes import Size
from samediff.tracing.decompose import as_tuple, decompose, run_definition
from samediff.tracing.mode import training_mode

Labelled = Mapping[Label, Ref]


def lower(
    out: Emitter, node: Node, refs: Mapping[Tensor, Ref], *, for_inference: bool
) -> list[Ref]:
    """Writes the node's primitives, valid for all input sizes, and gives its results."""
    lowering = _Lowering(out, refs, for_inference)
    env = ExportEnv(lowering.broadcasts)
    is_derivative = "targets" in node.arguments and node.definition.differentiates_by

    def decomposed(inputs: Sequence[Value]) -> Sequence[Value]:
        return as_tuple(run_definition(node.definition, node.arguments, inputs, node.origin))

    with env.active():
        inputs = [] if is_derivative else list(map(lowering.leaf, node.inputs))
        values = decompose(node.outputs, lowering.leaf) if is_derivative else decomposed(inputs)
        if env.guessed:
            raise UnsupportedError("it depends on an axis, a step or a size that is not fixed")
        # Pruned together, so that a loop which gives both a size and a result is written once.
        pruned = eliminate_dead_results([*values, *env.statements])
        env.statements = pruned[len(values) :]
        lowering.define_broadcasts()
        written = lowering.emit(pruned[: len(values)])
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
        self.broadcasts = Broadcasts()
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
            shape = self._out.unambiguous(static.shape)
            value = p.parameter(ref.dtype, tuple(map(self._computable, shape)))
            self._out.record_sizes(ref, value.shape)
        self.refs[value] = ref
        return value

    def _computable(self, size: Size) -> Size:
        """The size, or a new symbol for it if the file cannot compute the symbols in it."""
        is_computable = self._out.can_compute(size)
        return size if is_computable else self._renamed.setdefault(size, sizes.unknown())

    def define_broadcasts(self) -> None:
        """Tell the emitter how to compute the symbols that broadcasting has created."""
        for symbol, members in self.broadcasts.symbols.items():
            self._out.define(symbol, functools.partial(self._out.arithmetic.broadcast, members))

    def _bind(self, binding: Value) -> None:
        # The symbol may first be needed in a region further in.
        @self._scope(self.refs, self._control_results)
        def compute() -> Ref:
            return self.emit([bound_element(binding, ())])[0]

        self._out.define(binding.attributes["symbol"], compute)

    @contextmanager
    def _scope(
        self, refs: MutableMapping[Value, Ref], control_results: dict[Value, Labelled]
    ) -> Iterator[None]:
        outer = self.refs, self._control_results
        self.refs, self._control_results = refs, control_results
        try:
            yield
        finally:
            self.refs, self._control_results = outer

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
        refs = {**self.refs, **{x: given[label] for label, x in region.parameters.items()}}
        with self._scope(refs, dict(self._control_results)):
            for binding in of_kind(STATEMENT, region.results).values():
                self._bind(binding)
            return self.emit([region.results[label] for label in labels])

    def _cond(self, control: Value, given: Labelled) -> Labelled:
        labels = list(without_statements(control.regions[0].results))
        sides = (functools.partial(self._region, x, given, labels) for x in control.regions)
        return dict(zip(labels, branch(self._out, given[TEST], *sides), strict=True))

    def _while(self, control: Value, given: Labelled) -> Labelled:
        out, (test, step) = self._out, control.regions
        carries = list(of_kind("carry", inputs_of(control)))
        growing = self._growing(control, _stacked(control))
        labels = [*carries, *growing]

        def run(region: Region, state: Sequence[Ref], wanted: Sequence[Label]) -> Labelled:
            own = dict(zip([INDEX, *labels], state, strict=True))
            results = self._region(region, {**given, **own}, wanted)
            return _appended(growing, own, dict(zip(wanted, results, strict=True)))

        def body(state: Sequence[Ref]) -> list[Ref]:
            done = out.op("add", [state[0], out.constant(1)], INT64)
            return [done, *run(step, state, labels).values()]

        init = [out.constant(0), *(given[x] for x in carries), *(x.first for x in growing.values())]
        finals = loop(out, init, lambda state: run(test, state, [TEST])[TEST], body)
        return _finished(growing, dict(zip([COUNT, *labels], finals, strict=True)))

    def _scan(self, control: Value, given: Labelled) -> Labelled:
        out, (region,), length = self._out, control.regions, control.attributes["length"]
        carries, stacked = list(of_kind("carry", inputs_of(control))), _stacked(control)
        ragged = control.attributes.get("ragged", ())
        growing = self._growing(control, {k: x for k, x in stacked.items() if k in ragged})
        rows = {label: x for label, x in stacked.items() if label not in ragged}
        labels = [*carries, *growing, *rows]

        def step(position: Ref, state: Sequence[Ref]) -> list[Ref]:
            slices = {k: out.gather(x, position, 0) for k, x in given.items() if k[0] == "slice"}
            own = {INDEX: position, **slices, **dict(zip(labels, state, strict=False))}
            results = self._region(region, {**given, **own}, labels)
            return list(_appended(growing, own, dict(zip(labels, results, strict=True))).values())

        empty = [(out.constant(0, x.dtype), (length, *x.shape)) for x in rows.values()]
        init = [*(given[label] for label in carries), *(x.first for x in growing.values())]
        finals = scan(out, given[COUNT], init, empty, step, reverse=control.attributes["reverse"])
        return _finished(growing, dict(zip(labels, finals, strict=True)))

    def _growing(self, control: Value, stacked: Mapping[Label, Value]) -> dict[Label, Growing]:
        ragged = control.attributes.get("ragged", ())
        return {k: Growing(self._out, x.dtype, x.shape, k in ragged) for k, x in stacked.items()}


def _stacked(loop: Value) -> dict[Label, Value]:
    results = without_statements(loop.regions[-1].results)
    return {label: x for label, x in results.items() if label[0] != "carry"}


def _appended(growing: Mapping[Label, Growing], state: Labelled, results: Labelled) -> Labelled:
    return {k: growing[k].appended(state[k], x) if k in growing else x for k, x in results.items()}


def _finished(growing: Mapping[Label, Growing], finals: Labelled) -> Labelled:
    return {k: growing[k].finished(x) if k in growing else x for k, x in finals.items()}
