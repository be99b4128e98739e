"""Operators whose kernels move integers without looking at their scales.

Mostly the result has the scale of the inputs, and the floats can be moved instead. But converters
do not always see to that, and then only moving the integers gives the interpreter's result.
"""

from __future__ import annotations

from samediff.core.dtypes import FLOAT32
from samediff.formats.tflite.node import LiteNode
from samediff.formats.tflite.quantisation import quantisation_of

# The results of these need no rounding, and a product reads the integers through them.
_VIEWS = frozenset({"DENSIFY", "EXPAND_DIMS", "PAD", "RESHAPE", "SQUEEZE", "TRANSPOSE"})
_MOVERS = """
    BITCAST BROADCAST_TO CAST DEPTH_TO_SPACE EXPAND_DIMS GATHER GATHER_ND MATRIX_SET_DIAG MAXIMUM
    MINIMUM RESHAPE RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SELECT SELECT_V2 SLICE SPACE_TO_DEPTH
    SPARSE_TO_DENSE SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TOPK_V2 TRANSPOSE
"""
# These fill their result with the integer 0, which need not stand for 0.
_FILLERS = frozenset({"MATRIX_DIAG", "SCATTER_ND"})
_BLIND = _FILLERS | set(_MOVERS.split())


def is_exact_view(node: LiteNode) -> bool:
    source = node.quantisation(0) if node.op_type in _VIEWS else None
    return source is not None and source == quantisation_of(node.result())


def pass_integers_if_needed(node: LiteNode) -> None:
    """Replace the node's quantised inputs by their integers, where floats would not do."""
    if node.op_type not in _BLIND:
        return
    # A dynamic-range model's look-up does scale its rows.
    if node.op_type == "GATHER" and node.result_type() == FLOAT32:
        return
    given = (position for position, x in enumerate(node.values) if x is not None)
    sources = {at: found for at in given if (found := node.quantisation(at))}
    if node.op_type in _FILLERS or set(sources.values()) - {quantisation_of(node.result())}:
        for position, source in sources.items():
            node.values[position] = source.codes(node.input(position))
