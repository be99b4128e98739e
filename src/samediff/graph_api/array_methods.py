"""The methods of NumPy's arrays, for `Variable`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, cast

import numpy as np

from samediff.graph_api.dispatch import V, call_op

Axes = int | Sequence[int] | None


class _Method(Protocol):
    """A method that gives a value of its own class."""

    def __get__(self, x: V, owner: type | None = None) -> Callable[..., V]: ...


def _through_numpy(x: V, function: str, *args: Any, name: str | None = None, **options: Any) -> V:
    made = getattr(np, function)(x, *args, **options)
    result: V = made if name is None else made.rename(name)
    return result


def _axis_method(op: str, in_numpy: str | None = None) -> _Method:
    def method(self: V, axis: Axes = None, **options: Any) -> V:
        if options.keys() & {"initial", "where"}:
            return _through_numpy(self, in_numpy or op, axis, **options)
        return call_op(self, op, axis, **options)

    method.__doc__ = f"""`samediff.{op}` of this variable.

    Args:
        axis: The axis or axes, as for `samediff.{op}`.
        **options: The other keyword arguments of `samediff.{op}`, `name`, and NumPy's `where` and
            `initial` if its function has them.

    Returns:
        A new Variable.
    """
    return cast(_Method, method)


def _numpy_method(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **options: Any) -> Any:
        return getattr(np, name)(self, *args, **options)

    method.__doc__ = f"""`np.{name}` of this variable.

    Args:
        *args: The other positional arguments of `np.{name}`.
        **options: Its keyword arguments.

    Returns:
        What `np.{name}` gives, as Variables.
    """
    return method


class ArrayMethods:
    __slots__ = ()

    def astype(self, dtype: Any, *, copy: bool = True, name: str | None = None) -> Self:
        """Convert the elements to another dtype, as `samediff.cast_to` does.

        Args:
            dtype: The new dtype.
            copy: It has no effect, since a Variable never changes.
            name: The name of the result.

        Returns:
            A new Variable of the same shape.
        """
        return call_op(self, "cast", dtype, name=name)

    def reshape(self, *shape: Any, order: str = "C", name: str | None = None) -> Self:
        """Arrange the elements in another shape.

        Args:
            *shape: The sizes, one by one or as one list. One of them may be -1.
            order: "C" for row-major order, or "F" for column-major.
            name: The name of the result.

        Returns:
            A new Variable with the same elements.
        """
        sizes = shape[0] if len(shape) == 1 else shape
        if order == "C":
            return call_op(self, "reshape", sizes, name=name)
        return _through_numpy(self, "reshape", sizes, order, name=name)

    def transpose(self, *axes: Any, name: str | None = None) -> Self:
        """Permute the axes.

        Args:
            *axes: The new order of the axes, one by one or as one list; by default reversed.
            name: The name of the result.

        Returns:
            A new Variable, whose axis i is axis `axes[i]` of this one.
        """
        return call_op(self, "transpose", axes[0] if len(axes) == 1 else axes or None, name=name)

    @property
    def T(self) -> Self:  # noqa: N802
        """This variable with its axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Self:  # noqa: N802
        """The transpose of each matrix in the last two axes."""
        return self.swapaxes(-1, -2)

    @property
    def real(self) -> Self:
        """The real part."""
        return call_op(self, "real")

    @property
    def imag(self) -> Self:
        """The imaginary part, which is 0 for a real variable."""
        return call_op(self, "imag")

    def swapaxes(self, axis1: int, axis2: int) -> Self:
        """Exchange two axes. The rank must be known.

        Args:
            axis1: One axis.
            axis2: The other axis.

        Returns:
            A new Variable with the same elements.
        """
        return _through_numpy(self, "swapaxes", axis1, axis2)

    def flatten(self, order: str = "C", *, name: str | None = None) -> Self:
        """Reshape to a vector.

        Args:
            order: "C" for row-major order, or "F" for column-major.
            name: The name of the result.

        Returns:
            A new Variable of rank 1.
        """
        return self.reshape(-1, order=order, name=name)

    ravel = flatten

    def dot(self, other: Any) -> Self:
        """NumPy's `dot`, which for two matrices is the matrix product.

        Args:
            other: The right operand, a Variable or an array.

        Returns:
            A new Variable.
        """
        return _through_numpy(self, "dot", other)

    def round(self, decimals: int = 0, *, name: str | None = None) -> Self:
        """Round to the nearest number with so many decimals, and to the even one in a tie.

        Args:
            decimals: The number of decimal places. -1 rounds to tens.
            name: The name of the result.

        Returns:
            A new Variable of the same shape and dtype.
        """
        if decimals:
            return _through_numpy(self, "round", decimals, name=name)
        return call_op(self, "round", name=name)

    def clip(self, min: Any = None, max: Any = None, *, name: str | None = None) -> Self:
        """Limit the elements to a range.

        Args:
            min: The lower bound, or None for none.
            max: The upper bound, or None for none.
            name: The name of the result.

        Returns:
            A new Variable, in the broadcast shape of this one and the bounds.
        """
        return call_op(self, "clip_by_value", min, max, name=name)

    sum = _axis_method("sum")
    prod = _axis_method("prod")
    cumsum = _axis_method("cumsum")
    cumprod = _axis_method("cumprod")
    mean = _axis_method("mean")
    max = _axis_method("max")
    min = _axis_method("min")
    var = _axis_method("variance", "var")
    std = _axis_method("standard_deviation", "std")
    all = _axis_method("all")
    any = _axis_method("any")
    argmax = _axis_method("argmax")
    argmin = _axis_method("argmin")
    squeeze = _axis_method("squeeze")

    argpartition = _numpy_method("argpartition")
    argsort = _numpy_method("argsort")
    conj = conjugate = _numpy_method("conj")
    copy = _numpy_method("copy")
    diagonal = _numpy_method("diagonal")
    nonzero = _numpy_method("nonzero")
    repeat = _numpy_method("repeat")
    searchsorted = _numpy_method("searchsorted")
    take = _numpy_method("take")
    trace = _numpy_method("trace")
