"""If and Scan."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import onnx

from samediff.core.errors import FormatError, ShapeError, UnsupportedError
from samediff.formats.constants import known_value
from samediff.formats.onnx.node import OnnxNode, Stacked, converts
from samediff.graph_api import control
from samediff.graph_api.variable import Variable
from samediff.ops import rearranging, shapes


@converts("If")
def _if(node: OnnxNode) -> tuple[Any, ...]:
    test, branches = node.input(0), [node.take("then_branch"), node.take("else_branch")]
    known = known_value(test)
    if known is not None and known.size == 1:
        return tuple(node.scope.run_subgraph(branches[not known.item()], []))
    layouts: list[list[object]] = []

    def side(branch: onnx.GraphProto) -> list[Any]:
        results = node.scope.run_subgraph(branch, [])
        layouts.append([(len(x),) if isinstance(x, list) else x is None for x in results])
        if layouts[0] != layouts[-1] or any(isinstance(x, Stacked) for x in results):
            raise UnsupportedError(
                "the length of a sequence, or whether an optional is empty, cannot depend on data"
            )
        return results

    then, otherwise = (functools.partial(side, branch) for branch in branches)
    return tuple(control.add_cond(node.graph, test, then, otherwise, None))


def tensors_only(values: Sequence[Any]) -> list[Variable]:
    if not all(isinstance(x, Variable) for x in values):
        raise UnsupportedError("a sequence or an empty optional cannot be carried through a loop")
    return list(values)


def moved_axis(x: Variable, source: int, target: int) -> Variable:
    if source == target:
        return x
    if x.ndim is None:
        raise UnsupportedError("any axis but the first needs a known rank")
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
    carried = len(inputs) - scanned
    if not 0 <= carried < len(inputs) or len(body.output) < carried:
        raise FormatError(f"num_scan_inputs cannot be {scanned}")
    stacked = len(body.output) - carried
    axes = _list_attribute(node, "scan_input_axes", scanned)
    directions_name = "directions" if batched else "scan_input_directions"
    directions = _list_attribute(node, directions_name, scanned)
    output_axes = _list_attribute(node, "scan_output_axes", stacked)
    output_directions = _list_attribute(node, "scan_output_directions", stacked)

    def step(carries: list[Variable], slices: list[Variable]) -> tuple[Any, Any]:
        results = tensors_only(node.scope.run_subgraph(body, [*carries, *slices]))
        return results[:carried], results[carried:]

    def run(values: list[Variable]) -> list[Variable]:
        along = zip(values[carried:], axes, directions, strict=True)
        xs = [_reverse_if(moved_axis(x, axis, 0), back) for x, axis, back in along]
        finals, ys = control.add_scan(graph, step, values[:carried], xs, None, False, None)
        along = zip(ys, output_axes, output_directions, strict=True)
        return [*finals, *(moved_axis(_reverse_if(y, back), 0, axis) for y, axis, back in along)]

    if not batched:
        return tuple(run(inputs))
    _, rows = control.add_scan(graph, lambda _, row: ([], run(row)), [], inputs, None, False, None)
    return tuple(rows)
