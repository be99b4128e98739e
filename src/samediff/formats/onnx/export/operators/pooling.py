"""Maximum and average pooling."""

from __future__ import annotations

from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import INT8, UINT8
from samediff.formats.onnx.export.calls import like, opset
from samediff.formats.onnx.export.operators.convolution import layout_of, window_attributes
from samediff.formats.onnx.export.operators.operands import UP_TO_FLOAT32, on_images
from samediff.formats.onnx.export.operators.registry import writes
from samediff.graph_api.settings import Sizes
from samediff.ops.cnn import pooling
from samediff.ops.cnn.layout import Layout
from samediff.ops.cnn.window import Slide, Window, per_axis
from samediff.primitives import Value

_DILATED_AVERAGE_FROM = 19


def _overlaps_image(slide: Slide) -> bool:
    """Whether every window has a tap in the image, and onnxruntime takes the padding."""
    if not isinstance(slide.before, int) or not isinstance(slide.after, int):
        return True  # "same", which is less than the kernel
    is_padded = slide.before or slide.after or slide.overhang != 0
    is_long = isinstance(slide.length, int) and slide.length >= slide.dilation
    assert isinstance(slide.taps, int)
    fits = max(slide.before, slide.after) < slide.taps
    return fits and (slide.dilation == 1 or is_long or not is_padded)


def _can_round_up(slide: Slide) -> bool:
    """Whether ceil mode's extra window starts in the image. If not, opsets disagree on it."""
    slack = (slide.taps - 1) * slide.dilation + 1 - slide.after - slide.stride
    if isinstance(slack, int) and slack >= 0:
        return True
    room = slide.before + slide.length - slack - slide.stride
    return isinstance(room, int) and slide.count == -(-room // slide.stride) + 1


def _attributes(
    x: Value, layout: Layout, kernel_size: Sizes, stride: Sizes | None, **settings: Any
) -> dict[str, Any] | None:
    kernel = per_axis(kernel_size, len(layout.spatial), "kernel_size")
    stride = kernel if stride is None else stride
    window = Window.over(layout.image(x), kernel, stride, **settings)
    attributes = window_attributes(window, settings["padding"])
    if attributes is None or not all(map(_overlaps_image, window.slides)):
        return None
    if all(slide.overhang == 0 for slide in window.slides):
        return attributes
    return attributes | {"ceil_mode": 1} if all(map(_can_round_up, window.slides)) else None


def _can_average(x: Value, attributes: dict[str, Any]) -> bool:
    is_known = not attributes["dilations"] or opset() >= _DILATED_AVERAGE_FROM
    return x.dtype in UP_TO_FLOAT32 and is_known


@writes(pooling.max_pooling1d, pooling.max_pooling2d, pooling.max_pooling3d)
def _max_pool(result: Value, x: Value, data_format: str, **settings: Any) -> Value | None:
    layout = layout_of(data_format)
    attributes = _attributes(x, layout, **settings)
    if attributes is None:
        return None
    highest = on_images(result, layout, "MaxPool", x, **attributes)
    if x.dtype in (INT8, UINT8):
        return highest
    if not _can_average(x, attributes):
        return None
    # onnxruntime's MaxPool ignores NaN. Clipping leaves zeros and NaN, and a mean keeps both.
    zero = p.constant(0, x.dtype)
    nan_mask = like(x, "Clip", x, zero, zero)
    return highest + on_images(result, layout, "AveragePool", nan_mask, **attributes)


@writes(pooling.avg_pooling1d, pooling.avg_pooling2d, pooling.avg_pooling3d)
def _average_pool(
    result: Value, x: Value, count_include_pad: bool, data_format: str, **settings: Any
) -> Value | None:
    layout = layout_of(data_format)
    attributes = _attributes(x, layout, **settings)
    if attributes is None or not _can_average(x, attributes):
        return None
    # The standard leaves open whether what reaches beyond the padding counts.
    if count_include_pad and "ceil_mode" in attributes:
        return None
    attributes["count_include_pad"] = int(bool(count_include_pad))
    return on_images(result, layout, "AveragePool", x, **attributes)
