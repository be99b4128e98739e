"""DequantizePacked: the block formats of GGUF."""

from __future__ import annotations

from samediff.core.dtypes import FLOATS, UINT8
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.onnx.node import OnnxNode, converts
from samediff.formats.onnx.tensors import dtype_of
from samediff.formats.operands import in_dtype
from samediff.graph_api.variable import Variable
from samediff.ops.quantized import dequantize_blocks
from samediff.primitives.blocks.ggml import LAYOUTS


@converts("DequantizePacked")
def _dequantize_packed(node: OnnxNode) -> Variable:
    x, name, shape = node.input(0), node.take("format"), node.take("shape")
    dtype = dtype_of(node.take("output_dtype", 1))
    family, _, own_name = name.partition(":")
    if family != "gguf" or own_name not in LAYOUTS:
        raise UnsupportedError(f"the format {name!r} is not supported")
    elements, length, _ = LAYOUTS[own_name]
    if x.dtype != UINT8 or dtype not in FLOATS:
        raise FormatError(f"it turns uint8 into floats, not {x.dtype} into {dtype}")
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise FormatError(f"rows of the shape {shape} do not hold whole blocks of {elements}")
    rows = *shape[:-1], shape[-1] // elements * length
    return in_dtype(dequantize_blocks(x if x.shape == rows else x.reshape(rows), own_name), dtype)
