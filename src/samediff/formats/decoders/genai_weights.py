"""The matrices of an onnxruntime-genai model: those of its projections, and its embedding."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx

from samediff.core.dtypes import FLOATS, UINT8, Array
from samediff.formats.decoders.description import StoredWeight
from samediff.formats.decoders.genai_dataflow import Dataflow
from samediff.primitives.blocks import N_BITS

_NIBBLES = onnx.TensorProto.INT4, onnx.TensorProto.UINT4


@dataclass(frozen=True)
class Matrix:
    """A matrix of (outputs, inputs), by the names of its constants."""

    data: str
    rows: int
    columns: int
    is_transposed: bool = False
    # For codes. Zero points may be left out.
    scales: str = ""
    zero_points: str = ""
    bits: int = 0
    block_size: int = 0

    def read(self, flow: Dataflow, rows: range) -> StoredWeight:
        def part(x: Array) -> Array:
            flow.require(x.size and x.size % self.rows == 0, f"{self.data!r} has ragged parts")
            x = x.reshape(self.rows, -1)
            return x if len(rows) == self.rows else x[rows.start : rows.stop].copy()

        values = flow.array(self.data)
        if not self.scales:
            flow.require(values.dtype in FLOATS, f"{self.data!r} is {values.dtype}")
            return StoredWeight(part(values.T if self.is_transposed else values))
        scales = flow.array(self.scales)
        zeros = flow.array(self.zero_points) if self.zero_points else None
        if (kind := flow.tensor(self.data).data_type) in _NIBBLES:
            # These count from 0 by default, where codes in bytes count from their middle.
            is_signed = kind == onnx.TensorProto.INT4
            zeros = np.zeros(scales.shape, UINT8) if zeros is None and not is_signed else zeros
            values = _packed(values.reshape(self.rows, -1), is_signed)
            zeros = None if zeros is None else _packed(zeros.reshape(self.rows, -1), is_signed)
        options = {"columns": self.columns, "bits": self.bits, "block_size": self.block_size}
        arrays = {"scales": part(scales)} | ({} if zeros is None else {"zero_points": part(zeros)})
        return StoredWeight(part(values), N_BITS, {**options, **arrays})


def _packed(nibbles: Array, is_signed: bool) -> Array:
    codes = (nibbles.astype(np.int8) + np.int8(8 * is_signed)).view(UINT8)
    codes = np.pad(codes, [(0, 0), (0, codes.shape[1] % 2)])
    packed: Array = codes[:, ::2] | codes[:, 1::2] << 4
    return packed


def joined(flow: Dataflow, readers: list[Callable[[], StoredWeight]]) -> StoredWeight:
    """One matrix, with the rows of several."""
    parts = [read() for read in readers]
    planes = [{"values": x.values, **x.options} for x in parts]
    layouts = [
        {key: (x.dtype, x.shape[1]) if np.ndim(x) else x for key, x in each.items()}
        for each in planes
    ]
    flow.require(all(x == layouts[0] for x in layouts), "fused projections are stored differently")
    options = {
        key: np.concatenate([each[key] for each in planes]) if np.ndim(x) else x
        for key, x in planes[0].items()
    }
    return StoredWeight(options.pop("values"), parts[0].format, options)


@dataclass(frozen=True)
class Projection:
    """Some outputs of `input` times a matrix, plus a bias unless its name is empty."""

    input: str
    matrix: Matrix
    bias: str
    rows: range

    def parts(self, sizes: list[int]) -> list[Projection]:
        ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return [replace(self, rows=self.rows[start:stop]) for start, stop in ends]

    def read_bias(self, flow: Dataflow) -> StoredWeight:
        values = flow.array(self.bias)
        flow.require(values.shape == (self.matrix.rows,), f"{self.bias!r} is not a bias")
        return StoredWeight(values[self.rows.start : self.rows.stop])


def projection(flow: Dataflow, value: str) -> Projection:
    if flow.type_of(value) != "Split":
        return _whole_projection(flow, value)
    split = flow.producer(value, "Split", output=None)
    whole = _whole_projection(flow, split.inputs[0])
    if split.inputs[1]:
        sizes = flow.numbers(split.inputs[1])
    else:
        count = split.attributes.count("num_outputs", most=3)
        sizes = [len(whole.rows) // count] * count
    is_valid = all(type(x) is int and x > 0 for x in sizes) and sum(sizes) == len(whole.rows)
    is_valid &= split.attributes.get("axis") in (-1, 2) and split.output < len(sizes)
    flow.require(is_valid, f"{value!r} is not a part of a projection's outputs")
    return whole.parts(sizes)[split.output]


def _whole_projection(flow: Dataflow, value: str) -> Projection:
    bias = ""
    if flow.type_of(value) == "Add":
        value, bias = flow.producer(value, "Add").inputs
    product = flow.producer(value, "MatMul", "MatMulNBits")
    if product.type == "MatMul":
        matrix = _float_matrix(flow, product.inputs[1], is_transposed=True)
    else:
        _, data, scales, zeros, groups, own_bias = product.inputs
        flow.require(not groups, f"{value!r} has its columns out of order, with g_idx")
        flow.require(not (bias and own_bias), f"{value!r} has two biases")
        count, bias = product.attributes.count, bias or own_bias
        layout = count("bits", 4), count("block_size")
        matrix = Matrix(data, count("N"), count("K"), False, scales, zeros, *layout)
    return Projection(product.inputs[0], matrix, bias, range(matrix.rows))


def embedding(flow: Dataflow, value: str) -> Projection:
    """Its input is the token ids. A tied one has the same matrix as the last projection."""
    gather = flow.producer(value, "Gather", "GatherBlockQuantized")
    if gather.type == "Gather":
        matrix = _float_matrix(flow, gather.inputs[0], is_transposed=False)
    else:
        (data, shape), (scales, _), (zeros, _) = (
            _reshaped(flow, gather.inputs[x]) for x in (0, 2, 3)
        )
        flow.require(len(shape) == 2 and min(shape) > 0, f"{data!r} is not a matrix")
        bits, block_size = gather.attributes.count("bits", 4), gather.attributes.count("block_size")
        columns = shape[1] if flow.tensor(data).data_type in _NIBBLES else shape[1] * 8 // bits
        matrix = Matrix(data, shape[0], columns, False, scales, zeros, bits, block_size)
    return Projection(gather.inputs[1], matrix, "", range(matrix.rows))


def _float_matrix(flow: Dataflow, value: str, *, is_transposed: bool) -> Matrix:
    if flow.type_of(value) == "Transpose":
        (value,), is_transposed = flow.producer(value, "Transpose").inputs, not is_transposed
    shape = list(flow.tensor(value).dims)
    flow.require(len(shape) == 2 and min(shape) > 0, f"{value!r} is not a matrix")
    rows, columns = shape[::-1] if is_transposed else shape
    return Matrix(value, rows, columns, is_transposed)


def _reshaped(flow: Dataflow, value: str) -> tuple[str, list[int]]:
    """The constant under any Reshape, and the value's shape."""
    if flow.type_of(value) != "Reshape":
        return value, list(flow.tensor(value).dims) if value else []
    source, shape = flow.producer(value, "Reshape").inputs
    return source, flow.numbers(shape)
