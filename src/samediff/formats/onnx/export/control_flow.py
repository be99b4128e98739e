"""Writes a branch as If, and a while loop or a scan as Loop."""

from __future__ import annotations

from collections.abc import Collection, MutableMapping, Sequence
from typing import Protocol

from samediff import primitives as p
from samediff.core.dtypes import BOOL, INT64
from samediff.formats.onnx.export.builder import Builder, Ref
from samediff.formats.onnx.export.calls import operator
from samediff.graph.graph import DeclaredShape
from samediff.ir.regions import inputs_of, of_kind
from samediff.ir.value import Label, Labelled, Value, next_serial
from samediff.primitives.control_flow import COND, COUNT, INDEX, SCAN, TEST

Refs = dict[Label, Ref]


class GraphEmitter(Protocol):
    """Fills the graph that holds a branch or loop, or one of its sub-graphs."""

    builder: Builder
    refs: MutableMapping[Value, Ref]

    def inner(self) -> GraphEmitter:
        """An emitter for a new sub-graph."""

    def emit(self, values: Sequence[Value], *, since: int = 0) -> list[Ref]: ...


def write_control(emitter: GraphEmitter, control: Value, wanted: Collection[Label]) -> Refs:
    """Writes a branch or loop whose inputs are written, and gives at least the wanted results."""
    writer = _cond if control.primitive is COND else _scan if control.primitive is SCAN else _while
    return writer(emitter, control, sorted(wanted))


def branch_dependent_axes(result: Value) -> list[int]:
    """The axes of a branch's result whose sizes depend on the side that is taken."""
    (control,) = result.inputs
    if control.primitive is not COND:
        return []
    a, b = (x.results[result.attributes["label"]].shape for x in control.regions)
    return [axis for axis, size in enumerate(result.shape) if size not in (*a, *b)]


def _fixed_sizes(x: Value) -> DeclaredShape:
    return tuple(size if isinstance(size, int) else None for size in x.shape)


def _add_outputs(body: GraphEmitter, results: list[Value], since: int) -> None:
    for value, ref in zip(results, body.emit(results, since=since), strict=True):
        body.builder.add_output(ref, _fixed_sizes(value))


def _cond(emitter: GraphEmitter, control: Value, wanted: list[Label]) -> Refs:
    inputs, sides = inputs_of(control), {}
    for name, region in zip(("then_branch", "else_branch"), control.regions, strict=True):
        side, start = emitter.inner(), next_serial()
        results = region.inline(inputs)
        _add_outputs(side, [results[label] for label in wanted], start)
        sides[name] = side.builder
    dtypes = [results[label].dtype for label in wanted]
    refs = emitter.builder.call("If", [emitter.refs[inputs[TEST]]], dtypes, **sides)
    return dict(zip(wanted, refs, strict=True))


def _body(emitter: GraphEmitter, carries: Labelled) -> tuple[GraphEmitter, Labelled]:
    """A loop's sub-graph, and its parameters: the iteration, the condition and the carries."""
    body = emitter.inner()
    parameters = {INDEX: p.parameter(INT64, ()), TEST: p.parameter(BOOL, ())}
    parameters |= {label: p.parameter(x.dtype, x.shape) for label, x in carries.items()}
    for value in parameters.values():
        body.refs[value] = body.builder.add_input(value.dtype, _fixed_sizes(value))
    return body, parameters


def _while(emitter: GraphEmitter, control: Value, wanted: list[Label]) -> Refs:
    inputs, start = inputs_of(control), next_serial()
    test, step = control.regions
    zero = p.constant(0, INT64)
    carries = of_kind("carry", inputs) | ({COUNT: zero} if COUNT in wanted else {})
    first = test.inline(inputs | {INDEX: zero})[TEST]
    operands = emitter.emit([first, *carries.values()], since=start)

    body, parameters = _body(emitter, carries)
    start, done = next_serial(), parameters[INDEX] + 1
    updated = step.inline(inputs | parameters) | {COUNT: done}
    goes_on = test.inline(inputs | updated | {INDEX: done})[TEST]
    _add_outputs(body, [goes_on, *(updated[label] for label in carries)], start)
    dtypes = [x.dtype for x in carries.values()]
    refs = emitter.builder.call("Loop", [None, *operands], dtypes, body=body.builder)
    return dict(zip(carries, refs, strict=True))


def _scan(emitter: GraphEmitter, control: Value, wanted: list[Label]) -> Refs:
    inputs, (region,) = inputs_of(control), control.regions
    count, carries = inputs[COUNT], of_kind("carry", inputs)
    body, parameters = _body(emitter, carries)
    start = next_serial()
    index = count - 1 - parameters[INDEX] if control.attributes["reverse"] else parameters[INDEX]
    slices = {label: p.gather(x, index, 0) for label, x in of_kind("slice", inputs).items()}
    results = region.inline(inputs | parameters | slices | {INDEX: index})
    labels = [*carries, *(label for label in wanted if label not in carries)]
    _add_outputs(body, [parameters[TEST], *(results[label] for label in labels)], start)

    operands = [emitter.refs[count], None, *(emitter.refs[x] for x in carries.values())]
    dtypes = [results[label].dtype for label in labels]
    refs = emitter.builder.call("Loop", operands, dtypes, body=body.builder)
    return {
        label: ref if label in carries else _stacked_output(emitter, control, ref, results[label])
        for label, ref in zip(labels, refs, strict=True)
    }


def _stacked_output(emitter: GraphEmitter, control: Value, stacked: Ref, row: Value) -> Ref:
    """Gives a Loop's stacked output the order and the shape that a scan's has."""
    length, start = control.attributes["length"], next_serial()
    rows = p.parameter(row.dtype, (length, *row.shape))
    emitter.refs[rows] = stacked
    if not isinstance(length, int) or length == 0:
        # With no iterations, a runtime cannot tell the shape of a row.
        shape = p.from_sizes(rows.shape)
        rows = operator("Reshape", [rows, shape], rows.dtype, rows.shape, allowzero=1)
    if control.attributes["reverse"]:
        rows = p.narrow(rows, 0, length - 1, length, -1)
    return emitter.emit([rows], since=start)[0]
