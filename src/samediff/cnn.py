"""Convolution and pooling.

Ops that take a `data_format` have channels first by default.
"""

from samediff.graph_api import hints as _hints
from samediff.ops.cnn.blocks import (
    batch_to_space,
    depth_to_space,
    space_to_batch,
    space_to_depth,
    upsampling2d,
    upsampling3d,
)
from samediff.ops.cnn.convolution import (
    conv1d,
    conv2d,
    conv3d,
    deconv1d,
    deconv2d,
    deconv3d,
    depth_wise_conv2d,
    separable_conv2d,
)
from samediff.ops.cnn.patches import col2im, extract_image_patches, im2col
from samediff.ops.cnn.pooling import (
    avg_pooling1d,
    avg_pooling2d,
    avg_pooling3d,
    dilation2d,
    local_response_normalization,
    max_pool_with_argmax,
    max_pooling1d,
    max_pooling2d,
    max_pooling3d,
)

__all__ = [
    "avg_pooling1d",
    "avg_pooling2d",
    "avg_pooling3d",
    "batch_to_space",
    "col2im",
    "conv1d",
    "conv2d",
    "conv3d",
    "deconv1d",
    "deconv2d",
    "deconv3d",
    "depth_to_space",
    "depth_wise_conv2d",
    "dilation2d",
    "extract_image_patches",
    "im2col",
    "local_response_normalization",
    "max_pool_with_argmax",
    "max_pooling1d",
    "max_pooling2d",
    "max_pooling3d",
    "separable_conv2d",
    "space_to_batch",
    "space_to_depth",
    "upsampling2d",
    "upsampling3d",
]

_hints.add_to_namespace(__name__)
