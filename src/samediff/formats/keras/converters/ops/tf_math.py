"""The functions of `tf.math` and `tf.linalg`, and the operators of tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from samediff.core.dtypes import DIFFERENTIABLE, FLOAT32, FLOAT64, INT64, as_dtype
from samediff.core.errors import FormatError
from samediff.formats.keras.converters.ops.arrays import cast
from samediff.formats.keras.converters.ops.calls import converts_tf_functions
from samediff.formats.keras.converters.single_nodes import as_tensor, dtype_among, run_op
from samediff.formats.layers.normalisation import unit_length
from samediff.formats.tensorflow.converters.operands import conjugated, transposed
from samediff.graph_api.variable import Variable
from samediff.ops import activations, arithmetic, distribution_functions, norms, reductions

# Each of these is the op of the same name, in camel case.
_UNARY = """
    acos acosh asin asinh atan atanh ceil conj cos cosh digamma erf erfc exp expm1 floor imag
    is_finite is_inf is_nan lgamma log log1p logical_not real reciprocal rint round rsqrt sigmoid
    sign sin sinh softplus sqrt square tan tanh
"""
_BINARY = """
    add equal greater greater_equal less less_equal logical_and logical_or maximum minimum not_equal
    pow squared_difference xdivy xlog1py xlogy
