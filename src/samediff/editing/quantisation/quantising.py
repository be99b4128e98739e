"""Quantises a graph's weights."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from samediff.core.dtypes import FLOAT32, FLOATS, INT32, INTEGERS, Array, name_of
from samediff.core.errors import ArgumentError, GraphError
from samediff.editing.conversion import Selection, select
from samediff.editing.lora.structure import FACTOR_NAME, weight_matmuls
from samediff.editing.lora.weight_updates import weight_reads
from samediff.editing.quantisation import rounding
from samediff.editing.quantisation.activations import (
    Calibration,
    Layer,
    StaticPlan,
    quantise_dynamically,
)
from samediff.editing.quantisation.stored import CODES
from samediff.editing.quantisation.surgery import compute_as, new_constant, remove_unread
from samediff.editing.transaction import Changes, all_nodes, transaction
from samediff.editing.uses import Uses, operand
from samediff.editing.weights import find_weights
from samediff.graph.graph import Graph, Node, Tensor, toposort_nodes
from samediff.ops.indexing import ROWS
from samediff.ops.quantized import dequantize_linear, dequantize_n_bits

_BITS = {"q4_0": 4, "q8_0": 8, "int8": 8}
_CONVOLUTIONS = "conv1d", "conv2d", "conv3dnew"
# A bias stays below this many steps, which float32 adds exactly.
_MAX_BIAS = 1 << 23


@dataclass(frozen=True)
class QuantizationReport:
    """What `SameDiff.quantize` did. Printing it gives a summary.

    Args:
        quantized: The names of the weights that are now quantised.
        skipped: For each weight that stays in floats, the reason.
        bytes_before: The size of the quantised weights as they were.
        bytes_after: Their size now, scales included.
    """

    quantized: list[str]
    skipped: dict[str, str]
    bytes_before: int
    bytes_after: int

    def __str__(self) -> str:
        count, sizes = len(self.quantized), f"{self.bytes_before:,} bytes to {self.bytes_after:,}"
        first = f"quantised {count} weight{'s' * (count != 1)}, from {sizes}"
        return "\n".join([first, *(f"{x} stays in floats: {y}" for x, y in self.skipped.items())])


@dataclass
class _Readers:
    """The ops that read one weight."""

    # The weight's axes: that of its outputs, and then the others in the order of the sum.
    axes: tuple[int, ...] = ()
    is_table: bool = False
    layers: list[Layer] = field(default_factory=list)
    # The ops, and the transposes on the way to them, which a file must now spell otherwise.
    rewritten: list[Node] = field(default_factory=list)


def quantize(
    graph: Graph, format: str, which: Selection | None, calibration: Calibration | None
) -> QuantizationReport:
    if not isinstance(format, str) or (format := format.lower()) not in _BITS:
        raise ArgumentError(f"the format must be one of {', '.join(_BITS)}, got {format!r}")
    if calibration is not None and format != "int8":
        raise ArgumentError(f"{format} leaves activations in floats, so it takes no calibration")
    found = _readers(graph)
    weights = {*find_weights(graph), *(x for x in found if x.kind == "variable")}
    what = "a stored floating weight of a matmul, a convolution or a look-up"
    chosen = (
        select(graph, which, found.__contains__, what, found.keys() - weights)
        if which is not None
        else [x for x in found if x in weights]
    )
    captured = {x for node in all_nodes(graph) if "outer" in node.arguments for x in node.inputs}
    skipped = {x.name: y for x in chosen if (y := _obstacle(x, found[x], format, captured))}
    readers = {x: found[x] for x in chosen if x.name not in skipped}
    if not readers:
        reasons = "".join(f"; {name!r} {reason[3:]}" for name, reason in list(skipped.items())[:3])
        raise GraphError(f"no weight can be quantised{reasons or f': the graph lacks {what}'}")
    layers = [layer for x in readers.values() for layer in x.layers]
    plan = None if calibration is None else StaticPlan(graph, layers, calibration)
    before, after = sum(_array(x).nbytes for x in readers), 0
    with transaction(graph) as changes:
        outputs = graph.outputs()
        for weight, each in readers.items():
            if format == "int8":
                after += _as_int8(weight, each, plan, changes)
            else:
                after += _as_blocks(weight, each.axes, _BITS[format], changes)
            for node in each.rewritten:
                node.source = None
        if plan:
            remove_unread(graph, plan.apply(changes), outputs)
        elif format == "int8":
            quantise_dynamically(layers, changes)
    return QuantizationReport([x.name for x in readers], skipped, before, after)


def _array(weight: Tensor) -> Array:
    assert weight.array is not None
    return weight.array


def _readers(graph: Graph) -> dict[Tensor, _Readers]:
    found: defaultdict[Tensor, _Readers] = defaultdict(_Readers)
    for node in all_nodes(graph):
        name = node.definition.name
        for product in weight_matmuls(node)[:1]:
            readers = found[product.source]
            readers.axes = readers.axes or ((0, 1) if product.flipped else (1, 0))
            readers.layers.append(Layer(node, product.data, False))
            readers.rewritten += [node, *toposort_nodes([node.inputs[product.position]])]
        for read in weight_reads(node) if name in _CONVOLUTIONS else ():
            # The channels are the innermost axis of the sum.
            found[read.source].axes = *read.outputs, *read.inputs[1:], read.inputs[0]
            found[read.source].layers.append(Layer(node, node.inputs[0], True))
        if _is_look_up(node) and len((table := node.inputs[0]).type.shape or ()) == 2:
            found[table].axes, found[table].is_table = (0, 1), True
            found[table].rewritten.append(node)
    return {
        x: readers
        for x, readers in found.items()
        if x.version is not None and x.type.dtype in FLOATS and not FACTOR_NAME.search(x.name)
    }


def _is_look_up(node: Node) -> bool:
    name, arguments = node.definition.name, node.arguments
    if name == "get_item":
        return arguments["key"] == ROWS and node.inputs[-1].type.dtype in INTEGERS
    return name == "embedding_lookup" or (name == "gather" and not arguments.get("axis"))


def _obstacle(weight: Tensor, readers: _Readers, format: str, captured: set[Tensor]) -> str | None:
    if weight.type.dtype != FLOAT32:
        return f'it is {name_of(weight.type.dtype)}; call convert_dtypes("float32") first'
    if weight.is_folded or weight.is_default or weight in weight.graph.step_updates:
        return "it is more than a weight: it may be fed, or the graph depends on its value"
    if weight in captured:
        return "it is read in a branch or a loop"
    if format != "int8" and len(readers.axes) > 2:
        return "it belongs to a convolution, which only int8 takes"
    if any(x.data.type.dtype != FLOAT32 for x in readers.layers):
        return "it is multiplied by something other than float32"
    array = _array(weight)
    if not array.size or not np.isfinite(array).all():
        return "it has NaN or infinite values" if array.size else "it is empty"
    length = array.size // array.shape[readers.axes[0]]
    is_smaller = 4 * length > rounding.BLOCK * _BITS[format] // 8 + 2
    return None if format == "int8" or is_smaller else f"it has only {length} values for each block"


def _as_blocks(weight: Tensor, axes: Sequence[int], bits: int, changes: Changes) -> int:
    matrix, graph = _array(weight).transpose(axes), weight.graph
    codes, scales = rounding.block_codes(matrix, bits)
    arrays = {CODES: rounding.packed(codes, bits), "/scales": scales}
    stored = [new_constant(graph, weight.name + suffix, x) for suffix, x in arrays.items()]
    with graph.scope(weight.name):
        rows = dequantize_n_bits(*stored, columns=matrix.shape[1], bits=bits)
    compute_as(weight, rows.T if axes[0] else rows, changes)
    return sum(x.nbytes for x in arrays.values())


def _as_int8(weight: Tensor, readers: _Readers, plan: StaticPlan | None, changes: Changes) -> int:
    array, graph, axis = _array(weight), weight.graph, readers.axes[0]
    rows = array.transpose(readers.axes).reshape(array.shape[axis], -1)
    scales = rounding.least_scales(rows, in_pairs=bool(readers.layers))
    biases = _own_biases(readers.layers, plan) if plan else {}
    for bias, step in biases.items():
        scales = np.maximum(scales, abs(_array(bias)) / (step * _MAX_BIAS))
    for bias, step in biases.items():
        steps = np.rint(_array(bias) / (step * scales)).astype(INT32)
        stored = new_constant(graph, bias.name + CODES, steps)
        compute_as(
            bias,
            dequantize_linear(
                stored, new_constant(graph, f"{bias.name}/scales", step * scales), axis=0
            ),
            changes,
        )
    codes = rounding.int8_codes(array, scales.reshape(-1, *[1] * (array.ndim - 1 - axis)))
    # ONNX's integer product takes a matrix only with its outputs along the columns.
    is_flipped = readers.axes == (0, 1) and not readers.is_table
    stored = new_constant(graph, weight.name + CODES, codes.T if is_flipped else codes)
    own_scales = new_constant(graph, f"{weight.name}/scales", scales)
    with graph.scope(weight.name):
        floats = dequantize_linear(stored, own_scales, axis=1 if is_flipped else axis)
    compute_as(weight, floats.T if is_flipped else floats, changes)
    return codes.nbytes + scales.nbytes


def _own_biases(layers: Sequence[Layer], plan: StaticPlan) -> dict[Tensor, np.float32]:
    """The convolutions' biases that can be added in integers, with the scale of their input."""
    found = {}
    for node, data, is_convolution in layers:
        bias = operand(node, "bias") if is_convolution else None
        if bias is None or bias.array is None or bias.array.ndim != 1 or bias.is_default:
            continue
        if (
            bias.type.dtype == FLOAT32
            and len(Uses(bias.graph)[bias]) == 1
            and np.isfinite(bias.array).all()
        ):
            found[bias] = plan.scale(data)
    return found
