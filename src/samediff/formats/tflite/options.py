"""The tables of the builtin operators' options, by their numbers in the schema's two unions.

Where TensorFlow has the same op, an option has the name of its attribute there. A table that is not
listed has no fields, or belongs to an operator that is refused.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from samediff.formats.flat_tables import Strict, many, one


def _table(name: str, /, **fields: Any) -> type:
    """A field is given as a kind, as a list of one for a vector, or as a kind and its default."""

    def declared(spec: Any) -> Any:
        if isinstance(spec, list):
            return many(*spec)
        return one(*spec) if isinstance(spec, tuple) else one(spec)

    columns = [(field, Any, declared(spec)) for field, spec in fields.items()]
    return dataclasses.make_dataclass(f"{name}Options", columns, bases=(Strict,))


_ENUM, _INT, _LONG, _FLOAT = np.int8, np.int32, np.int64, np.float32
_OFF, _ON, _ONE, _TEXT = (np.bool_, False), (np.bool_, True), (np.int32, 1), (str, "")
_BYTES = bytes, None

_STRIDES = {"padding": _ENUM, "stride_w": _INT, "stride_h": _INT}
_DILATIONS = {"dilation_w": _ONE, "dilation_h": _ONE}
_LSTM = {"activation": _ENUM, "cell_clip": _FLOAT, "projection_clip": _FLOAT}
_CORNERS = {"align_corners": _OFF, "half_pixel_centers": _OFF}
_MASKS = {f"{x}_mask": _INT for x in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")}

OPTIONS = {
    1: _table("Conv2D", **_STRIDES, activation=_ENUM, **_DILATIONS, bias_type=_ENUM),
    2: _table("DepthwiseConv2D", **_STRIDES, multiplier=_INT, activation=_ENUM, **_DILATIONS),
    5: _table("Pool2D", **_STRIDES, filter_w=_INT, filter_h=_INT, activation=_ENUM),
    6: _table("SVDF", rank=_INT, activation=_ENUM, asymmetric=_OFF),
    7: _table("RNN", activation=_ENUM, asymmetric=_OFF),
    8: _table(
        "FullyConnected",
        activation=_ENUM,
        weights_format=_ENUM,
        keep_dims=_OFF,
        asymmetric=_OFF,
        bias_type=_ENUM,
    ),
    9: _table("Softmax", beta=_FLOAT),
    10: _table("Concatenation", axis=_INT, activation=_ENUM),
    11: _table("Add", activation=_ENUM, pot_scale_int16=_ON),
    12: _table("L2Norm", activation=_ENUM),
    13: _table("LRN", depth_radius=_INT, bias=_FLOAT, alpha=_FLOAT, beta=_FLOAT),
    14: _table("LSTM", **_LSTM, kernel_type=_ENUM, asymmetric=_OFF),
    15: _table("ResizeBilinear", new_height=_INT, new_width=_INT, **_CORNERS),
    17: _table("Reshape", new_shape=[_INT]),
    19: _table("SpaceToDepth", block_size=_INT),
    21: _table("Mul", activation=_ENUM),
    23: _table("Gather", axis=_INT, batch_dims=_INT),
    27: _table("Reducer", keep_dims=_OFF),
    28: _table("Sub", activation=_ENUM, pot_scale_int16=_ON),
    29: _table("Div", activation=_ENUM),
    30: _table("Squeeze", squeeze_dims=[_INT]),
    31: _table("SequenceRNN", time_major=_OFF, activation=_ENUM, asymmetric=_OFF),
    32: _table("StridedSlice", **_MASKS, offset=_OFF),
    35: _table("Split", num_split=_INT),
    37: _table("Cast", input_type=_ENUM, result_type=_ENUM),
    40: _table("ArgMax", result_type=_ENUM),
    49: _table("TransposeConv", **_STRIDES, activation=_ENUM, bias_type=_ENUM),
    50: _table("SparseToDense", validate_indices=_OFF),
    55: _table("Shape", result_type=_ENUM),
    57: _table("ArgMin", result_type=_ENUM),
    58: _table("FakeQuant", min=_FLOAT, max=_FLOAT, num_bits=_INT, narrow_range=_OFF),
    59: _table("Pack", count=_INT, axis=_INT),
    61: _table("OneHot", axis=_INT),
    64: _table("Unpack", num=_INT, axis=_INT),
    69: _table("BidirectionalLSTM", **_LSTM, merges=_OFF, time_major=_ON, asymmetric=_OFF),
    70: _table("BidirectionalRNN", time_major=_OFF, activation=_ENUM, merges=_OFF, asymmetric=_OFF),
    71: _table("SequenceLSTM", **_LSTM, time_major=_OFF, asymmetric=_OFF, is_diagonal=_OFF),
    74: _table("ResizeNearestNeighbor", **_CORNERS),
    75: _table("LeakyRelu", alpha=_FLOAT),
    77: _table("MirrorPad", mode=_ENUM),
    79: _table("SplitV", num_split=_INT),
    80: _table("Unique", result_type=(_ENUM, 2)),
    87: _table("ReverseSequence", seq_dim=_INT, batch_dim=_INT),
    92: _table("If", then_subgraph=_INT, else_subgraph=_INT),
    93: _table("While", cond_subgraph=_INT, body_subgraph=_INT),
    94: _table("DepthToSpace", block_size=_INT),
    101: _table("BatchMatMul", adj_x=_OFF, adj_y=_OFF, asymmetric=_OFF),
    102: _table("Cumsum", exclusive=_OFF, reverse=_OFF),
    103: _table("CallOnce", init_subgraph=_INT),
    106: _table(
        "Conv3D",
        padding=_ENUM,
        stride_d=_INT,
        stride_w=_INT,
        stride_h=_INT,
        activation=_ENUM,
        dilation_d=_ONE,
        **_DILATIONS,
    ),
    111: _table("VarHandle", container=_TEXT, shared_name=_TEXT),
    114: _table("Random", seed=_LONG, seed2=_LONG),
    115: _table("Bucketize", boundaries=[_FLOAT]),
    116: _table("Gelu", approximate=_OFF),
}
LATER_OPTIONS = {
    10: _table("StablehloPad", low=[_LONG], high=[_LONG], interior=[_LONG]),
    16: _table(
        "StablehloGather",
        offset_dims=[_LONG],
        collapsed_dims=[_LONG],
        start_index_map=[_LONG],
        index_vector_dim=_LONG,
        slice_sizes=[_LONG],
        is_sorted=_OFF,
    ),
    21: _table(
        "Composite",
        name=_TEXT,
        decomposition_subgraph=_INT,
        attributes=_BYTES,
        attributes_format=_ENUM,
        version=_INT,
    ),
}
