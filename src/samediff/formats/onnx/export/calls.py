"""ONNX operators as values of the primitive graph, so that they mix freely with primitives."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NoReturn

import onnx

from samediff.core.contexts import scoped_value
from samediff.core.dtypes import DType
from samediff.formats.onnx.tensors import code_of
from samediff.ir.value import UnregisteredPrimitive, Value
from samediff.shapes.sizes import Shape


def _never_run(*arrays: Any, **attributes: Any) -> NoReturn:
    raise AssertionError("an ONNX operator is written, not run")


OPERATOR = UnregisteredPrimitive("operator", "control", _never_run, None)
# The second or a later result of an operator.
EXTRA_RESULT = UnregisteredPrimitive("extra_result", "control", _never_run, None)

_opset: ContextVar[int] = ContextVar("opset")
_is_portable = ContextVar("is_portable", default=False)

# The start of the name of one of onnxruntime's own operators.
MICROSOFT = "com.microsoft"


def opset() -> int:
    """The version of the default domain that is being written."""
    return _opset.get()


def writing_opset(version: int) -> AbstractContextManager[None]:
    return scoped_value(_opset, version)


def writing_portably(is_portable: bool) -> AbstractContextManager[None]:
    """A block in which, if `is_portable`, only the standard's operators are written."""
    return scoped_value(_is_portable, is_portable)


def has_operator(name: str) -> bool:
    if name.startswith(MICROSOFT):
        return not _is_portable.get()
    return bool(onnx.defs.has(name, opset()))


def operator(
    name: str, inputs: Sequence[Value | None], dtype: DType, shape: Shape, /, **attributes: Any
) -> Value:
    """The result of an ONNX operator, whose type the caller gives. None is an omitted input.

    A size that only the operator knows is a new `sizes.unknown()`. An attribute that is None is
    left out. Dtypes that onnxruntime lacks are widened as `dtype_legalisation.py` lists.
    """
    return operator_results(name, inputs, [(dtype, shape)], **attributes)[0]


def operator_results(
    name: str,
    inputs: Sequence[Value | None],
    types: Sequence[tuple[DType, Shape]],
    /,
    **attributes: Any,
) -> tuple[Value, ...]:
    """As `operator`, for one with several results."""
    call = {
        "name": name,
        "given": tuple(x is not None for x in inputs),
        "dtypes": tuple(dtype for dtype, _ in types),
        "settings": {key: item for key, item in attributes.items() if item is not None},
    }
    (dtype, shape), *others = types
    first = Value(OPERATOR, tuple(x for x in inputs if x is not None), dtype, tuple(shape), call)
    extras = (
        Value(EXTRA_RESULT, (first,), dtype, tuple(shape), {"position": position})
        for position, (dtype, shape) in enumerate(others, 1)
    )
    return first, *extras


def like(result: Value, name: str, /, *inputs: Value | None, **attributes: Any) -> Value:
    """An `operator` with the dtype and shape of `result`."""
    return operator(name, inputs, result.dtype, result.shape, **attributes)


def converted(x: Value, dtype: DType, **attributes: Any) -> Value:
    """ONNX's Cast as it is, without the handling of NaN and overflow that `p.cast` gets."""
    return operator("Cast", [x], dtype, x.shape, to=code_of(dtype), **attributes)
