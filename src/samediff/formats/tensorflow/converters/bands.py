"""Diagonals of matrices, one at a time or as a band."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.core import limits
from samediff.core.errors import FormatError
from samediff.formats.operands import choice, iota, length_of
from samediff.formats.tensorflow.converters.direct import converts_directly
from samediff.formats.tensorflow.converters.operands import Extent, elements, fixed, larger, smaller
from samediff.formats.tensorflow.node import Converted, TensorFlowNode, converts
from samediff.graph_api.variable import Variable
from samediff.ops import logic

converts_directly("Diag DiagPart MatrixBandPart MatrixSetDiag")


class _Band:
    """Diagonals `high` down to `low`, packed as rows that are as long as the longest of them."""

    def __init__(self, node: TensorFlowNode, position: int) -> None:
        self._node = node
        numbers = elements(node.input(position)) if node.op_type[-2] == "V" else [0]
        if len(numbers) != 1:
            numbers = fixed(node, position)
            if len(numbers) != 2 or numbers[0] > numbers[1]:
                raise FormatError(f"k must be one diagonal, or the lowest and highest: {numbers}")
        self.low, self.high = numbers[0], numbers[-1]
        # One diagonal is a vector, with no axis for the band.
        self._is_single = len(numbers) == 1 or self.low == self.high
        self._align = ["LEFT", "LEFT"]
        if node.op_type.endswith("V3"):
            allowed = "RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT"
            self._align = choice(node, "align", *allowed).split("_")

    def _longest(self, rows: Extent, columns: Extent) -> Extent:
        return smaller(rows + smaller(self.high, 0), columns - larger(self.low, 0))

    def _offset(self, number: Any, rows: Extent, columns: Extent) -> Any:
        """Where in its packed row a diagonal starts."""
        if self._is_single:
            return 0
        length = smaller(rows + smaller(number, 0), columns - larger(number, 0))
        slack = self._longest(rows, columns) - length
        above, below = (slack * int(side == "RIGHT") for side in self._align)
        return logic.where(number > 0, above, below)

    def packed(self, x: Variable, padding: Any) -> Any:
        rows, columns = length_of(x, -2), length_of(x, -1)
        number = self.high
        if not self._is_single:
            limits.current_usage().add_bytes(8 * (self.high - self.low))
            number = self._node.constant(np.arange(self.high, self.low - 1, -1)[:, None])
        along = iota(self._node, self._longest(rows, columns))
        along = along - self._offset(number, rows, columns)
        row, column = along - smaller(number, 0), along + larger(number, 0)
        if self._is_single:
            return x[..., row, column]
        inside = (along >= 0) & (row < rows) & (column < columns)
        return logic.where(inside, x[..., row * inside, column * inside], padding)

    def unpacked(self, band: Variable, rows: Extent, columns: Extent, outside: Any) -> Variable:
        row, column = iota(self._node, rows)[:, None], iota(self._node, columns)
        number = column - row
        inside = (number >= self.low) & (number <= self.high)
        along = (smaller(row, column) + self._offset(number, rows, columns)) * inside
        key = (along,) if self._is_single else ((self.high - number) * inside, along)
        return logic.where(inside, band[(..., *key)], outside)


@converts("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def _diagonals_of(node: TensorFlowNode) -> Converted:
    return _Band(node, 1).packed(node.input(0), node.input(-1))


@converts("MatrixSetDiagV2", "MatrixSetDiagV3")
def _set_diagonals(node: TensorFlowNode) -> Variable:
    x = node.input(0)
    return _Band(node, 2).unpacked(node.input(1), length_of(x, -2), length_of(x, -1), x)


@converts("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def _from_diagonals(node: TensorFlowNode) -> Variable:
    x, band = node.input(0), _Band(node, 1)
    length = length_of(x, -1)
    if node.op_type == "MatrixDiag":
        return band.unpacked(x, length, length, np.zeros((), x.dtype))
    (rows,), (columns,) = elements(node.input(2), 1), elements(node.input(3), 1)
    # A size of -1 is the least that holds the band; two of them make the matrix square.
    least = length - smaller(band.high, 0), length + larger(band.low, 0)
    square = larger(*least) * (rows == -1) * (columns == -1)
    rows, columns = (
        larger(larger(a, b), square) for a, b in zip((rows, columns), least, strict=True)
    )
    return band.unpacked(x, rows, columns, node.input(4))
