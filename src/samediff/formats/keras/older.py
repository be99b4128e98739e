"""Rewrites the layers of Keras 1, of Theano and of cuDNN as those of Keras 2 on TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from samediff.core.dtypes import Array
from samediff.formats.keras.files import KerasFile
from samediff.formats.keras.specs import LayerSpec

_CLASSES = {
    **{f"{x}Convolution{n}D": f"Conv{n}D" for x in ("", "Atrous") for n in (1, 2, 3)},
    "SeparableConvolution2D": "SeparableConv2D",
    "TimeDistributedDense": "Dense",
}
_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}
_MERGES |= {"concat": "Concatenate", "dot": "Dot"}
_KEYS = {
    "atrous_rate": "dilation_rate",
    "bias": "use_bias",
    "border_mode": "padding",
    "dropout_U": "recurrent_dropout",
    "dropout_W": "dropout",
    "filter_length": "kernel_size",
    "inner_activation": "recurrent_activation",
    "length": "size",
    "nb_filter": "filters",
    "p": "rate",
    "pool_length": "pool_size",
    "sigma": "stddev",
    "stride": "strides",
    "subsample": "strides",
    "subsample_length": "strides",
    **{f"W_{x}": f"kernel_{x}" for x in ("regularizer", "constraint")},
    **{f"U_{x}": f"recurrent_{x}" for x in ("regularizer", "constraint")},
    **{f"b_{x}": f"bias_{x}" for x in ("regularizer", "constraint")},
}
_KERNEL_KEYS = "nb_row", "nb_col", "kernel_dim1", "kernel_dim2", "kernel_dim3"
_UNUSED_KEYS = "init", "inner_init", "forget_bias_init", "consume_less", "input_length"
# Keras 1 does not save the order of their axes.
_WITHOUT_ORDER = tuple(
    f"{name}{n}D"
    for name in ("Cropping", "SpatialDropout", "UpSampling", "ZeroPadding")
    for n in "23"
)
_CUDNN = {"CuDNNLSTM": "LSTM", "CuDNNGRU": "GRU"}
# A setting of ours, for a cell whose weights are in cuDNN's layout.
_IS_CUDNN = "is_cudnn"
# Where Keras 1 has each gate's arrays, for the gates in today's order.
_GATES = {"LSTMCell": (0, 2, 1, 3), "ConvLSTMCell": (0, 2, 1, 3), "GRUCell": (0, 1, 2)}


def upgrade_config(spec: LayerSpec, file: KerasFile) -> None:
    config = spec.config
    if spec.kind in _CUDNN:
        config |= {"recurrent_activation": "sigmoid", _IS_CUDNN: True}
        config |= {"reset_after": True} if spec.kind == "CuDNNGRU" else {}
        spec.kind = _CUDNN[spec.kind]
    if spec.kind == "Merge" and config.get("mode") in _MERGES:
        spec.kind = _MERGES[config["mode"]]
        axes = {"Concatenate": {"axis": "concat_axis"}, "Dot": {"axes": "dot_axes"}}
        spec.config = {key: config[key] for key in ("name", "layers") if key in config}
        spec.config |= {new: config[old] for new, old in axes.get(spec.kind, {}).items()}
    elif file.version.major < 2:
        _upgrade_keras_1(spec, file)


def _upgrade_keras_1(spec: LayerSpec, file: KerasFile) -> None:
    spec.kind = _CLASSES.get(spec.kind, spec.kind)
    if "consume_less" in spec.config:
        spec.config["implementation"] = 2 if spec.config["consume_less"] == "gpu" else 1
    config = {_KEYS.get(key, key): x for key, x in spec.config.items() if key not in _UNUSED_KEYS}
    if spec.kind != "Embedding":
        config.pop("input_dim", None)
        config |= {"units": config.pop("output_dim")} if "output_dim" in config else {}
    if size := [config.pop(key) for key in _KERNEL_KEYS if key in config]:
        config["kernel_size"] = size
    order = config.pop(
        "dim_ordering", _common_order(file.model) if spec.kind in _WITHOUT_ORDER else ""
    )
    if order:
        config["data_format"] = "channels_first" if order == "th" else "channels_last"
    if spec.kind == "ZeroPadding2D" and len(config["padding"]) == 4:
        config["padding"] = [config["padding"][:2], config["padding"][2:]]
    spec.config = config


def _common_order(item: Any) -> str:
    """The first `dim_ordering` within a configuration."""
    if isinstance(item, dict) and "dim_ordering" in item:
        return str(item["dim_ordering"])
    parts = item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
    return next(filter(None, map(_common_order, parts)), "")


def stored_count(spec: LayerSpec, count: int, file: KerasFile) -> int:
    """The number of arrays in the file for a layer that has `count` trained weights today."""
    is_by_gate = file.version.major < 2 and spec.kind in _GATES
    is_joined = spec.config.get("implementation") == 2
    return count * len(_GATES[spec.kind]) if is_by_gate and not is_joined else count


def upgrade_weights(spec: LayerSpec, arrays: Sequence[Array], file: KerasFile) -> list[Array]:
    """A layer's arrays in today's layout."""
    found = list(arrays)
    if spec.config.get(_IS_CUDNN):
        return _from_cudnn(*found, gates=len(_GATES[spec.kind]))
    kernels = {"Conv1D": 1, "Conv2D": 1, "Conv3D": 1, "Conv2DTranspose": 1, "ConvLSTMCell": 2}
    count = min(kernels.get(spec.kind, 0), len(found))
    if file.version.major < 2:
        is_channels_first = spec.config.get("data_format") == "channels_first"
        if count and is_channels_first:
            found = [x.transpose(*range(2, x.ndim), 1, 0) if x.ndim > 2 else x for x in found]
        if (order := _GATES.get(spec.kind)) and len(found) == 3 * len(order):
            found = [np.concatenate([found[3 * k + part] for k in order], -1) for part in range(3)]
        if spec.kind == "Conv1D" and count:
            # Before Keras 1.1, the kernel is (filters, channels, length, 1).
            is_older = found[0].shape[:2] != (spec.config["kernel_size"], 1)
            found[0] = found[0][..., 0].T if is_older else found[0][:, 0]
    if file.is_theano:
        # Theano convolves, where the other back ends correlate.
        found[:count] = [np.flip(x, tuple(range(x.ndim - 2))) for x in found[:count]]
    return found


def _from_cudnn(kernel: Array, recurrent: Array, bias: Array, *, gates: int) -> list[Array]:
    """cuDNN has each gate's matrix transposed in memory, and a bias for each product."""
    kernel = np.hstack([x.reshape(x.shape[::-1]).T for x in np.hsplit(kernel, gates)])
    recurrent = np.hstack([x.T for x in np.hsplit(recurrent, gates)])
    return [kernel, recurrent, bias.reshape(2, -1) if gates == 3 else bias.reshape(2, -1).sum(0)]
