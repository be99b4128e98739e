"""Operators that mean what a TensorFlow op does, and so are given to that op's converter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from samediff.formats.node import MISSING, SourceNode
from samediff.formats.tensorflow.converters import CONVERTERS as TENSORFLOW
from samediff.formats.tensorflow.node import TensorFlowNode
from samediff.formats.tflite.node import CONVERTERS, LiteNode


class _AsTensorFlow(TensorFlowNode):
    """An operator under a TensorFlow op's name. Its attributes are those given, and its options."""

    def __init__(
        self, node: LiteNode, op_type: str, values: Sequence[Any], given: Mapping[str, Any]
    ) -> None:
        SourceNode.__init__(self, node.graph, node.name, op_type, values)
        self._node, self._given = node, given

    def _attribute(self, name: str) -> Any:
        return self._given.get(name, self._node.options.get(name, MISSING))

    def ignore(self, *names: str) -> None:
        self._node.ignore(*names)


def as_tensorflow(
    node: LiteNode, op_type: str, inputs: Sequence[Any] | None = None, **attributes: Any
) -> Any:
    """Convert the node as this op, on its own inputs or on others."""
    values = node.values if inputs is None else inputs
    return TENSORFLOW[op_type](_AsTensorFlow(node, op_type, values, attributes))


# TensorFlow has these under the same words, as FloorDiv for FLOOR_DIV.
_SAME_NAMES = """
    ABS ADD_N ATAN2 BITWISE_XOR BROADCAST_ARGS BROADCAST_TO BUCKETIZE CEIL COMPLEX_ABS COS CUMSUM
    DEPTH_TO_SPACE ELU EQUAL EXP FILL FLOOR FLOOR_DIV FLOOR_MOD GATHER_ND GREATER GREATER_EQUAL IMAG
    LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOG_SOFTMAX MATRIX_DIAG
    MATRIX_SET_DIAG MAXIMUM MINIMUM NEG NOT_EQUAL ONE_HOT PACK PAD POW RANGE RANK REAL
    RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 RIGHT_SHIFT ROUND RSQRT SCATTER_ND
    SEGMENT_SUM SELECT SELECT_V2 SIGN SIN SLICE SPACE_TO_DEPTH SPARSE_TO_DENSE SPLIT_V SQRT SQUARE
    SQUARED_DIFFERENCE SQUEEZE TANH TILE TRANSPOSE UNIQUE UNPACK UNSORTED_SEGMENT_MAX
    UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM WHERE ZEROS_LIKE
"""
_OP_TYPES = {name: name.title().replace("_", "") for name in _SAME_NAMES.split()} | {
    "BATCH_TO_SPACE_ND": "BatchToSpaceND",
    "FAKE_QUANT": "FakeQuantWithMinMaxArgs",
    "LOCAL_RESPONSE_NORMALIZATION": "LRN",
    "LOGISTIC": "Sigmoid",
    "RFFT2D": "RFFT2D",
    "SPACE_TO_BATCH_ND": "SpaceToBatchND",
    "STABLEHLO_ADD": "Add",
    "STABLEHLO_MAXIMUM": "Maximum",
    "STABLEHLO_MINIMUM": "Minimum",
    "STABLEHLO_MULTIPLY": "Mul",
}
CONVERTERS.update(
    dict.fromkeys(_OP_TYPES, lambda node: as_tensorflow(node, _OP_TYPES[node.op_type]))
)

CONVERTERS.update(
    BITCAST=lambda node: as_tensorflow(node, "Bitcast", type=node.result_type()),
    CAST=lambda node: as_tensorflow(node, "Cast", DstT=node.result_type()),
    MULTINOMIAL=lambda node: as_tensorflow(node, "Multinomial"),
    NON_MAX_SUPPRESSION_V4=lambda node: as_tensorflow(
        node, "NonMaxSuppressionV4", pad_to_max_output_size=True
    ),
    NON_MAX_SUPPRESSION_V5=lambda node: as_tensorflow(
        node, "NonMaxSuppressionV5", pad_to_max_output_size=True
    ),
    RANDOM_STANDARD_NORMAL=lambda node: as_tensorflow(
        node, "RandomStandardNormal", dtype=node.result_type()
    ),
    RANDOM_UNIFORM=lambda node: as_tensorflow(node, "RandomUniform", dtype=node.result_type()),
    SHAPE=lambda node: as_tensorflow(node, "Shape", out_type=node.result_type()),
)