"""
_OTHER_BINARY = {
    "__operators__.add": "AddV2",
    "bitwise.bitwise_and": "BitwiseAnd",
    "bitwise.bitwise_or": "BitwiseOr",
    "bitwise.bitwise_xor": "BitwiseXor",
    "compat.v1.div": "Div",
    "math.divide_no_nan": "DivNoNan",
    "math.floordiv compat.v1.floor_div": "FloorDiv",
    "math.floormod math.mod": "FloorMod",
    "math.logical_xor": "NotEqual",
    "math.multiply": "Mul",
    "math.multiply_no_nan": "MulNoNan",
    "math.subtract": "Sub",
    "realdiv": "RealDiv",
}
_REDUCTIONS = "all", "any", "euclidean_norm", "max", "mean", "min", "prod", "sum"


def alike(*values: Any) -> list[Any]:
    """Tensors of one dtype, which numbers take from the others."""
    return [as_tensor(x, dtype_among(values)) for x in values]


def unary(op_type: str) -> Callable[..., Any]:
    return lambda x: run_op(op_type, x)


def _binary(op_type: str) -> Callable[..., Any]:
    return lambda x, y: run_op(op_type, *alike(x, y))


def _camel_case(name: str) -> str:
    return "".join(map(str.capitalize, name.split("_")))


def _reduce(op_type: str, x: Variable, axis: Any = None, keepdims: bool = False) -> Any:
    axes = list(range(x.ndim or 0)) if axis is None else axis
    return run_op(op_type, x, axes, keep_dims=keepdims)


def _along(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis=None, keepdims=False: function(x, axis, keepdims=keepdims)


def _position(op_type: str, x: Variable, axis: Any = 0, output_type: Any = INT64) -> Any:
    return run_op(op_type, x, axis, output_type=as_dtype(output_type))


def _running(op_type: str) -> Callable[..., Any]:
    return lambda x, axis=0, exclusive=False, reverse=False: run_op(
        op_type, x, axis, exclusive=exclusive, reverse=reverse
    )


def _divide(x: Any, y: Any) -> Any:
    x, y = alike(x, y)
    if x.dtype not in DIFFERENTIABLE:
        x, y = (z.astype(FLOAT32 if z.dtype.itemsize < 4 else FLOAT64) for z in (x, y))
    return x / y


def _matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Any:
    a, b = alike(a, b)
    a, b = (conjugated(a) if adjoint_a else a), (conjugated(b) if adjoint_b else b)
    a = np.swapaxes(a, -1, -2) if transpose_a or adjoint_a else a
    return a @ (np.swapaxes(b, -1, -2) if transpose_b or adjoint_b else b)


def _matvec(a: Any, b: Any, transpose_a: bool = False, adjoint_a: bool = False) -> Any:
    a, b = alike(a, b)
    return _matmul(a, b[..., None], transpose_a, adjoint_a=adjoint_a)[..., 0]


def _tensordot(a: Any, b: Any, axes: Any) -> Any:
    a, b = alike(a, b)
    return np.tensordot(a, b, axes)


def _norm(x: Any, ord: Any = "euclidean", axis: Any = None, keepdims: bool = False) -> Any:
    if ord in ("euclidean", "fro"):
        return norms.norm2(x, axis, keepdims=keepdims)
    if not isinstance(axis, list | tuple):
        return np.linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    return np.linalg.norm(x, ord, tuple(axis), keepdims)


def _normalize(x: Variable, ord: Any = "euclidean", axis: Any = None) -> Any:
    length = _norm(x, ord, axis, keepdims=True)
    return x / length, length


def _count_nonzero(
    x: Variable, axis: Any = None, keepdims: bool = False, dtype: Any = INT64
) -> Any:
    return cast((x != 0).sum(axis, keepdims=keepdims), dtype)


def _einsum(equation: str) -> Any:
    raise FormatError("Keras has not saved its operands, and cannot load this file either")


converts_tf_functions(
    {
        **{f"math.{name}": unary(_camel_case(name)) for name in _UNARY.split()},
        **{f"math.{name}": _binary(_camel_case(name)) for name in _BINARY.split()},
        **{names: _binary(op_type) for names, op_type in _OTHER_BINARY.items()},
        **{
            f"math.reduce_{x} compat.v1.math.reduce_{x}": functools.partial(_reduce, _camel_case(x))
            for x in _REDUCTIONS
        },
        "__operators__.eq": lambda x, other: run_op("Equal", *alike(x, other)),
        "__operators__.ne": lambda x, other: run_op("NotEqual", *alike(x, other)),
        "clip_by_norm": lambda t, clip_norm, axes=None: norms.clip_by_norm(t, clip_norm, axes),
        "clip_by_value": lambda t, clip_value_min, clip_value_max: run_op(
            "ClipByValue", *alike(t, clip_value_min, clip_value_max)
        ),
        "dtypes.complex": lambda real, imag: run_op("Complex", *alike(real, imag)),
        "einsum linalg.einsum": _einsum,
        "linalg.band_part": lambda x, num_lower, num_upper: run_op(
            "MatrixBandPart", x, num_lower, num_upper
        ),
        "linalg.cholesky": unary("Cholesky"),
        "linalg.cross": lambda a, b: run_op("Cross", *alike(a, b)),
        "linalg.det": unary("MatrixDeterminant"),
        "linalg.inv": lambda x, adjoint=False: run_op("MatrixInverse", x, adjoint=adjoint),
        "linalg.matmul": _matmul,
        "linalg.matrix_transpose": lambda a: transposed(a),
        "linalg.matvec": _matvec,
        "linalg.normalize": _normalize,
        "linalg.solve": lambda matrix, rhs, adjoint=False: run_op(
            "MatrixSolve", *alike(matrix, rhs), adjoint=adjoint
        ),
        "linalg.trace": lambda x: np.linalg.trace(x, dtype=x.dtype),
        "math.abs": lambda x: abs(x),
        "math.add_n": lambda inputs: arithmetic.merge_add(alike(*inputs)),
        "math.angle": unary("Angle"),
        "math.argmax compat.v1.math.argmax": functools.partial(_position, "ArgMax"),
        "math.argmin compat.v1.math.argmin": functools.partial(_position, "ArgMin"),
        "math.atan2": lambda y, x: run_op("Atan2", *alike(y, x)),
        "math.count_nonzero compat.v1.math.count_nonzero": _count_nonzero,
        "math.cumprod": _running("Cumprod"),
        "math.cumsum": _running("Cumsum"),
        "math.divide math.truediv": _divide,
        "math.erfinv": lambda x: distribution_functions.erfinv(x),
        "math.l2_normalize": lambda x, axis=None, epsilon=1e-12: unit_length(x, axis, epsilon),
        "math.log_sigmoid": lambda x: activations.log_sigmoid(x),
        "math.negative": unary("Neg"),
        "math.reciprocal_no_nan": lambda x: arithmetic.divide_no_nan(1, x),
        "math.reduce_logsumexp compat.v1.math.reduce_logsumexp": _along(reductions.log_sum_exp),
        "math.reduce_std": _along(reductions.standard_deviation),
        "math.reduce_variance": _along(reductions.variance),
        "math.scalar_mul compat.v1.math.scalar_mul": lambda scalar, x: run_op(
            "Mul", *alike(scalar, x)
        ),
        "norm compat.v1.norm": _norm,
        "tensordot": _tensordot,
        **{f"signal.{x}": unary(x.upper()) for x in ("fft", "fft2d", "ifft", "ifft2d")},
    }
)
