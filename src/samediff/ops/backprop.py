"""The `*_bp` ops: the gradients of an arithmetic op, derived from that op's own definition.

Args:
    eps: The gradient with respect to the forward op's result, to whose shape it broadcasts.

Returns:
    A tuple with the gradient for each input, in that input's shape and dtype.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samediff import primitives as p
from samediff.core.dtypes import BOOL, NUMBERS
from samediff.core.errors import DTypeError
from samediff.graph_api.op import Op
from samediff.graph_api.promotion import common_type, convert, promote
from samediff.graph_api.registry import op
from samediff.ops import arithmetic
from samediff.primitives import Value
from samediff.transforms.autodiff import gradients


def _vjp(
    forward: Callable[[Sequence[Value]], Value], inputs: Sequence[Value], eps: Value
) -> tuple[Value, ...]:
    if any(x.dtype == BOOL for x in inputs):
        raise DTypeError("a bool input has no gradient")
    dtype = common_type([*inputs, eps])
    input_dtypes = [common_type(inputs) if x.weak else x.dtype for x in inputs]
    marked = [p.identity(convert(x, dtype)) for x in inputs]
    result = forward(marked)
    seed = p.broadcast_to(promote(eps, result)[0], result.shape)
    found = gradients([(result, seed)], marked, through=NUMBERS)
    return tuple(p.cast(x, input_dtype) for x, input_dtype in zip(found, input_dtypes, strict=True))


def _backprop(forward: Op[Value], python_name: str) -> Op[tuple[Value, ...]]:
    def definition(x: Value, y: Value, eps: Value) -> tuple[Value, ...]:
        return _vjp(lambda inputs: forward(inputs[0], inputs[1]), (x, y), eps)

    definition.__name__ = definition.__qualname__ = python_name
    definition.__doc__ = (
        f"The gradients of sum(eps * {forward.name}(x, y)) for x and for y, "
        "each in its input's shape and dtype."
    )
    return op(*dict.fromkeys([f"{forward.name}_bp", python_name]))(definition)


add_bp = _backprop(arithmetic.add, "add_bp")
sub_bp = _backprop(arithmetic.sub, "sub_bp")
rsub_bp = _backprop(arithmetic.rsub, "rsub_bp")
mul_bp = _backprop(arithmetic.mul, "mul_bp")
div_bp = _backprop(arithmetic.div, "div_bp")
rdiv_bp = _backprop(arithmetic.rdiv, "rdiv_bp")
floor_div_bp = _backprop(arithmetic.floor_div, "floor_div_bp")
floor_mod_bp = _backprop(arithmetic.floor_mod, "floor_mod_bp")
mod_bp = _backprop(arithmetic.mod, "mod_bp")
squared_difference_bp = _backprop(arithmetic.squared_difference, "squared_difference_bp")


@op("mergeadd_bp", "merge_add_bp")
def merge_add_bp(inputs: Sequence[Value], eps: Value) -> tuple[Value, ...]:
    """The gradients of sum(eps * merge_add(inputs)) with respect to the inputs.

    Args:
        inputs: One or more tensors, which broadcast and promote.
    """
    return _vjp(arithmetic.merge_add, inputs, eps)
