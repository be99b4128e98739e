"""If and Scan."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import onnx

from samediff.core.errors import FormatError, ShapeError, UnsupportedError
from samediff.formats.constants import known_value
from samediff.formats.onnx.converters import carried
from samediff.formats.onnx.node import OnnxNode, converts
from samediff.formats.operands import UnknownRankError
from samediff.formats.sequences import PackedSequence, PartType, sizes_in_scope
from samediff.graph_api import control
from samediff.graph_api.carries import Checkpoint
from samediff.graph_api.variable import Variable
from samediff.ops import rearranging, shapes


@converts("If")
def _if(node: OnnxNode) -> tuple[Any, ...]:
    test, branches = node.input(0), [node.take("then_branch"), node.take("else_branch")]
    known = known_value(test)
    if known is not None and known.size == 1:
        return tuple(node.scope.run_subgraph(branches[not known.item()], []))
    start, sides = Checkpoint(node.graph), []

    def side(branch: onnx.GraphProto, parts: Sequence[PartType | None] | None) -> list[Any]:
        results = node.scope.run_subgraph(branch, [])
        if parts is not None:
            return carried.flattened(node.graph, results, parts)
        sides.append(results)
        if len(sides) == 1:
            return carried.flattened(node.graph, results, list(map(_packed_type, results)))
        if any(found := _parts_to_pack(*sides)):
            raise _NeedsPackingError(found)
        return results

    def add(parts: Sequence[PartType | None] | None) -> Any:
        then, otherwise = (functools.partial(side, branch, parts) for branch in branches)
        return control.add_cond(node.graph, test, then, otherwise, None)

    try:
        return tuple(add(None))
    except _NeedsPackingError as error:
        start.restore()
        outer = sizes_in_scope(node.graph)
        parts = [part and part.within(outer) for part in error.args[0]]
    return tuple(carried.restored(add(parts), parts))


class _NeedsPackingError(Exception):
    """The length of a sequence depends on the branch, so both sides must be converted again."""


def _packed_type(value: Any) -> PartType | None:
    return value.part if isinstance(value, PackedSequence) else None


def _parts_to_pack(first: Sequence[Any], second: Sequence[Any]) -> list[PartType | None]:
    """For each result, the type of its parts if it is a sequence of open length."""
    if len(first) != len(second):
        raise FormatError(f"the branches give {len(first)} and {len(second)} results")
    found = []
    for a, b in zip(first, second, strict=True):
        carried.check_same_kind(a, b)
        is_fixed = isinstance(a, list) and isinstance(b, list) and len(a) == len(b)
        is_open = carried.is_sequence(a) and not is_fixed
        found.append(carried.part_type(a) | carried.part_type(b) if is_open else None)
    return found


def moved_axis(x: Variable, source: int, target: int) -> Variable:
    if source == target:
        return x
    if x.ndim is None:
        raise UnknownRankError("any axis but the first needs a known rank")
    if not all(-x.ndim <= axis < x.ndim for axis in (source, target)):
        raise ShapeError(f"axis {source or target} is out of range for rank {x.ndim}")
    order = list(range(x.ndim))
    order.insert(target % x.ndim, order.pop(source))
    return shapes.transpose(x, order)


def _reverse_if(x: Variable, backwards: int) -> Variable:
    return rearranging.reverse(x, 0) if backwards else x


def _list_attribute(node: OnnxNode, attribute: str, count: int) -> list[int]:
    found: list[int] = node.take(attribute, [0] * count)
    if len(found) != count:
        raise FormatError(f"{attribute} must have {count} entries, got {len(found)}")
    return found


@converts("Scan")
def _scan(node: OnnxNode) -> tuple[Variable, ...]:
    body, scanned, graph = node.take("body"), node.take("num_scan_inputs"), node.graph
    # In opset 8 the first input held lengths, and every other began with a batch axis.
    batched = node.opset < 9
    if batched and node.optional(0) is not None:
        raise UnsupportedError("sequence_lens is not supported")
    inputs = [node.input(i) for i in range(batched, len(node.values))]
    states = len(inputs) - scanned
    if not 0 <= states < len(inputs) or len(body.output) < states:
        raise FormatError(f"num_scan_inputs cannot be {scanned}")
    stacked = len(body.output) - states
    axes = _list_attribute(node, "scan_input_axes", scanned)
    directions_name = "directions" if batched else "scan_input_directions"
    directions = _list_attribute(node, directions_name, scanned)
    output_axes = _list_attribute(node, "scan_output_axes", stacked)
    output_directions = _list_attribute(node, "scan_output_directions", stacked)

    def step(carries: list[Variable], slices: list[Variable]) -> tuple[Any, Any]:
        results = carried.tensors_only(node.scope.run_subgraph(body, [*carries, *slices]))
        return results[:states], results[states:]

    def run(values: list[Variable]) -> list[Variable]:
        along = zip(values[states:], axes, directions, strict=True)
        xs = [_reverse_if(moved_axis(x, axis, 0), back) for x, axis, back in along]
        finals, ys = control.add_scan(graph, step, values[:states], xs, None, False, None)
        along = zip(ys, output_axes, output_directions, strict=True)
        return [*finals, *(moved_axis(_reverse_if(y, back), 0, axis) for y, axis, back in along)]

    if not batched:
        return tuple(run(inputs))
    _, rows = control.add_scan(graph, lambda _, row: ([], run(row)), [], inputs, None, False, None)
    return tuple(rows)
