"""Padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from samediff import primitives as p
from samediff.core.errors import ShapeError
from samediff.graph_api.promotion import convert
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import Axes, Sizes, read_axes, read_sizes, require_literal
from samediff.primitives import Value
from samediff.shapes import guards
from samediff.shapes.sizes import Size

PadMode: TypeAlias = Literal["constant", "reflect", "symmetric", "edge", "wrap"]


@op("pad", tensorflow=("Pad", "PadV2", "MirrorPad"), onnx="Pad")
@takes_complex
def pad(
    x: Value,
    padding: Sizes | Sequence[Sizes],
    mode: PadMode = "constant",
    constant: Value | None = None,
    *,
    axes: Axes = None,
) -> Value:
    """Pad or crop x, as NumPy's `pad` does.

    Args:
        padding: A (before, after) pair for each of `axes`, one pair for all, or one width. A
            negative width crops, before anything is added.
        mode: "constant", "reflect", "symmetric", "edge" or "wrap".
        constant: The scalar that "constant" pads with; by default 0. It takes the dtype of x.
        axes: The axes to pad; by default all.

    Returns:
        The padded tensor.

    Examples:
        >>> samediff.execute("pad", np.array([1, 2, 3]), (1, 2), "edge")
        array([1, 1, 2, 3, 3, 3])
    """
    require_literal(mode, PadMode, "mode")
    if constant is not None and not guards.equal(constant.size, 1, assume=True):
        raise ShapeError(f"the constant must be a scalar, got {guards.show_shape(constant.shape)}")
    chosen = read_axes(axes, x.ndim)
    starts: list[Size] = [0] * x.ndim
    shape = list(x.shape)
    for axis, (before, after) in zip(chosen, read_pairs(padding, len(chosen)), strict=True):
        shape[axis] = before + x.shape[axis] + after
        x = _cropped(x, axis, _crop_width(before), _crop_width(after))
        starts[axis] = before + _crop_width(before)
    if mode == "constant":
        return _pad_constant(x, starts, shape, constant)
    for axis in chosen:
        x = _pad_from_input(x, axis, starts[axis], shape[axis], mode)
    return x


def read_pairs(padding: Sizes | Sequence[Sizes], count: int) -> list[tuple[Size, Size]]:
    if isinstance(padding, Value):
        flat = p.read_sizes(p.reshape(p.broadcast_to(padding, (count, 2)), (2 * count,)))
        return list(zip(flat[::2], flat[1::2], strict=True))
    items = list(padding) if isinstance(padding, Sequence) else [padding]
    rows = [read_sizes(item, "the padding") for item in items]
    if items and not any(isinstance(x, Sequence) or getattr(x, "ndim", 0) for x in items):
        rows = [[width for row in rows for width in row]]
    if len(rows) not in (1, count) or any(len(row) not in (1, 2) for row in rows):
        raise ShapeError(f"the padding must be one (before, after) pair, or {count} of them")
    return [(row[0], row[-1]) for row in (rows * count if len(rows) == 1 else rows)]


def _crop_width(width: Size) -> Size:
    """How much a width crops."""
    return guards.if_at_most(0, width, lambda: 0, lambda: -width, assume=True)


def _cropped(x: Value, axis: int, front: Size, back: Size) -> Value:
    if not guards.at_most(front + back, x.shape[axis], assume=True):
        raise ShapeError(
            f"cannot crop {guards.show(front + back)} from a size of {guards.show(x.shape[axis])}"
        )
    return p.narrow(x, axis, front, x.shape[axis] - front - back)


def _pad_constant(x: Value, starts: list[Size], shape: list[Size], constant: Value | None) -> Value:
    if tuple(shape) == x.shape:
        return x
    embedded = p.pad(x, starts, [1] * x.ndim, shape)
    if constant is None:
        return embedded
    inside = p.constant(True)
    for axis, (start, own, size) in enumerate(zip(starts, x.shape, shape, strict=True)):
        if own != size:
            at = p.positions_along(size, axis, x.ndim) - p.from_sizes(start)
            inside = inside & (at >= 0) & (at < p.from_sizes(own))
    return p.select(inside, embedded, p.reshape(convert(constant, x.dtype), ()))


def _pad_from_input(x: Value, axis: int, start: Size, size: Size, mode: PadMode) -> Value:
    """Pad one axis with elements of x. Each position is mapped into x, so no index is invalid."""
    if size == x.shape[axis]:
        return x
    if guards.equal(x.shape[axis], 0, assume=False):
        if guards.equal(size, 0, assume=True):
            return x
        raise ShapeError(f"axis {axis} is empty, so only a constant can pad it")
    at, length = p.iota(size) - p.from_sizes(start), p.from_sizes(x.shape[axis])
    if mode == "edge":
        source = p.minimum(p.maximum(at, 0), length - 1)
    elif mode == "wrap":
        source = p.floor_mod(at, length)
    else:
        period = length * 2 if mode == "symmetric" else p.maximum(length * 2 - 2, 1)
        phase = p.floor_mod(at, period)
        source = p.minimum(phase, period - phase - int(mode == "symmetric"))
    return p.gather(x, source, axis)
