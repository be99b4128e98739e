"""Adds a file's stored tensors to the graph, each once."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from samediff.core.dtypes import FLOAT32, FLOATS, UINT8, Array
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.constants import add_constant, read_only
from samediff.formats.tflite import schema
from samediff.formats.tflite.model_file import ModelFile, type_name
from samediff.formats.tflite.names import Names
from samediff.formats.tflite.quantisation import quantisation_of
from samediff.graph.graph import Graph, Tensor
from samediff.graph_api.variable import Variable
from samediff.ops.quantized import dequantize_n_bits


class Weights:
    def __init__(self, graph: Graph, file: ModelFile) -> None:
        self._graph, self._file = graph, file
        # By the tensor's identity and the form, with the tensor's name.
        self._constants: dict[tuple[int, str], tuple[Variable, str]] = {}
        # The floats that the file stores, which `convert_to_variables` chooses from.
        self.candidates: set[Tensor] = set()

    def is_stored(self, tensor: schema.Tensor) -> bool:
        is_empty = 0 in tensor.shape or tensor.sparsity is not None
        return tensor.is_variable or is_empty or len(self._file.data(tensor)) > 0

    def constant(self, tensor: schema.Tensor, form: str = "plain") -> Variable:
        """A stored tensor, in one of the `_FORMS`."""
        if (key := (id(tensor), form)) not in self._constants:
            array = _FORMS[form](self._file.array(tensor))
            x = add_constant(self._graph, read_only(array))
            if array.dtype in FLOATS and not tensor.is_variable:
                self.candidates.add(x.tensor)
            self._constants[key] = x, tensor.name
        return self._constants[key][0]

    def give_names(self, names: Names) -> None:
        """Name the constants that are left once the forms that nothing reads have been dropped."""
        for x, name in self._constants.values():
            if x.name in self._graph.tensors:
                names.give(x, name)

    def value(self, tensor: schema.Tensor, subgraph: schema.Subgraph) -> Variable:
        """A stored tensor as operators read it."""
        quantisation = quantisation_of(tensor)
        if tensor.quantization and tensor.quantization.details:
            return self._blockwise(tensor, tensor.quantization.details, subgraph)
        if quantisation is None:
            return self.constant(tensor)
        if tensor.is_variable and not len(self._file.data(tensor)):
            return self.constant(tensor, "float")
        return quantisation.floats(self.constant(tensor))

    def unsigned(self, tensor: schema.Tensor) -> Variable:
        """int8 weights, held as uint8. So exported, onnxruntime's sums cannot saturate on AVX2."""
        quantisation = quantisation_of(tensor)
        assert quantisation is not None
        if quantisation.dtype == UINT8:
            # The first dynamic-range files declared their symmetric int8 as uint8.
            quantisation = replace(quantisation, zeros=(0,) * len(quantisation.zeros))
        return quantisation.unsigned.floats(self.constant(tensor, "unsigned"))

    def _blockwise(
        self, tensor: schema.Tensor, blocks: schema.Blockwise, subgraph: schema.Subgraph
    ) -> Variable:
        is_matrix = type_name(tensor) == "int4" and len(tensor.shape) == 2
        *others, length = blocks.block_shape or [1, blocks.block_size]
        if not is_matrix or others != [1] or blocks.zero_points >= 0 or blocks.undeclared:
            raise UnsupportedError("blocks are read only along the rows of symmetric int4 matrices")
        self._file.require("tensor", [blocks.scales], len(subgraph.tensors))
        columns = tensor.shape[1]
        if length < 1 or length % 2 or columns % length:
            raise FormatError(f"rows of {columns} cannot be cut into blocks of {length}")
        scales = self.constant(subgraph.tensors[blocks.scales])
        self.candidates.discard(scales.tensor)
        codes = self.constant(tensor, "packed")
        return dequantize_n_bits(codes, scales, columns=columns, block_size=length)


def _packed(codes: Array) -> Array:
    """Rows of int4 as `dequantize_n_bits` takes them: raised by 8, and two to a byte."""
    raised = (codes + 8).view(UINT8)
    return np.asarray(raised[:, ::2] | raised[:, 1::2] << np.uint8(4), UINT8)


_FORMS = {
    "plain": lambda array: array,
    "float": lambda array: array.astype(FLOAT32),
    "unsigned": lambda array: array.view(UINT8) ^ np.uint8(128),
    "packed": _packed,
}
