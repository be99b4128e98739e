"""Writes a branch as If, and a while loop or a scan as Loop."""

from __future__ import annotations

from collections.abc import Collection, MutableMapping, Sequence
from typing import Protocol

from samediff import primitives as p
from samediff.core.dtypes import BOOL, INT64
from samediff.formats.onnx.export.builder import Builder, Ref
from samediff.formats.onnx.export.calls import operator
from samediff.graph.graph import DeclaredShape
from samediff.ir.regions import inputs_of, instantiate, of_kind
from samediff.ir.value import Label, Labelled, Value, next_serial
from samediff.primitives.control_flow import COND, COUNT, INDEX, SCAN, TEST
from samediff.primitives.loops import resized_axes
from samediff.primitives.shape_values import sizes_from_data
from samediff.shapes.sizes import Size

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
    return (_cond if control.primitive is COND else _loop)(emitter, control, sorted(wanted))


def _fixed_sizes(x: Value) -> DeclaredShape:
    return tuple(size if isinstance(size, int) else None for size in x.shape)


def _add_outputs(body: GraphEmitter, results: list[Value], like: list[Value], since: int) -> None:
    for declared, ref in zip(like, body.emit(results, since=since), strict=True):
        body.builder.add_output(ref, _fixed_sizes(declared))


def _cond(emitter: GraphEmitter, control: Value, wanted: list[Label]) -> Refs:
    inputs, sides = inputs_of(control), {}
    for name, region in zip(("then_branch", "else_branch"), control.regions, strict=True):
        side, start = emitter.inner(), next_serial()
        results = instantiate(region, inputs)
        values = [results[label] for label in wanted]
        _add_outputs(side, values, values, start)
        sides[name] = side.builder
    dtypes = [results[label].dtype for label in wanted]
    refs = emitter.builder.call("If", [emitter.refs[inputs[TEST]]], dtypes, **sides)
    return dict(zip(wanted, refs, strict=True))


def _loop(emitter: GraphEmitter, control: Value, wanted: list[Label]) -> Refs:
    inputs, step, start = inputs_of(control), control.regions[-1], next_serial()
    is_scan, zero = control.primitive is SCAN, p.constant(0, INT64)
    stacked = [label for label in wanted if label[0] != "carry" and label != COUNT]
    # A Loop stacks only outputs of one shape, so a ragged one is carried, and grows.
    ragged = [label for label in stacked if label in control.attributes.get("ragged", ())]
    rows = [label for label in stacked if label not in ragged]
    carries = of_kind("carry", inputs)
    carries |= {label: p.full((0,), 0, step.results[label].dtype) for label in ragged}
    if is_scan:
        limits = [emitter.refs[inputs[COUNT]], None]
    else:
        carries |= {COUNT: zero} if COUNT in wanted or rows else {}
        first = instantiate(control.regions[0], inputs | {INDEX: zero})[TEST]
        limits = [None, *emitter.emit([first], since=start)]
    operands = [*limits, *emitter.emit(list(carries.values()), since=start)]

    body, start = emitter.inner(), next_serial()
    parameters = _add_inputs(body, control, carries)
    results = _iteration(control, parameters)
    for label in ragged:
        part = p.reshape(results[label], (results[label].size,))
        results[label] = p.concat([parameters[label], part], 0)
    labels, declared = [*carries, *rows], results | parameters
    outputs = [results[label] for label in (TEST, *labels)]
    _add_outputs(body, outputs, [declared[label] for label in (TEST, *labels)], start)

    refs = emitter.builder.call("Loop", operands, [x.dtype for x in outputs[1:]], body=body.builder)
    found = dict(zip(labels, refs, strict=True))
    if rows:
        length = control.attributes["length"] if is_scan else _as_size(emitter, found[COUNT])
        found |= {x: _stacked_output(emitter, control, length, found[x], x) for x in rows}
    return found


def _add_inputs(body: GraphEmitter, control: Value, carries: Labelled) -> Labelled:
    """The parameters of a loop's sub-graph: the iteration, the condition and the carries."""
    changing = {*resized_axes(control), *((x, 0) for x in control.attributes.get("ragged", ()))}
    parameters = {}
    for label, x in {INDEX: p.parameter(INT64, ()), TEST: p.parameter(BOOL, ()), **carries}.items():
        parameter = parameters[label] = p.parameter(x.dtype, x.shape)
        if axes := [axis for each, axis in changing if each == label]:
            read = sizes_from_data(operator("Shape", [parameter], INT64, (x.ndim,)))
            parameter.shape = tuple(read[i] if i in axes else n for i, n in enumerate(x.shape))
        body.refs[parameter] = body.builder.add_input(x.dtype, _fixed_sizes(parameter))
    return parameters


def _iteration(control: Value, parameters: Labelled) -> Labelled:
    """The results of the step, and whether the loop goes on after it."""
    inputs, step, index = inputs_of(control), control.regions[-1], parameters[INDEX]
    if control.primitive is SCAN:
        index = inputs[COUNT] - 1 - index if control.attributes["reverse"] else index
        slices = {label: p.gather(x, index, 0) for label, x in of_kind("slice", inputs).items()}
        results = instantiate(step, inputs | parameters | slices | {INDEX: index})
        return results | {TEST: parameters[TEST]}
    done = index + 1
    results = instantiate(step, inputs | parameters) | {COUNT: done}
    return results | instantiate(control.regions[0], inputs | results | {INDEX: done})


def _as_size(emitter: GraphEmitter, count: Ref) -> Size:
    value = p.parameter(INT64, ())
    emitter.refs[value] = count
    return sizes_from_data(value)[0]


def _stacked_output(
    emitter: GraphEmitter, control: Value, length: Size, stacked: Ref, label: Label
) -> Ref:
    """Gives a Loop's stacked output the order and the shape that ours has."""
    row, start = control.regions[-1].results[label], next_serial()
    rows = p.parameter(row.dtype, (length, *row.shape))
    emitter.refs[rows] = stacked
    if not isinstance(length, int) or length == 0:
        # With no iterations, a runtime cannot tell the shape of a row.
        shape = p.from_sizes(rows.shape)
        rows = operator("Reshape", [rows, shape], rows.dtype, rows.shape, allowzero=1)
    if control.attributes.get("reverse"):
        rows = p.narrow(rows, 0, length - 1, length, -1)
    return emitter.emit([rows], since=start)[0]
