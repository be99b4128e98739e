"""Attention. Java has the features before the time axis, and we have them after it."""

import numpy as np

from nd4j.case import Case, uniform
from nd4j.jvm import java
from samediff import nn

MASK = np.array([[1.0, 0, 1, 1, 0], [0, 1, 1, 1, 1]])
CASES = []


def attention(label, inputs, scaled, mask=None):
    is_plain = len(inputs) == 3
    name = "dotProductAttention" if is_plain else "multiHeadDotProductAttention"

    def theirs(sd, *parts):
        visible = None if mask is None else sd.constant(mask.astype(inputs[0].dtype))
        return getattr(sd.nn(), name)(*parts, visible, scaled)

    def ours(sd, *parts):
        parts, wo = [swapped(x) for x in parts[:6]], parts[6:]
        visible = mask if mask is None else mask.reshape(2, *[1] * (parts[0].ndim - 2), -1)
        if is_plain:
            return swapped(nn.dot_product_attention(*parts, visible, scaled=scaled))
        wo = wo[0].reshape((*inputs[5].shape[:2], -1))
        return swapped(nn.multi_head_dot_product_attention(*parts, wo, visible, scaled=scaled))

    CASES.append(Case(f"nn.{name}", label, inputs, theirs, ours))


def swapped(x):
    return x.transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


PLAIN = [uniform(2, 3, 4), uniform(2, 3, 5), uniform(2, 2, 5)]
WITH_HEADS = [uniform(2, 3, 2, 1), uniform(2, 3, 2, 5), uniform(2, 3, 4, 5)]
PROJECTED = [*PLAIN, uniform(3, 2, 3), uniform(3, 2, 3), uniform(3, 2, 2), uniform(6, 5)]
for label, inputs in {"plain": PLAIN, "heads": WITH_HEADS, "projected": PROJECTED}.items():
    attention(label, inputs, False)
    attention(f"{label}-scaled", inputs, True)
    attention(f"{label}-masked", inputs, False, MASK)
    attention(f"{label}-float32", [x.astype("f4") for x in inputs], True, MASK)

CASES += [
    Case(
        "nn.dotProductAttention",
        "with-weights",
        PLAIN,
        lambda sd, *a: java.DotProductAttention(sd, *a, None, False, True).outputVariables(),
        differentiable=False,
    ),
    Case(
        "nn.multiHeadDotProductAttention",
        "with-weights",
        PROJECTED,
        lambda sd, *a: java.MultiHeadDotProductAttention(
            sd, *a, None, False, True
        ).outputVariables(),
        differentiable=False,
    ),
    Case(
        "nn.dotProductAttention",
        "causal",
        [uniform(2, 4, 3) for _ in range(3)],
        ours=lambda sd, *a: nn.dot_product_attention(*a, np.tri(4, k=-1, dtype=bool)),
    ),
]
