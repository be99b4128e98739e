"""Image operations, with TensorFlow's meaning. Channels come last."""

from samediff.graph_api import hints as _hints
from samediff.ops.cnn.patches import extract_image_patches
from samediff.ops.images.boxes import (
    draw_bounding_boxes,
    non_max_suppression,
    soft_non_max_suppression,
)
from samediff.ops.images.colours import (
    adjust_contrast,
    adjust_hue,
    adjust_saturation,
    hsv_to_rgb,
    rgb_to_grayscale,
    rgb_to_hsv,
    rgb_to_yiq,
    rgb_to_yuv,
    yiq_to_rgb,
    yuv_to_rgb,
)
from samediff.ops.images.crops import crop_and_resize, random_crop
from samediff.ops.images.resize import image_resize

__all__ = [
    "adjust_contrast",
    "adjust_hue",
    "adjust_saturation",
    "crop_and_resize",
    "draw_bounding_boxes",
    "extract_image_patches",
    "hsv_to_rgb",
    "image_resize",
    "non_max_suppression",
    "random_crop",
    "rgb_to_grayscale",
    "rgb_to_hsv",
    "rgb_to_yiq",
    "rgb_to_yuv",
    "soft_non_max_suppression",
    "yiq_to_rgb",
    "yuv_to_rgb",
]

_hints.add_to_namespace(__name__)
