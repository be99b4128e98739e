"""The `com.microsoft` operators whose weights are packed, several to a byte, in scaled blocks."""

from __future__ import annotations

import numpy as np

from samediff.core.dtypes import FLOAT32, INT64, UINT8
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.onnx.converters.microsoft import add_optional, refuse_inputs
from samediff.formats.onnx.converters.operands import axis_of, fixed_size, sizes_in
from samediff.formats.onnx.node import Converted, OnnxNode, converts
from samediff.formats.operands import in_dtype, iota, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import bits, indexing, products
from samediff.ops.quantized import dequantize_n_bits

# The values of bitsandbytes' codes, by `quant_type`: FP4, and the NF4 of Dettmers et al. (2023).
_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_CODEBOOKS = (
    [*_FP4, *-_FP4],
    [
        *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
    ],
)


def _unpacked(packed: Variable, width: int) -> Variable:
    """Unpack the `width`-bit numbers in each byte along the last axis, lowest first."""
    shifts = np.arange(0, 8, width, dtype=UINT8)
    numbers = bits.right_shift(packed[..., None], shifts) & np.uint8(2**width - 1)
    *rows, length = sizes_in(packed)
    return numbers.reshape([*rows, length * len(shifts)])


@converts("com.microsoft.MatMulNBits")
def _matmul_n_bits(node: OnnxNode) -> Converted:
    refuse_inputs(node, g_idx=4)
    # This attribute permits rounding the input, which we never do.
    node.take("accuracy_level", None)
    depth, columns, block = map(node.take, ("K", "N", "block_size"))
    width, x, zeros = node.take("bits", 4), node.input(0), node.optional(3)
    if width not in (2, 4, 8) or node.take("weight_prepacked", 0):
        raise UnsupportedError("weights must have 2, 4 or 8 bits, and not be packed for a device")
    if min(depth, columns, block) < 1 or node.input(1).dtype != UINT8:
        raise FormatError("K, N and block_size must be positive, and the weights uint8")
    codes = node.input(1)
    codes = codes if (codes.shape or (0,))[0] == columns else codes.reshape(columns, -1)
    weights = dequantize_n_bits(
        codes, node.input(2), zeros, columns=depth, bits=width, block_size=block
    )
    product = products.matmul(in_dtype(x, FLOAT32), weights, transpose_b=True)
    return add_optional(in_dtype(product, x.dtype), node.optional(5))


@converts("com.microsoft.MatMulBnb4")
def _matmul_bnb4(node: OnnxNode) -> Converted:
    node.ignore("training_mode")
    depth, columns, block, kind = map(node.take, ("K", "N", "block_size", "quant_type"))
    if min(depth, columns, block) < 1 or kind not in (0, 1) or node.input(1).dtype != UINT8:
        raise FormatError("K, N and block_size must be positive, and the weights FP4 or NF4")
    x, count = node.input(0), depth * columns
    # Here the high half of a byte comes first.
    codes = _unpacked(node.input(1).reshape(-1, 1), 4)[:, ::-1].reshape(-1)[:count]
    values = indexing.gather(np.array(_CODEBOOKS[kind], FLOAT32), in_dtype(codes, INT64))
    scales = indexing.gather(node.input(2).reshape(-1), iota(x, count) // block)
    weights = in_dtype(values * in_dtype(scales, FLOAT32), x.dtype).reshape(columns, depth)
    return products.matmul(x, weights.T if node.take("transB", 1) else weights)


@converts("com.microsoft.GatherBlockQuantized")
def _gather_block_quantized(node: OnnxNode) -> Converted:
    """Only the rows that are looked up are unpacked."""
    data, indices, scales, zeros = *map(node.input, range(3)), node.optional(3)
    axis = axis_of(data, node.take("gather_axis", 0))
    along = axis_of(data, node.take("quantize_axis", 1))
    width = node.take("bits", 4) if data.dtype == UINT8 else 8
    node.ignore("bits")
    if width not in (2, 4, 8) or (width < 8 and along != rank_of(data) - 1):
        raise UnsupportedError("it must have 2, 4 or 8 bits, packed along the quantised axis")
    length = fixed_size(data, along) * (8 // width)
    block = node.take("block_size", 128) or length
    if (data.dtype, data.ndim, axis, along, length % block) == (UINT8, 2, 0, 1, 0):
        table = dequantize_n_bits(data, scales, zeros, columns=length, bits=width, block_size=block)
        return in_dtype(indexing.gather(table, indices, 0), scales.dtype)

    def rows(table: Variable, positions: Variable) -> Variable:
        picked = indexing.gather(table, positions, axis)
        return in_dtype(_unpacked(picked, width) if table.dtype == UINT8 else picked, FLOAT32)

    def for_each_element(table: Variable) -> Variable:
        if along == axis:
            return rows(table, indices % length // block)
        moved = along + (rank_of(indices) - 1) * (along > axis)
        return indexing.gather(rows(table, indices), iota(data, length) // block, moved)

    middle = 2 ** (width - 1) * (data.dtype == UINT8)
    centred = rows(data, indices) - (middle if zeros is None else for_each_element(zeros))
    return in_dtype(centred * for_each_element(scales), scales.dtype)
