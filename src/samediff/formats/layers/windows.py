"""Convolution, pooling and resizing along one, two or three spatial axes.

A kernel's layout is written with "S" for its spatial axes, as "SIO" or "OIS".
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from samediff.core.errors import ShapeError
from samediff.formats.layers.axes import aligned, extent, move_axis
from samediff.formats.operands import in_dtype, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import logic, padding, searching, shapes
from samediff.ops.cnn import blocks, convolution, pooling

Pooling = Literal["max", "average"]
Margins = Sequence[Sequence[int]]

_CONVOLUTIONS = convolution.conv1d, convolution.conv2d, convolution.conv3d
_TRANSPOSED = convolution.deconv1d, convolution.deconv2d, convolution.deconv3d
_POOLINGS = {
    "max": (pooling.max_pooling1d, pooling.max_pooling2d, pooling.max_pooling3d),
    "average": (pooling.avg_pooling1d, pooling.avg_pooling2d, pooling.avg_pooling3d),
}


def spatial_axes(x: Variable, channels_first: bool) -> tuple[int, ...]:
    return tuple(range(2, rank_of(x)) if channels_first else range(1, rank_of(x) - 1))


@dataclass(frozen=True)
class Windows:
    """How a layer's windows lie on its input. Each sequence has an entry for each spatial axis."""

    size: Sequence[int]
    stride: Sequence[int]
    # "valid", "same", "causal", or the amounts before and after.
    padding: str | Margins
    dilation: Sequence[int]
    channels_first: bool

    def __post_init__(self) -> None:
        if not 1 <= len(self.size) <= 3:
            raise ShapeError(f"a window has one, two or three axes, got the size {self.size}")

    def convolve(
        self,
        x: Variable,
        kernel: Variable,
        bias: Variable | None = None,
        *,
        layout: str = "SIO",
        groups: int = 1,
    ) -> Variable:
        op = _CONVOLUTIONS[len(self.size) - 1]
        return op(x, kernel, bias, groups=groups, **self._settings(layout))

    def convolve_transposed(
        self,
        x: Variable,
        kernel: Variable,
        bias: Variable | None = None,
        *,
        layout: str = "SOI",
        output_padding: int | Sequence[int] = 0,
    ) -> Variable:
        op = _TRANSPOSED[len(self.size) - 1]
        return op(x, kernel, bias, output_padding=output_padding, **self._settings(layout))

    def convolve_depthwise(
        self, x: Variable, kernel: Variable, bias: Variable | None = None, *, layout: str = "SIO"
    ) -> Variable:
        """The kernel's O counts the multiplier. Along one axis, its layout must be "SIO"."""
        if len(self.size) == 2:
            return convolution.depth_wise_conv2d(x, kernel, bias, **self._settings(layout))
        *taps, channels, multiplier = (int(n or 0) for n in kernel.shape or ())
        grouped = kernel.reshape([*taps, 1, channels * multiplier])
        return self.convolve(x, grouped, bias, groups=channels)

    def convolve_pointwise(
        self, x: Variable, kernel: Variable, bias: Variable | None = None, *, layout: str = "SIO"
    ) -> Variable:
        """The second half of a separable convolution."""
        ones = [1] * len(self.size)
        points = Windows(ones, ones, "valid", ones, self.channels_first)
        return points.convolve(x, kernel, bias, layout=layout)

    def pool(self, x: Variable, kind: Pooling, **options: Any) -> Variable:
        return _POOLINGS[kind][len(self.size) - 1](x, self.size, **self._settings(), **options)

    def patches(self, x: Variable) -> Variable:
        """The unpadded windows of an input of fixed size: (batch, *positions, taps, channels)."""
        x = move_axis(x, 1, -1) if self.channels_first else x
        along_axes = []
        for axis, (size, stride, gap) in enumerate(
            zip(self.size, self.stride, self.dilation, strict=True), 1
        ):
            reach = extent(x, axis) - (size - 1) * gap
            along_axes.append([slice(k * gap, k * gap + reach, stride) for k in range(size)])
        taps = [x[(slice(None), *each)] for each in itertools.product(*along_axes)]
        return shapes.stack(taps, -2)

    def _settings(self, layout: str | None = None) -> dict[str, Any]:
        letters = "DHW"[-len(self.size) :]
        settings = {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}
        settings["data_format"] = f"NC{letters}" if self.channels_first else f"N{letters}C"
        return settings | ({"weights_format": layout.replace("S", letters)} if layout else {})


def global_pool(
    x: Variable,
    kind: Pooling | Literal["sum"],
    axes: Sequence[int],
    mask: Variable | None = None,
    *,
    keepdims: bool = False,
) -> Variable:
    """Reduce x over `axes`, where the mask is true. The mask has x's first axes, or size 1."""
    along: dict[str, Any] = {"axis": tuple(axes), "keepdims": keepdims}
    if mask is None:
        return {"max": x.max, "average": x.mean, "sum": x.sum}[kind](**along)
    kept = shapes.broadcast_to(aligned(mask, rank_of(x)), shapes.shape_of(x))
    if kind == "max":
        return logic.where(kept, x, -math.inf).max(**along)
    total = logic.where(kept, x, 0).sum(**along)
    return total if kind == "sum" else total / in_dtype(kept, x.dtype).sum(**along)


def zero_pad(x: Variable, margins: Margins, channels_first: bool) -> Variable:
    """Add (before, after) zeros along each spatial axis."""
    return padding.pad(x, margins, axes=spatial_axes(x, channels_first))


def crop(x: Variable, margins: Margins, channels_first: bool) -> Variable:
    return zero_pad(x, [(-before, -after) for before, after in margins], channels_first)


def upsample(x: Variable, factors: Sequence[int], channels_first: bool) -> Variable:
    """Repeat each pixel along each spatial axis."""
    if len(factors) == 1:
        return searching.repeat(x, factors[0], 2 if channels_first else 1)
    op, letters = (blocks.upsampling2d, "HW") if len(factors) == 2 else (blocks.upsampling3d, "DHW")
    return op(x, factors, data_format=f"NC{letters}" if channels_first else f"N{letters}C")
