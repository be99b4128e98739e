"""Calls the entries of the tables of ops.

An entry is a function with the parameters of Keras's or TensorFlow's, less those that we do not
support. It gets the op's settings and the keywords of its call by their names.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from samediff.core.dtypes import DType, as_dtype
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.constants import add_constant
from samediff.formats.keras.layer import CONVERTERS, KerasLayer
from samediff.formats.keras.specs import leaves
from samediff.formats.operands import in_dtype
from samediff.graph_api.variable import Variable

Table: TypeAlias = Mapping[str, Callable[..., Any]]

# Keras computes in 32 bits, where NumPy and our ops choose 64.
_NARROWER = {
    as_dtype(wide): as_dtype(narrow)
    for wide, narrow in (
        ("int64", "int32"),
        ("uint64", "uint32"),
        ("float64", "float32"),
        ("complex128", "complex64"),
    )
}
# These only choose an algorithm, a way to store the result, or a series of random numbers.
_IMMATERIAL = {
    *("name", "sparse", "flash_attention", "is_stable", "optimize", "sorted", "stable"),
    *(
        "synchronized",
        "seed",
        "validate_indices",
        "bad_indices_policy",
        "dtype_hint",
        "partition_strategy",
        "use_cudnn_on_gpu",
    ),
}
# The keywords of TensorFlow 1 that its functions still take.
_DEPRECATED = {
    "keep_dims": "keepdims",
    **dict.fromkeys(("dim", "dimension", "reduction_indices", "squeeze_dims"), "axis"),
}


def _call(function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """A keyword that the function lacks is refused, unless it is None, false or immaterial."""
    signature = inspect.signature(function)
    takes_any = any(x.kind is x.VAR_KEYWORD for x in signature.parameters.values())
    taken = {key: x for key, x in keywords.items() if takes_any or key in signature.parameters}
    for key, value in keywords.items():
        if not (key in taken or key in _IMMATERIAL or value is None or value is False):
            raise UnsupportedError(f"the argument {key!r} is not supported")
    try:
        signature.bind(*args, **taken)
    except TypeError as error:
        raise FormatError(f"its arguments do not fit it: {error}") from None
    return function(*args, **taken)


def _keywords_of(layer: KerasLayer) -> dict[str, Any]:
    return {key: layer.argument(None, key) for key in layer.kwargs}


def _is_literal(item: Any) -> bool:
    """Whether this is an array, or a list of numbers that stands for one."""
    if isinstance(item, list | tuple):
        return bool(item) and all(isinstance(x, int | float) for x in leaves(item))
    return isinstance(item, np.ndarray)


def converts_keras_ops(table: Table) -> None:
    """Add the entries for classes of `keras.ops`."""
    for name, function in table.items():
        CONVERTERS[f"ops.{name}"] = functools.partial(keras_op, function)


def converts_tf_functions(table: Table) -> None:
    """Add the entries for functions of TensorFlow. A key has all of one's names, less "tf."."""
    for names, function in table.items():
        for name in names.split():
            CONVERTERS[f"tf.{name}"] = functools.partial(_tf_function, function)


def _tf_function(function: Callable[..., Any], layer: KerasLayer) -> Any:
    layer.ignore("function")
    keywords = _keywords_of(layer)
    for old, new in _DEPRECATED.items():
        if keywords.get(old) is not None:
            keywords[new] = keywords.pop(old)
    # None always asks for the default.
    given = {key: x for key, x in keywords.items() if x is not None}
    return _with_masks(layer, leaves(_call(function, layer.args, given)))


def keras_op(function: Callable[..., Any], layer: KerasLayer) -> Any:
    settings = {key: layer.take(key) for key in layer.config if layer.has(key) or key == "dtype"}
    keywords = settings | _keywords_of(layer)
    operands = leaves([layer.args, layer.kwargs])
    if not any(isinstance(x, Variable) for x in operands):
        raise FormatError("none of its arguments is a tensor")
    # 64 bits are kept only where the model has asked for them.
    asked = {x.dtype for x in operands if isinstance(x, Variable | np.ndarray)}
    if isinstance(dtype := keywords.get("dtype"), str):
        asked.add(as_dtype(dtype))

    def narrowed(dtype: DType) -> DType:
        return dtype if dtype in asked else _NARROWER.get(dtype, dtype)

    def operand(item: Any) -> Any:
        if _is_literal(item):
            array = np.asarray(item)
            return add_constant(layer.graph, array.astype(narrowed(array.dtype)))
        return type(item)(map(operand, item)) if isinstance(item, list | tuple) else item

    keywords |= {key: operand(x) for key, x in layer.kwargs.items()}
    found = _call(function, list(map(operand, layer.args)), keywords)
    return _with_masks(layer, [in_dtype(x, narrowed(x.dtype)) for x in leaves(found)])


def _with_masks(layer: KerasLayer, results: list[Variable]) -> list[Variable]:
    """An op drops masks, unless it returns its very input, as a cast to the same dtype does."""
    layer.output_mask = list(map(layer.mask_of, results))
    return results
