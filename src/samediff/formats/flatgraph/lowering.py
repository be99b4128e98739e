"""Writes an op as its primitives, where upstream has no op that means the same."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from samediff import primitives as p
from samediff.core.dtypes import FLOATS, INT64
from samediff.core.errors import CapacityFailure, UnsupportedError
from samediff.formats.flatgraph import flow
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.rewrites import REWRITES
from samediff.formats.flatgraph.rules import RULES, activation, activation_of
from samediff.formats.flatgraph.training_only import refuse_custom_gradient, refuse_two_modes
from samediff.graph.graph import Node, Tensor
from samediff.ir.regions import RESULT, inputs_of, of_kind
from samediff.ir.value import Label, Region, Value, is_tracked, toposort
from samediff.primitives.control_flow import COND, COUNT, INDEX, SCAN, TEST
from samediff.shapes import sizes
from samediff.shapes.shape_env import ExportEnv
from samediff.shapes.sizes import Size, Symbol
from samediff.tracing.decompose import as_tuple, decompose, run_definition
from samediff.tracing.mode import training_mode

Labelled = Mapping[Label, Ref]

# Upstream has its own checks, and differentiates what is written.
_PASSED_ON = (p.IDENTITY, p.CUSTOM_VJP, p.CHECKED)


def lower(
    out: Emitter, node: Node, refs: Mapping[Tensor, Ref], *, for_inference: bool
) -> list[Ref]:
    """The node's results, for all the sizes that its inputs may have."""
    lowering = _Lowering(out, refs, for_inference)
    env = ExportEnv(lowering)
    is_derivative = "targets" in node.arguments and node.definition.differentiates_by

    def expanded(inputs: Sequence[Value]) -> Sequence[Value]:
        return as_tuple(run_definition(node.definition, node.arguments, inputs, node.origin))

    with env.active():
        inputs = [] if is_derivative else list(map(lowering.leaf, node.inputs))
        values = decompose(node.outputs, lowering.leaf) if is_derivative else expanded(inputs)
        if env.guessed:
            raise UnsupportedError("it depends on an axis, a step or a size that is not fixed")
        written = lowering.write(values)
        if not (for_inference or is_derivative):
            with training_mode(True):
                refuse_two_modes(values, expanded(inputs))
        return written


