"""Initial values for weights: `sd.var("w", xavier_uniform((784, 10), seed=0))`.

A weight's inputs lie along `in_axis` and its outputs along `out_axis`, by default the last two. Any
other axes are a convolution's window, whose size multiplies both the fan-in and the fan-out.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, Literal, TypeAlias, TypedDict, Unpack

import numpy as np

from samediff.core.dtypes import FLOATS, Array, as_dtype
from samediff.core.errors import ArgumentError, DTypeError, ShapeError
from samediff.core.memory import allocating

__all__ = [
    "constant",
    "fans",
    "from_distribution",
    "identity",
    "lecun_uniform",
    "ones",
    "relu_normal",
    "relu_uniform",
    "sigmoid_uniform",
    "uniform",
    "variance_scaling",
    "xavier_fan_in",
    "xavier_normal",
    "xavier_uniform",
    "zeros",
]

Shape: TypeAlias = int | Sequence[int]
Seed: TypeAlias = "int | np.random.Generator | None"


class Options(TypedDict, total=False):
    """The settings of `variance_scaling` that its special cases pass on."""

    seed: Seed
    dtype: Any
    in_axis: int
    out_axis: int


def zeros(shape: Shape, *, dtype: Any = "float32") -> Array:
    """Initialise with zeros.

    Args:
        shape: The shape of the array.
        dtype: A floating dtype.

    Returns:
        A new array.
    """
    return constant(shape, 0, dtype=dtype)


def ones(shape: Shape, *, dtype: Any = "float32") -> Array:
    """Initialise with ones.

    Args:
        shape: The shape of the array.
        dtype: A floating dtype.

    Returns:
        A new array.
    """
    return constant(shape, 1, dtype=dtype)


def constant(shape: Shape, value: float, *, dtype: Any = "float32") -> Array:
    """Initialise every element with the same value.

    Args:
        shape: The shape of the array.
        value: The value.
        dtype: A floating dtype.

    Returns:
        A new array.
    """
    with allocating(_sizes(shape), _floating(dtype).itemsize):
        return np.full(_sizes(shape), value, _floating(dtype))


def identity(shape: Shape, *, dtype: Any = "float32") -> Array:
    """Initialise with an identity matrix.

    Args:
        shape: Two equal sizes.
        dtype: A floating dtype.

    Returns:
        A new array.

    Raises:
        ShapeError: The shape is not that of a square matrix.
    """
    sizes = _sizes(shape)
    if len(sizes) != 2 or sizes[0] != sizes[1]:
        raise ShapeError(f"an identity matrix must be square, got the shape {sizes}")
    with allocating(sizes, _floating(dtype).itemsize):
        return np.eye(sizes[0], dtype=_floating(dtype))


def from_distribution(
    shape: Shape,
    draw: Callable[[np.random.Generator, tuple[int, ...]], Any],
    *,
    seed: Seed = None,
    dtype: Any = "float32",
) -> Array:
    """Initialise from a distribution of your own.

    Args:
        shape: The shape of the array.
        draw: Takes a NumPy `Generator` and the shape, and returns values of that shape.
        seed: An int, a NumPy `Generator` to share among weights, or None for fresh entropy.
        dtype: A floating dtype.

    Returns:
        The drawn values, as a new array of `dtype`.
    """
    sizes = _sizes(shape)
    try:
        generator = np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ArgumentError(f"a seed is a non-negative int or a Generator, got {seed!r}") from None
    with allocating(sizes, _floating(dtype).itemsize):
        values = np.asarray(draw(generator, sizes))
    if values.shape != sizes:
        raise ShapeError(f"the distribution gave the shape {values.shape} instead of {sizes}")
    return values.astype(_floating(dtype))


def fans(shape: Shape, *, in_axis: int = -2, out_axis: int = -1) -> tuple[int, int]:
    """Compute a weight's fan-in and fan-out.

    Args:
        shape: The weight's shape.
        in_axis: The axis of the inputs.
        out_axis: The axis of the outputs.

    Returns:
        How many inputs reach each output, and how many outputs each input reaches. For a vector,
        both are its length.

    Examples:
        >>> samediff.training.initializers.fans((3, 3, 16, 32))
        (144, 288)
    """
    sizes = _sizes(shape)
    rank, count = len(sizes), math.prod(sizes)
    if rank < 2:
        return count, count
    if not (-rank <= in_axis < rank and -rank <= out_axis < rank and (in_axis - out_axis) % rank):
        raise ShapeError(f"{in_axis} and {out_axis} are not two axes of the shape {sizes}")
    return count // max(sizes[out_axis], 1), count // max(sizes[in_axis], 1)


def variance_scaling(
    shape: Shape,
    scale: float = 1.0,
    mode: Literal["fan_in", "fan_out", "fan_avg"] = "fan_in",
    distribution: Literal["normal", "uniform"] = "normal",
    *,
    seed: Seed = None,
    dtype: Any = "float32",
    in_axis: int = -2,
    out_axis: int = -1,
) -> Array:
    """Initialise with random values of mean 0 and variance `scale / fan`.

    Args:
        shape: The shape of the array.
        scale: A positive factor of the variance.
        mode: The fan to divide by: the fan-in, the fan-out, or their mean.
        distribution: The distribution to draw from. The normal one is not truncated.
        seed: An int, a NumPy `Generator` to share among weights, or None for fresh entropy.
        dtype: A floating dtype.
        in_axis: The axis of the inputs.
        out_axis: The axis of the outputs.

    Returns:
        A new array.
    """
    fan_in, fan_out = fans(shape, in_axis=in_axis, out_axis=out_axis)
    choices = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}
    if mode not in choices:
        raise ArgumentError(f"mode is one of {list(choices)}, got {mode!r}")
    if distribution not in ("normal", "uniform"):
        raise ArgumentError(f"distribution is 'normal' or 'uniform', got {distribution!r}")
    if not 0 < scale < math.inf:
        raise ArgumentError(f"scale must be positive, got {scale!r}")
    deviation = math.sqrt(scale / max(choices[mode], 1))

    def draw(generator: np.random.Generator, sizes: tuple[int, ...]) -> Array:
        if distribution == "normal":
            return generator.normal(0, deviation, sizes)
        return generator.uniform(-1, 1, sizes) * (deviation * math.sqrt(3))

    return from_distribution(shape, draw, seed=seed, dtype=dtype)


def uniform(shape: Shape, **options: Unpack[Options]) -> Array:
    """Initialise uniformly within `1 / sqrt(fan_in)` of zero.

    Args:
        shape: The shape of the array.
        **options: `seed`, `dtype`, `in_axis` and `out_axis`, as for `variance_scaling`.

    Returns:
        A new array.
    """
    return variance_scaling(shape, 1 / 3, "fan_in", "uniform", **options)


def xavier_normal(shape: Shape, **options: Unpack[Options]) -> Array:
    """Glorot initialisation: normal, with variance `2 / (fan_in + fan_out)`.

    Args:
        shape: The shape of the array.
        **options: `seed`, `dtype`, `in_axis` and `out_axis`, as for `variance_scaling`.

    Returns:
        A new array.
    """
    return variance_scaling(shape, 1, "fan_avg", "normal", **options)


def xavier_uniform(shape: Shape, **options: Unpack[Options]) -> Array:
    """Glorot initialisation: uniform, with variance `2 / (fan_in + fan_out)`.

    Args:
        shape: The shape of the array.
        **options: `seed`, `dtype`, `in_axis` and `out_axis`, as for `variance_scaling`.

    Returns:
        A new array.

    Examples:
        >>> from samediff.training.initializers import xavier_uniform
        >>> samediff.SameDiff().var("w", xavier_uniform((784, 10), seed=0)).shape
        (784, 10)
    """
    return variance_scaling(shape, 1, "fan_avg", "uniform", **options)


def xavier_fan_in(shape: Shape, **options: Unpack[Options]) -> Array:
    """Initialise from a normal distribution with variance `1 / fan_in`.

    Args:
        shape: The shape of the array.
        **options: `seed`, `dtype`, `in_axis` and `out_axis`, as for `variance_scaling`.

    Returns:
        A new array.
    """
    return variance_scaling(shape, 1, "fan_in", "normal", **options)


def relu_normal(shape: Shape, **options: Unpack[Options]) -> Array:
    """He initialisation: normal, with variance `2 / fan_in`.

    Args:
        shape: The shape of the array.
        **options: `seed`, `dtype`, `in_axis` and `out_axis`, as for `variance_scaling`.

    Returns:
        A new array.
    """
    return variance_scaling(shape, 2, "fan_in", "normal", **options)


def relu_uniform(shape: Shape, **options: Unpack[Options]) -> Array:
    """He initialisation: uniform, with variance `2 / fan_in`.

    Args:
        shape: The shape of the array.
        **options: `seed`, `dtype`, `in_axis` and `out_axis`, as for `variance_scaling`.

    Returns:
        A new array.
    """
    return variance_scaling(shape, 2, "fan_in", "uniform", **options)


def lecun_uniform(shape: Shape, **options: Unpack[Options]) -> Array:
    """LeCun initialisation: uniform, with variance `1 / fan_in`.

    Args:
        shape: The shape of the array.
        **options: `seed`, `dtype`, `in_axis` and `out_axis`, as for `variance_scaling`.

    Returns:
        A new array.
    """
    return variance_scaling(shape, 1, "fan_in", "uniform", **options)


def sigmoid_uniform(shape: Shape, **options: Unpack[Options]) -> Array:
    """Four times `xavier_uniform`, since the sigmoid's slope at zero is a quarter.

    Args:
        shape: The shape of the array.
        **options: `seed`, `dtype`, `in_axis` and `out_axis`, as for `variance_scaling`.

    Returns:
        A new array.
    """
    return variance_scaling(shape, 16, "fan_avg", "uniform", **options)


def _sizes(shape: Any) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, Sequence | np.ndarray) else [shape]
    if not all(isinstance(size, Integral) and int(size) >= 0 for size in sizes):
        raise ShapeError(f"a weight's shape must hold non-negative ints, got {shape!r}")
    return tuple(map(int, sizes))


def _floating(dtype: Any) -> Any:
    if as_dtype(dtype) not in FLOATS:
        raise DTypeError(f"a weight must be floating, got {as_dtype(dtype)}")
    return as_dtype(dtype)
