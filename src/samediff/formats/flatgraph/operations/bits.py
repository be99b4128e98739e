"""Bitwise ops."""

from __future__ import annotations

from samediff.core.dtypes import BOOL, INT64, INTEGERS, promote_types
from samediff.formats.flatgraph import workarounds
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations.table import map_op, map_ops, writes
from samediff.primitives.bits import unsigned_type


def _on_integers(node: BoundNode) -> bool:
    return node.dtype != BOOL


# ND4J's importers add a flag that asks to compute in place.
map_ops("bitwise_and bitwise_or bitwise_xor", inputs="x y", bools="_?", when=_on_integers)
map_ops("shift_bits rshift_bits", inputs="x shift", bools="_?", written=False)
map_ops("cyclic_shift_bits cyclic_rshift_bits", inputs="x shift", written=False)
map_op("toggle_bits", when=_on_integers)
map_op("bits_hamming_distance", inputs="x y", written=False)
map_op("compare_and_bitpack", inputs="x threshold", written=False)


@writes("shift_bits", "rshift_bits")
def _write_shift(node: BoundNode) -> Ref:
    write = workarounds.shift_left if node.name == "shift_bits" else workarounds.shift_right
    return write(node.out, *node.operands("x", "shift"))


@writes("cyclic_shift_bits", "cyclic_rshift_bits")
def _write_rotation(node: BoundNode) -> Ref:
    """ND4J rotates copies of the sign bit into a signed integer."""
    out, unsigned, count = node.out, unsigned_type(node.dtype), node["shift"]
    if not isinstance(count, Ref):
        count = out.constant(count % (8 * unsigned.itemsize))
    operands = [out.cast(x, unsigned) for x in (node.tensor("x"), count)]
    return out.cast(out.op(node.name, operands, unsigned), node.dtype)


@writes("bits_hamming_distance")
def _write_hamming_distance(node: BoundNode) -> Ref:
    """ND4J's does not broadcast, and extends the sign to 64 bits."""
    out, operands = node.out, [node.tensor("x"), node.tensor("y")]
    dtype = promote_types(*(x.dtype for x in operands))
    require(dtype in INTEGERS)
    differing = out.op("bitwise_xor", [out.cast(x, dtype) for x in operands], dtype)
    pattern = out.cast(differing, unsigned_type(dtype))
    zeros = out.op("bitwise_xor", [pattern, pattern], pattern.dtype)
    return out.op("bits_hamming_distance", [pattern, zeros], INT64)
