"""The backward ops of reductions."""

from __future__ import annotations

from typing import Any

from samediff.formats.backward import vjp
from samediff.formats.flatgraph.call import ALL_AXES, Call
from samediff.formats.flatgraph.operations.table import reads

_KINDS = ("sum", "prod", "max", "min", "mean", "sqnorm", "norm1", "norm2")
_FORWARD = {f"reduce_{kind}_bp": f"reduce_{kind}" for kind in _KINDS}
_FORWARD |= {"reduce_norm_max_bp": "reduce_normmax", "reduce_dot_bp": "dot"}
_FORWARD |= {"reduce_variance_bp": "var", "reduce_stdev_bp": "std"}


@reads(*_FORWARD)
def _reduction_backward(call: Call) -> Any:
    """The inputs are the operands, the gradient of the result, and maybe the axes."""
    name, node = _FORWARD[call.op_type], call.node
    *operands, grad, axis = call.operands(3 if name == "dot" else 2, 1)
    if axis is None and node.ints not in ([], [ALL_AXES]):
        axis = tuple(node.ints)
    is_corrected = any((node.bools or node.floats)[1:2])
    settings = {"ddof": int(is_corrected)} if name in ("var", "std") else {}

    def forward(*sources: Any) -> Any:
        # ND4J takes the gradient with or without the reduced axes, whatever its flag says.
        result = call.add(name, *sources, axis=axis, **settings)
        return call.add("reshape", result, call.add("shape_of", grad)).astype(grad.dtype)

    return tuple(vjp(forward, grad, *operands))
