"""Quantised tensors, which the importer holds as the floats that their integers stand for.

An operator is thus converted once for all types, and its result is rounded if the file says so. The
compiler turns products of such values back into products of integers.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOAT32, INT8, INTEGERS, UINT8, DType, extremes
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.constants import add_constant
from samediff.formats.tflite import schema
from samediff.formats.tflite.model_file import dtype_of, type_name
from samediff.graph_api.variable import Variable
from samediff.ops.quantized import dequantize_linear, quantize_linear


@dataclass(frozen=True)
class Quantisation:
    """The integer q stands for (q - zero) * scale. With an `axis`, each slice has its own two."""

    dtype: DType
    scales: tuple[float, ...]
    zeros: tuple[int, ...]
    axis: int | None = None
    # The range of an integer that has fewer bits than its `dtype`.
    narrow_range: tuple[int, int] | None = None

    def _operands(self, x: Variable) -> tuple[Variable, Any]:
        """The scale and the zero point. A product drops a zero point that it sees to be 0."""
        graph, is_shared = x.tensor.graph, len(set(self.zeros)) == 1
        scales = np.array(self.scales[0] if self.axis is None else self.scales, FLOAT32)
        zero = (
            self.zeros[0] or None
            if is_shared
            else add_constant(graph, np.array(self.zeros, self.dtype))
        )
        return add_constant(graph, scales, "scale"), zero

    @property
    def unsigned(self) -> Quantisation:
        """For the same numbers, with each int8 raised by 128."""
        return replace(self, dtype=UINT8, zeros=tuple(n + 128 for n in self.zeros))

    def floats(self, codes: Variable) -> Variable:
        return dequantize_linear(codes, *self._operands(codes), axis=self.axis)

    def codes(self, x: Variable) -> Variable:
        return quantize_linear(x, *self._operands(x), axis=self.axis, dtype=self.dtype)

    def rounded(self, x: Variable) -> Variable:
        """x on the nearest step. int8 goes through uint8, which is what processors multiply."""
        if self.dtype == INT8 and self.narrow_range is None:
            return self.unsigned.rounded(x)
        x, operands = x if self.narrow_range is None else x.clip(*self.limits), self._operands(x)
        codes = quantize_linear(x, *operands, axis=self.axis, dtype=self.dtype)
        return dequantize_linear(codes, *operands, axis=self.axis)

    def fed(self, codes: Variable) -> Variable:
        """The floats of a model's input. onnxruntime cannot optimise a transpose of int8 ones."""
        return self.rounded(self.floats(codes)) if self.dtype == INT8 else self.floats(codes)

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest number that can be held."""
        ends = np.array(self.narrow_range or extremes(self.dtype))[:, None]
        numbers = (ends - self.zeros) * self.scales
        return float(numbers.min()), float(numbers.max())

    def saturates_within(self, low: float, high: float) -> bool:
        """Whether rounding alone gives what clipping to this range and then rounding would."""
        margin, (least, greatest) = 0.49 * min(self.scales), self.limits
        return low <= least + margin and greatest - margin <= high


def quantisation_of(tensor: schema.Tensor) -> Quantisation | None:
    """None for a tensor whose elements stand for themselves.

    Integers of 32 bits or more have a scale only as a bias, and there it is implied.
    """
    stated = tensor.quantization
    if stated is None or type_name(tensor) == "resource":
        return None
    if stated.details is not None and not isinstance(stated.details, schema.Blockwise):
        raise UnsupportedError(f"the quantisation of {tensor.name!r} is of an unknown kind")
    dtype, count = dtype_of(tensor), len(stated.scale)
    if dtype not in INTEGERS or dtype.itemsize > 2 or not any(stated.scale):
        return None
    zeros = (stated.zero_point or [0]) * (count if len(stated.zero_point) < 2 else 1)
    # Some converters leave a vector with the axis of the kernel that it belongs to.
    axis = None if count == 1 else 0 if len(tensor.shape) == 1 else stated.axis
    fits = axis is None or (axis >= 0 and tensor.shape[axis : axis + 1] == [count])
    low, high = extremes(dtype)
    if not fits or len(zeros) != count or not low <= min(zeros) <= max(zeros) <= high:
        raise FormatError(f"the scales and zero points of {tensor.name!r} do not fit it")
    narrow_range = _NARROW_RANGES.get(type_name(tensor))
    return Quantisation(dtype, tuple(stated.scale), tuple(zeros), axis, narrow_range)


_NARROW_RANGES = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1)}
