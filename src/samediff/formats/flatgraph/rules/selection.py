"""Writes `select` so that Java can differentiate it, which it cannot do for ND4J's own op.

That takes a dozen ops, so it is done only within layers and losses.
"""

from __future__ import annotations

import numpy as np

from samediff.core.dtypes import BOOL, FLOAT32, FLOAT64, DType
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.rules.table import rule
from samediff.formats.flatgraph.workarounds import plus, times
from samediff.primitives import BROADCAST, Value

_LAYERS = {
    *("relu_layer", "prelu", "crelu", "dot_product_attention", "multi_head_dot_product_attention"),
    *("sparse_softmax_cross_entropy_loss_with_logits", "weighted_cross_entropy_with_logits"),
}
# ND4J's number for the condition.
_IS_NAN = 9


@rule("select")
def _select(out: Emitter, value: Value, condition: Ref, x: Ref, y: Ref) -> Ref:
    dtype, name = value.dtype, value.blame.op if value.blame else ""
    selected = out.op("select", [condition, x, y], dtype)
    is_trained = name in _LAYERS or name.endswith("_loss")
    if not is_trained or dtype not in (FLOAT32, FLOAT64) or 0 in value.shape:
        return selected
    # Java does not differentiate through a bool. This term restores the NaNs that are selected.
    is_number = out.op("boolean_not", [out.op("isnan", [selected], BOOL)], BOOL)
    result, others = _nan_unless(out, is_number, dtype), out.op("boolean_not", [condition], BOOL)
    for part, source, kept in zip((x, y), value.inputs[1:], (condition, others), strict=True):
        if not _is_zero(source):
            result = plus(out, result, _zero_unless(out, kept, part))
    return result


def _is_zero(value: Value) -> bool:
    known = (value.inputs[0] if value.primitive is BROADCAST else value).known_value
    return known is not None and bool(np.all(known == 0))


def _nan_unless(out: Emitter, condition: Ref, dtype: DType) -> Ref:
    """0 where the condition holds, and elsewhere NaN."""
    return out.op("divide", [out.constant(0, dtype), out.cast(condition, dtype)], dtype)


def _zero_unless(out: Emitter, condition: Ref, x: Ref) -> Ref:
    """x where the condition holds and x is not NaN, and elsewhere 0."""
    # The sum broadcasts, and Java cannot differentiate `broadcast_to`.
    if x.producer is not None and x.producer.node.op_name == "broadcast_to":
        x = x.producer.inputs[0]
    marked = plus(out, x, _nan_unless(out, condition, x.dtype))
    fields = {"mode": _IS_NAN, "compare": 0.0}
    result = out.op("cas", [marked], x.dtype, floats=[0.0, 0.0, 0.0, _IS_NAN], properties=fields)
    # Java's gradient of this `cas` reaches every element.
    return times(out, result, condition)
