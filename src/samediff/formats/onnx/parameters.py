"""What an ONNX file says about which of its tensors are learned parameters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import onnx

from samediff.core.dtypes import FLOATS, Array
from samediff.editing import tables
from samediff.formats.onnx.annotations import NOT_A_PARAMETER, PARAMETER
from samediff.formats.onnx.pytorch import PyTorchExport
from samediff.formats.onnx.tensors import code_of

# The inputs that hold statistics, quantisation scales, tables, masks or settings, by position.
_FIXED_INPUTS = {
    "BatchNormalization": {3, 4},
    "QuantizeLinear": {1, 2},
    "DequantizeLinear": {1, 2},
    "QLinearMatMul": {1, 4, 6},
    "QLinearConv": {1, 4, 6},
    "MatMulNBits": {2, 3},
    "MatMulIntegerToFloat": {2, 3},
    "DynamicQuantizeMatMul": {2},
    "DynamicQuantizeLSTM": {8, 10},
    "QAttention": {3, 4},
    "QGemm": {1, 4, 7},
    "QEmbedLayerNormalization": {7, 8, 9, 10, 11},
    # The caches are the inputs 1 and 2 in the standard's, and 2 and 3 in onnxruntime's.
    "RotaryEmbedding": {1, 2, 3},
    "GroupQueryAttention": {7, 8},
    "STFT": {2},
    "Resize": {1, 2},
    "Upsample": {1},
    "Pad": {2},
    "Dropout": {1},
    "OneHot": {2},
    "NegativeLogLikelihoodLoss": {2},
    "SoftmaxCrossEntropyLoss": {2},
}
_INITIAL_STATES = {"LSTM": {5, 6}, "GRU": {5}, "RNN": {5}}
_FLOAT_CODES = {code_of(dtype) for dtype in FLOATS}


class ParameterEvidence:
    """Decides `Tensor.is_parameter` for the initializers and Constant nodes of one model."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._pytorch = PyTorchExport(model) if model.producer_name == "pytorch" else None
        self._trained = {x.key for info in model.training_info for x in info.update_binding}
        self._readers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        self._reshaped: set[str] = set()
        initializers = constants = 0
        for graph in _graphs(model.graph):
            initializers += sum(map(_is_float_array, graph.initializer))
            for node in graph.node:
                for position, name in enumerate(node.input):
                    self._readers[name].append((node, position))
                if node.op_type == "Reshape":
                    self._reshaped.update(node.output)
                elif node.op_type == "Constant":
                    constants += any(_is_float_array(x.t) for x in node.attribute)
        # Some exporters write weights as Constant nodes, and so does PyTorch for a frozen module.
        self._weights_are_initializers = initializers > (0 if self._pytorch else constants)

    def of_initializer(self, tensor: onnx.TensorProto, array: Array) -> bool | None:
        name = tensor.name
        if array.dtype not in FLOATS:
            return None
        if tensor.doc_string in (PARAMETER, NOT_A_PARAMETER):
            return tensor.doc_string == PARAMETER
        if self._pytorch is not None:
            recorded = self._pytorch.is_parameter(name, array, self._readers[name])
            if recorded is not None:
                return recorded
        if self._is_fixed(name, array):
            return False
        return name in self._trained if self._trained else None

    def of_constant(self, name: str, array: Array) -> bool | None:
        if array.dtype not in FLOATS:
            return None
        return False if self._weights_are_initializers or self._is_fixed(name, array) else None

    def _is_fixed(self, name: str, array: Array) -> bool:
        readers = self._readers[name]
        return bool(readers) and all(
            position in _FIXED_INPUTS.get(node.op_type, ())
            or (self._may_be_filler(node, position) and tables.is_uniform(array))
            for node, position in readers
        )

    def _may_be_filler(self, node: onnx.NodeProto, position: int) -> bool:
        """Whether the input is an initial state, or the affine part of an emulated group norm.

        Exporters fill these with zeros or ones. They emulate a group norm as an instance norm
        between two reshapes.
        """
        if node.op_type != "InstanceNormalization":
            return position in _INITIAL_STATES.get(node.op_type, ())
        after = {reader.op_type for name in node.output for reader, _ in self._readers[name]}
        return position > 0 and node.input[0] in self._reshaped and after == {"Reshape"}


def _is_float_array(tensor: onnx.TensorProto) -> bool:
    return tensor.data_type in _FLOAT_CODES and any(size > 1 for size in tensor.dims)


def _graphs(main: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    pending = [main]
    while pending:
        yield (graph := pending.pop())
        pending += [x.g for node in graph.node for x in node.attribute if x.HasField("g")]
