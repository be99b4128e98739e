"""`TensorArray`: a list of tensors that a loop can fill."""

from __future__ import annotations

from typing import Any

from samediff.graph_api.registry import execute


class TensorArray:
    """A list of tensors of one dtype and shape. It is immutable: a write returns a new array.

    It is a view of one stacked tensor, through which gradients pass, and can be a loop variable.

    Args:
        stacked: A Variable or array whose first axis is the position.

    Examples:
        >>> items = samediff.TensorArray.zeros(3).write(1, 5.0)
        >>> items.stack()
        array([0., 5., 0.], dtype=float32)
    """

    def __init__(self, stacked: Any) -> None:
        self._stacked = stacked

    @classmethod
    def zeros(cls, size: Any, element_shape: Any = (), dtype: Any = "float32") -> TensorArray:
        """Make an array of zero tensors. Sizes may be Variables.

        Args:
            size: The number of tensors.
            element_shape: The shape of each tensor.
            dtype: Their dtype.

        Returns:
            The new array.
        """
        return cls(execute("fill", [size, element_shape], 0, dtype))

    @classmethod
    def empty(cls, element_shape: Any = (), dtype: Any = "float32") -> TensorArray:
        """Make an array of no tensors, to `append` to.

        Args:
            element_shape: The shape of each tensor. Sizes may be Variables.
            dtype: Their dtype.

        Returns:
            The new array.

        Examples:
            >>> samediff.TensorArray.empty((2,)).stack().shape
            (0, 2)
        """
        return cls.zeros(0, element_shape, dtype)

    def append(self, value: Any) -> TensorArray:
        """Add one tensor at the end. In a loop, that takes amortised constant time.

        Args:
            value: The new tensor, which is broadcast to the shape of the others.

        Returns:
            A new array; this one is unchanged.

        Examples:
            >>> samediff.TensorArray.empty().append(5.0).append(7.0).stack()
            array([5., 7.], dtype=float32)
        """
        sizes = execute("shape", self._stacked)[1:]
        row = execute("fill", [1, sizes], value, self._stacked.dtype)
        return TensorArray(execute("concat", [self._stacked, row]))

    def size(self) -> Any:
        """Count the tensors.

        Returns:
            An int64 scalar.
        """
        return execute("size_at", self._stacked, 0)

    def read(self, index: Any) -> Any:
        """Read one tensor.

        Args:
            index: Its position. A negative one counts from the end.

        Returns:
            The tensor.
        """
        return execute("gather", self._stacked, index)

    def gather(self, indices: Any) -> Any:
        """Read several tensors.

        Args:
            indices: Their positions.

        Returns:
            The tensors, stacked.
        """
        return self.read(indices)

    def write(self, index: Any, value: Any) -> TensorArray:
        """Replace one tensor.

        Args:
            index: Its position.
            value: The new tensor.

        Returns:
            A new array; this one is unchanged.
        """
        return TensorArray(execute("scatter_update", self._stacked, index, value))

    def scatter(self, indices: Any, values: Any) -> TensorArray:
        """Replace several tensors.

        Args:
            indices: Their positions.
            values: The new tensors, stacked.

        Returns:
            A new array; this one is unchanged.
        """
        return self.write(indices, values)

    def stack(self) -> Any:
        """Read all the tensors.

        Returns:
            One tensor, whose first axis is the position.
        """
        return self._stacked

    def unstack(self, values: Any) -> TensorArray:
        """Replace the first tensors, from position 0 on.

        Args:
            values: The new tensors, stacked.

        Returns:
            A new array; this one is unchanged.
        """
        return self.write(execute("range", execute("size_at", values, 0)), values)

    def concat(self) -> Any:
        """Join the tensors along their own first axis.

        Returns:
            One tensor, of the same rank as each of them.
        """
        shape = execute("shape", self._stacked)
        return execute("reshape", self._stacked, [shape[0] * shape[1], shape[2:]])
