"""`TensorArray`: a list of tensors that a loop can fill."""

from __future__ import annotations

from typing import Any

from samediff.graph_api.registry import execute


class TensorArray:
    """A fixed number of tensors of one type. It never changes: a write gives a new array.

    It is a view of `stacked`, whose first axis is the position, so it has that tensor's gradients.
    """

    def __init__(self, stacked: Any) -> None:
        self._stacked = stacked

    @classmethod
    def zeros(cls, size: Any, element_shape: Any = (), dtype: Any = "float32") -> TensorArray:
        """An array of `size` zero tensors. Sizes may be Variables."""
        return cls(execute("fill", [size, element_shape], 0, dtype))

    def size(self) -> Any:
        return execute("size_at", self._stacked, 0)

    def read(self, index: Any) -> Any:
        return execute("gather", self._stacked, index)

    def gather(self, indices: Any) -> Any:
        """The tensors at these positions, stacked."""
        return self.read(indices)

    def write(self, index: Any, value: Any) -> TensorArray:
        return TensorArray(execute("scatter_update", self._stacked, index, value))

    def scatter(self, indices: Any, values: Any) -> TensorArray:
        """Write each row of `values` at its position."""
        return self.write(indices, values)

    def stack(self) -> Any:
        return self._stacked

    def unstack(self, values: Any) -> TensorArray:
        """Write the rows of `values` from position 0 on."""
        return self.write(execute("range", execute("size_at", values, 0)), values)

    def concat(self) -> Any:
        """The tensors, joined along their first axis."""
        shape = execute("shape", self._stacked)
        return execute("reshape", self._stacked, [shape[0] * shape[1], shape[2:]])
