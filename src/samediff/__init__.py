"""Typed computation graphs with exact gradients, compiled to native code through LLVM.

Build a graph with `SameDiff`, or read one from a file with `load`. The general ops are functions of
this module, and the others are in namespaces such as `samediff.nn` and `samediff.math`.
"""

import importlib as _importlib
import typing as _typing

from samediff import bitwise, cnn, fft, image, linalg, loss, math, nn, random, rnn
from samediff.core.errors import (
    AllocationError,
    ArgumentError,
    ClusterError,
    DeviceError,
    DivisionByZeroError,
    DTypeError,
    ExecutionError,
    FeedError,
    FormatError,
    GradientError,
    GraphError,
    LimitError,
    ModelNotFoundError,
    NonFiniteError,
    OutOfRangeError,
    SameDiffError,
    SaveError,
    ShapeError,
    UnknownNameError,
    UnsupportedError,
)
from samediff.core.limits import Limits, get_limits, set_limits
from samediff.core.settings import get_num_threads, set_num_threads
from samediff.editing import Match, Pattern
from samediff.facade import SameDiff, load
from samediff.graph_api import hints as _hints
from samediff.graph_api.control import cond, scan, while_loop
from samediff.graph_api.op import Op
from samediff.graph_api.registry import execute, get_op, list_ops, op
from samediff.graph_api.tensor_array import TensorArray
from samediff.graph_api.variable import Variable
from samediff.ops.arithmetic import (
    floor_mod as scalar_floor_mod,
    maximum as scalar_max,
    minimum as scalar_min,
)
from samediff.ops.bits import bitcast
from samediff.ops.checks import checked
from samediff.ops.conditions import match_condition, match_condition_count, replace_where
from samediff.ops.creation import arange as range, fill, linspace, ones_like, scalar_set, zeros_like
from samediff.ops.cumulative import cumprod, cumsum, reduce_prod as prod
from samediff.ops.derivatives import stop_gradient
from samediff.ops.einsum import einsum, tensor_mmul
from samediff.ops.indexing import gather, slice_block as slice, strided_slice
from samediff.ops.logic import eq, gt, gte, lt, lte, neq, where
from samediff.ops.lookups import gather_nd, one_hot, take_along_axis
from samediff.ops.norms import norm1, norm2, normmax, squared_norm
from samediff.ops.ordering import argsort, nonzero, sort, top_k, unique
from samediff.ops.products import batch_mmul, dot, matmul, matmul as mmul
from samediff.ops.rearranging import reverse, roll, tile
from samediff.ops.reductions import (
    argmax,
    argmin,
    reduce_all as all,
    reduce_any as any,
    reduce_max as max,
    reduce_mean as mean,
    reduce_min as min,
    reduce_sum as sum,
    standard_deviation,
    variance,
)
from samediff.ops.scatters import (
    scatter_add,
    scatter_div,
    scatter_max,
    scatter_min,
    scatter_mul,
    scatter_nd,
    scatter_nd_add,
    scatter_nd_update,
    scatter_sub,
    scatter_update,
    scatter_update_along,
)
from samediff.ops.segments import (
    dynamic_partition,
    dynamic_stitch,
    invert_permutation,
    segment_max,
    segment_mean,
    segment_min,
    segment_prod,
    segment_sum,
    unsorted_segment_max,
    unsorted_segment_mean,
    unsorted_segment_min,
    unsorted_segment_prod,
    unsorted_segment_sqrt_n,
    unsorted_segment_sum,
)
from samediff.ops.sequences import reverse_sequence, sequence_mask
from samediff.ops.shapes import (
    broadcast_dynamic_shape,
    broadcast_to,
    cast_to,
    concat,
    expand_dims,
    flatten,
    flatten_2d,
    identity,
    is_numeric_tensor,
    rank,
    reshape,
    shape_of as shape,
    size_at,
    size_of as size,
    split,
    squeeze,
    stack,
    transpose,
    transpose as permute,
    unstack,
)
from samediff.runtime.function import Function

# These are imported on first use, since a program that only runs a model needs none of them.
if _typing.TYPE_CHECKING:
    from samediff import inspection, testing, training
else:

    def __getattr__(name: str) -> object:
        if name not in ("inspection", "testing", "training"):
            _hints.missing_from_module("samediff", name)
        return _importlib.import_module(f"samediff.{name}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

    _hints.add_to_namespaces()


__all__ = [
    "AllocationError",
    "ArgumentError",
    "ClusterError",
    "DTypeError",
    "DeviceError",
    "DivisionByZeroError",
    "ExecutionError",
    "FeedError",
    "FormatError",
    "Function",
    "GradientError",
    "GraphError",
    "LimitError",
    "Limits",
    "Match",
    "ModelNotFoundError",
    "NonFiniteError",
    "Op",
    "OutOfRangeError",
    "Pattern",
    "SameDiff",
    "SameDiffError",
    "SaveError",
    "ShapeError",
    "TensorArray",
    "UnknownNameError",
    "UnsupportedError",
    "Variable",
    "all",
    "any",
    "argmax",
    "argmin",
    "argsort",
    "batch_mmul",
    "bitcast",
    "bitwise",
    "broadcast_dynamic_shape",
    "broadcast_to",
    "cast_to",
    "checked",
    "cnn",
    "concat",
    "cond",
    "cumprod",
    "cumsum",
    "dot",
    "dynamic_partition",
    "dynamic_stitch",
    "einsum",
    "eq",
    "execute",
    "expand_dims",
    "fft",
    "fill",
    "flatten",
    "flatten_2d",
    "gather",
    "gather_nd",
    "get_limits",
    "get_num_threads",
    "get_op",
    "gt",
    "gte",
    "identity",
    "image",
    "inspection",
    "invert_permutation",
    "is_numeric_tensor",
    "linalg",
    "linspace",
    "list_ops",
    "load",
    "loss",
    "lt",
    "lte",
    "match_condition",
    "match_condition_count",
    "math",
    "matmul",
    "max",
    "mean",
    "min",
    "mmul",
    "neq",
    "nn",
    "nonzero",
    "norm1",
    "norm2",
    "normmax",
    "one_hot",
    "ones_like",
    "op",
    "permute",
    "prod",
    "random",
    "range",
    "rank",
    "replace_where",
    "reshape",
    "reverse",
    "reverse_sequence",
    "rnn",
    "roll",
    "scalar_floor_mod",
    "scalar_max",
    "scalar_min",
    "scalar_set",
    "scan",
    "scatter_add",
    "scatter_div",
    "scatter_max",
    "scatter_min",
    "scatter_mul",
    "scatter_nd",
    "scatter_nd_add",
    "scatter_nd_update",
    "scatter_sub",
    "scatter_update",
    "scatter_update_along",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_prod",
    "segment_sum",
    "sequence_mask",
    "set_limits",
    "set_num_threads",
    "shape",
    "size",
    "size_at",
    "slice",
    "sort",
    "split",
    "squared_norm",
    "squeeze",
    "stack",
    "standard_deviation",
    "stop_gradient",
    "strided_slice",
    "sum",
    "take_along_axis",
    "tensor_mmul",
    "testing",
    "tile",
    "top_k",
    "training",
    "transpose",
    "unique",
    "unsorted_segment_max",
    "unsorted_segment_mean",
    "unsorted_segment_min",
    "unsorted_segment_prod",
    "unsorted_segment_sqrt_n",
    "unsorted_segment_sum",
    "unstack",
    "variance",
    "where",
    "while_loop",
    "zeros_like",
]

__version__ = "0.1.0"
