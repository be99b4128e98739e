"""Decoding image files, with Pillow."""

from __future__ import annotations

import io

import numpy as np

from samediff.core.dtypes import UINT8, Array
from samediff.core.errors import ArgumentError, DTypeError, ExecutionError
from samediff.core.extras import plot_module
from samediff.formats.host_ops.steps import on_host, unlisted_op
from samediff.primitives import Value

# The formats in the ONNX standard. Pillow passes some of its others to external programs.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_CHANNELS = {"RGB": 3, "BGR": 3, "Grayscale": 1}


def _decoded(stream: Array, pixel_format: str) -> Array:
    pillow = plot_module("PIL.Image", "decoding an image")
    channels = _CHANNELS[pixel_format]
    try:
        with pillow.open(io.BytesIO(stream.tobytes()), formats=_FORMATS) as image:
            image.load()
            if image.mode.startswith(("I", "F")):
                raise ExecutionError("the image has more than 8 bits for a channel")
            pixels = np.asarray(image.convert("RGB" if channels == 3 else "L"))
    except pillow.DecompressionBombError as error:
        raise ExecutionError(str(error)) from None
    except ExecutionError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError):
        return np.zeros((0, 0, channels), UINT8)
    return np.atleast_3d(pixels)[..., :: -1 if pixel_format == "BGR" else 1]


@unlisted_op
def decode_image(stream: Value, pixel_format: str = "RGB") -> Value:
    """Decode a file's bytes to (height, width, channels) pixels. A damaged file gives no pixels."""
    if stream.dtype != UINT8:
        raise DTypeError(f"an encoded image is uint8, got {stream.dtype}")
    if pixel_format not in _CHANNELS:
        raise ArgumentError(f"pixel_format must be one of {list(_CHANNELS)}, got {pixel_format!r}")
    shape = None, None, _CHANNELS[pixel_format]
    return on_host("decode_image", lambda x: _decoded(x, pixel_format), [stream], UINT8, shape)
