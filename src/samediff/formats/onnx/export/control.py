"""Branches as If, and both kinds of loop as Loop."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from samediff import primitives as p
from samediff.core.dtypes import BOOL, INT64
from samediff.formats.onnx.export.builder import Term
from samediff.formats.onnx.export.calls import operator
from samediff.graph.graph import DeclaredShape
from samediff.ir.regions import inputs_of, of_kind
from samediff.ir.value import Label, Labelled, Value, next_serial
from samediff.primitives.control_flow import COND, COUNT, INDEX, SCAN, TEST

if TYPE_CHECKING:
    from samediff.formats.onnx.export.emitter import Emitter

Terms = dict[Label, Term]


def write(emitter: Emitter, made: Value, wanted: Collection[Label]) -> Terms:
    """At least the wanted results of a branch or loop, whose inputs have been written."""
    writer = _cond if made.primitive is COND else _scan if made.primitive is SCAN else _while
    return writer(emitter, made, sorted(wanted))


def axes_that_vary(result: Value) -> list[int]:
    """The axes of a branch's result whose sizes depend on the side that is taken."""
    (made,) = result.inputs
    if made.primitive is not COND:
        return []
    a, b = (x.results[result.attributes["label"]].shape for x in made.regions)
    return [axis for axis, size in enumerate(result.shape) if size not in (*a, *b)]


def _fixed_sizes(x: Value) -> DeclaredShape:
    return tuple(size if isinstance(size, int) else None for size in x.shape)


def _finish(body: Emitter, results: list[Value], since: int) -> None:
    for value, term in zip(results, body.emit(results, since=since), strict=True):
        body.builder.add_output(term, _fixed_sizes(value))


def _cond(emitter: Emitter, made: Value, wanted: list[Label]) -> Terms:
    inputs, sides = inputs_of(made), {}
    for name, region in zip(("then_branch", "else_branch"), made.regions, strict=True):
        side, start = emitter.inner(), next_serial()
        results = region.inline(inputs)
        _finish(side, [results[label] for label in wanted], start)
        sides[name] = side.builder
    dtypes = [results[label].dtype for label in wanted]
    terms = emitter.builder.call("If", [emitter.terms[inputs[TEST]]], dtypes, **sides)
    return dict(zip(wanted, terms, strict=True))


def _body(emitter: Emitter, carries: Labelled) -> tuple[Emitter, Labelled]:
    """A loop's sub-graph, and its parameters: the iteration, the condition and the carries."""
    body = emitter.inner()
    parameters = {INDEX: p.parameter(INT64, ()), TEST: p.parameter(BOOL, ())}
    parameters |= {label: p.parameter(x.dtype, x.shape) for label, x in carries.items()}
    for value in parameters.values():
        body.terms[value] = body.builder.add_input(value.dtype, _fixed_sizes(value))
    return body, parameters


def _while(emitter: Emitter, made: Value, wanted: list[Label]) -> Terms:
    inputs, start = inputs_of(made), next_serial()
    test, step = made.regions
    zero = p.constant(0, INT64)
    carries = of_kind("carry", inputs) | ({COUNT: zero} if COUNT in wanted else {})
    first = test.inline(inputs | {INDEX: zero})[TEST]
    operands = emitter.emit([first, *carries.values()], since=start)

    body, parameters = _body(emitter, carries)
    start, done = next_serial(), parameters[INDEX] + 1
    following = step.inline(inputs | parameters) | {COUNT: done}
    again = test.inline(inputs | following | {INDEX: done})[TEST]
    _finish(body, [again, *(following[label] for label in carries)], start)
    dtypes = [x.dtype for x in carries.values()]
    terms = emitter.builder.call("Loop", [None, *operands], dtypes, body=body.builder)
    return dict(zip(carries, terms, strict=True))


def _scan(emitter: Emitter, made: Value, wanted: list[Label]) -> Terms:
    inputs, (region,) = inputs_of(made), made.regions
    count, carries = inputs[COUNT], of_kind("carry", inputs)
    body, parameters = _body(emitter, carries)
    start = next_serial()
    index = count - 1 - parameters[INDEX] if made.attributes["reverse"] else parameters[INDEX]
    slices = {label: p.gather(x, index, 0) for label, x in of_kind("slice", inputs).items()}
    results = region.inline(inputs | parameters | slices | {INDEX: index})
    labels = [*carries, *(label for label in wanted if label not in carries)]
    _finish(body, [parameters[TEST], *(results[label] for label in labels)], start)

    operands = [emitter.terms[count], None, *(emitter.terms[x] for x in carries.values())]
    dtypes = [results[label].dtype for label in labels]
    terms = emitter.builder.call("Loop", operands, dtypes, body=body.builder)
    return {
        label: term if label in carries else _rows(emitter, made, term, results[label])
        for label, term in zip(labels, terms, strict=True)
    }


def _rows(emitter: Emitter, made: Value, stacked: Term, row: Value) -> Term:
    """What a Loop has stacked, in the order and the shape that a scan gives."""
    length, start = made.attributes["length"], next_serial()
    rows = p.parameter(row.dtype, (length, *row.shape))
    emitter.terms[rows] = stacked
    if not isinstance(length, int) or length == 0:
        # With no iterations, a runtime cannot tell the shape of a row.
        shape = p.from_sizes(rows.shape)
        rows = operator("Reshape", [rows, shape], rows.dtype, rows.shape, allowzero=1)
    if made.attributes["reverse"]:
        rows = p.narrow(rows, 0, length - 1, length, -1)
    return emitter.emit([rows], since=start)[0]
