"""The backward ops of shapes and slices."""

from __future__ import annotations

from typing import Any

from samediff.formats.backward import vjp
from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.operations.table import READERS, reads, reads_backward

reads_backward("slice_bp", "slice", [0])
reads_backward("tile_bp", "tile", [0])
reads_backward("reverse_bp", "reverse", [0])


@reads("concat_bp")
def _concat_bp(call: Call) -> Any:
    """An axis that is an input comes after the gradient."""
    (axis_is_input,) = call.bools(0, False)
    count = max(len(call.inputs) - 1 - axis_is_input, 1)
    call.operands(count + 1 + axis_is_input)
    parts, (grad, *axis) = call.inputs[:count], call.inputs[count:]
    return call.backward(READERS["concat"], "concat", parts + axis, grad, range(count))


@reads("strided_slice_bp")
def _strided_slice_bp(call: Call) -> Any:
    """Java puts the gradient before the bounds, and TensorFlow's importer after them."""
    x, grad, *bounds = call.operands(2 if len(call.inputs) == 2 else 5)
    if bounds and grad.dtype.kind in "iu":
        *bounds, grad = grad, *bounds
    return call.backward(READERS["strided_slice"], "strided_slice", [x, *bounds], grad, [0])


@reads("dynamic_partition_bp")
def _dynamic_partition_bp(call: Call) -> Any:
    """It has a gradient for each part, and gives one for the partitions too."""
    (count,) = call.ints(1)
    x, partitions, *grads = call.operands(2 + max(count, 1))
    (grad,) = vjp(lambda x: call.add("dynamic_partition", x, partitions, count), grads, x)
    return grad, call.add("zeroslike", partitions)