class _Lowering:
    def __init__(self, out: Emitter, tensors: Mapping[Tensor, Ref], for_inference: bool) -> None:
        self._out, self._tensors, self._for_inference = out, tensors, for_inference
        self._refs: dict[Value, Ref] = {}
        self._results: dict[Value, Labelled] = {}
        self._joined: dict[frozenset[Size], Size] = {}
        self._renamed: dict[Size, Size] = {}

    def leaf(self, tensor: Tensor) -> Value:
        ref, static = self._tensors[tensor], tensor.type
        if static.shape is None:
            raise UnsupportedError("the rank of an input is unknown")
        if ref.known is not None and ref.dtype not in FLOATS and is_tracked(static.shape):
            value = p.constant(ref.known)
        elif static.contents is not None and all(map(self._out.knows, static.contents)):
            value = p.reshape(p.from_sizes(list(static.contents), ref.dtype), static.shape)
        else:
            value = p.parameter(ref.dtype, tuple(map(self._readable, static.shape)))
            self._out.note_sizes(ref, value.shape)
        self._refs[value] = ref
        return value

    def _readable(self, size: Size) -> Size:
        """A new symbol, in place of a size whose own symbols the file cannot compute."""
        return size if self._out.knows(size) else self._renamed.setdefault(size, sizes.unknown())

    def _symbol(self, compute: Callable[[], Ref]) -> Size:
        symbol = Symbol()
        self._out.define(symbol, compute)
        return symbol.size

    def bind_symbol(self, count: Value) -> Size:
        value = p.maximum(p.cast(p.reshape(count, ()), INT64), 0)
        return self._symbol(lambda: self.write([value])[0])

    def broadcast(self, a: Size, b: Size) -> Size:
        key = frozenset((a, b))
        if key not in self._joined:
            is_one = sizes.one_if_at_most(a, 1) * sizes.one_if_at_most(1, a)
            joined = self._joined[key] = self._symbol(lambda: self._out.size(a + is_one * (b - a)))
            self._joined |= {frozenset((joined, each)): joined for each in key}
        return self._joined[key]

    def write(self, values: Sequence[Value]) -> list[Ref]:
        for value in toposort(values):
            # A gradient's tape is exactly as long as its loop.
            if isinstance(failure := value.attributes.get("failure"), CapacityFailure):
                self._out.define(failure.capacity, functools.partial(self._one, value.inputs[0]))
        pending = list(values)
        while pending:
            value = pending[-1]
            if value in self._refs:
                pending.pop()
            elif value.tensor and value.tensor in self._tensors:
                self._refs[value] = self._tensors[value.tensor]
            elif missing := [x for x in self._needs(value) if x not in self._refs]:
                pending += missing
            else:
                self._refs[value] = self._written(value)
        return [self._refs[x] for x in values]

    def _one(self, value: Value) -> Ref:
        return self.write([value])[0]

    def _needs(self, value: Value) -> Sequence[Value]:
        if value.primitive is RESULT:
            return value.inputs[0].inputs
        if activation_of(value):
            return value.inputs[1:]
        return value.inputs[:1] if value.primitive in _PASSED_ON else value.inputs

    def _written(self, value: Value) -> Ref:
        out, name, contents = self._out, value.primitive.name, value.contents
        if contents is not None and contents.dtype == object:
            if value.ndim == 0:
                return out.cast(out.size(contents.item()), value.dtype)
            vector = out.cast(out.vector(contents.ravel().tolist()), value.dtype)
            return vector if value.ndim == 1 else out.reshape(vector, value.shape)
        if contents is not None:
            return out.constant(contents, value.dtype)
        if activation_of(value):
            return activation(out, value, self._refs[value.inputs[1]])
        if value.primitive is p.CUSTOM_VJP and not self._for_inference:
            refuse_custom_gradient(value.attributes["rule"])
        if value.primitive in _PASSED_ON:
            return self._refs[value.inputs[0]]
        if value.primitive is RESULT:
            return self._result(value)
        inputs = [self._refs[x] for x in value.inputs]
        if (folded := _folded(value, inputs)) is not None:
            return out.constant(folded.contents, value.dtype)
        rewrite = REWRITES.get(name)
        simpler = rewrite(*value.inputs, **value.attributes) if rewrite else None
        if simpler is not None:
            return self._one(simpler)
        if name not in RULES:
            what = "random draws of this kind" if name in ("random_bits", "parameter") else name
            raise UnsupportedError(f"upstream has no op for {what}")
        if value.primitive.role == "elementwise" and name != "select" and len(inputs) == 2:
            inputs = self._unstretched(value)
        return RULES[name](out, value, *inputs, **value.attributes)

    def _unstretched(self, value: Value) -> list[Ref]:
        """Arithmetic broadcasts, so one operand need not be stretched first."""
        a, b = value.inputs
        if value.primitive.name not in ("zeta", "polygamma", "igamma", "igammac"):
            if b.primitive is p.BROADCAST:
                b = b.inputs[0]
            elif a.primitive is p.BROADCAST:
                a = a.inputs[0]
        return self.write([a, b])

    def _result(self, value: Value) -> Ref:
        (made,) = value.inputs
        if made not in self._results:
            given = {label: self._refs[x] for label, x in inputs_of(made).items()}
            write = {COND: self._cond, SCAN: self._scan}.get(made.primitive, self._while)
            self._results[made] = write(made, given)
        ref = self._results[made][value.attributes["label"]]
        self._out.note_sizes(ref, value.shape)
        return ref

    def _region(self, region: Region, given: Labelled, labels: Sequence[Label]) -> list[Ref]:
        outer = self._refs, self._results
        self._refs = self._refs | {x: given[label] for label, x in region.parameters.items()}
        self._results = dict(self._results)
        try:
            return self.write([region.results[label] for label in labels])
        finally:
            self._refs, self._results = outer

    def _cond(self, made: Value, given: Labelled) -> Labelled:
        labels = list(made.regions[0].results)
        sides = (functools.partial(self._region, x, given, labels) for x in made.regions)
        return dict(zip(labels, flow.branch(self._out, given[TEST], *sides), strict=True))

    def _while(self, made: Value, given: Labelled) -> Labelled:
        out, (test, step) = self._out, made.regions
        labels = list(of_kind("carry", inputs_of(made)))

        def run(region: Region, state: Sequence[Ref], wanted: Sequence[Label]) -> list[Ref]:
            return self._region(
                region, {**given, **dict(zip([INDEX, *labels], state, strict=True))}, wanted
            )

        finals = flow.loop(
            out,
            [out.constant(0), *(given[label] for label in labels)],
            lambda state: run(test, state, [TEST])[0],
            lambda state: [
                out.op("add", [state[0], out.constant(1)], INT64),
                *run(step, state, labels),
            ],
        )
        return dict(zip([COUNT, *labels], finals, strict=True))

    def _scan(self, made: Value, given: Labelled) -> Labelled:
        out, (region,), length = self._out, made.regions, made.attributes["length"]
        carries = list(of_kind("carry", inputs_of(made)))
        rows = {label: x for label, x in region.results.items() if label not in carries}

        def step(position: Ref, state: Sequence[Ref]) -> list[Ref]:
            slices = {k: flow.row_at(out, x, position) for k, x in given.items() if k[0] == "slice"}
            own = {INDEX: position, **slices, **dict(zip(carries, state, strict=True))}
            return self._region(region, {**given, **own}, [*carries, *rows])

        empty = [(out.constant(0, x.dtype), (length, *x.shape)) for x in rows.values()]
        init, reverse = [given[label] for label in carries], made.attributes["reverse"]
        finals = flow.scan(out, given[COUNT], init, empty, step, reverse=reverse)
        return dict(zip([*carries, *rows], finals, strict=True))


def _folded(value: Value, inputs: Sequence[Ref]) -> Value | None:
    """A small value that is made of the op's own numbers. The graph's constants stay in use."""
    arrays = [x.array for x in inputs if x.array is not None and x.name is None]
    if not inputs or len(arrays) < len(inputs) or value.primitive is p.BROADCAST:
        return None
    folded = value.with_inputs(list(map(p.constant, arrays))).folded()
    return None if folded.contents is None else folded
