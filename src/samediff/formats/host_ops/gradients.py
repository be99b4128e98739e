"""Ops that attach a model file's own gradient rules to values that are already computed."""

from __future__ import annotations

from collections.abc import Sequence

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64
from samediff.core.errors import GradientError
from samediff.formats.host_ops.steps import unlisted_op
from samediff.graph_api.subgraphs import Subgraph
from samediff.ir.value import Gradients, Value
from samediff.primitives.markers import UsersRule
from samediff.shapes import guards
from samediff.shapes.sizes import Size


@unlisted_op
def custom_gradient(
    results: Sequence[Value], inputs: Sequence[Value], rule: Subgraph, outer: Sequence[Value]
) -> list[Value]:
    """The results, differentiated by `rule`, which maps their cotangents to those of `inputs`."""
    count = len(inputs)
    if len(rule.results) != count:
        raise GradientError(f"the rule gives {len(rule.results)} gradients for {count} inputs")

    # A loop's gradient rebuilds its body, so the rule takes its values as arguments.
    def pull_back(cotangents: Sequence[Value], values: Sequence[Value]) -> Gradients:
        gradients = map(_checked_gradient, rule(cotangents, values[count:]), values)
        return [*gradients, *[None] * len(outer)]

    if len(results) == 1:
        single = UsersRule(lambda g, _, *x: pull_back([g], x))
        return [p.custom_vjp(results[0], [*inputs, *outer], single)]

    # A rule need not be linear (it may clip by a global norm), so it must see all the cotangents at
    # once. They are concatenated into one vector, whose forward value is never computed.
    joined = p.concat([p.reshape(p.cast(x, FLOAT64), (x.size,)) for x in results], 0)
    joined = p.custom_vjp(
        joined, [*inputs, *outer], UsersRule(lambda g, _, *x: pull_back(_split_like(g, results), x))
    )
    pairs = zip(results, _split_like(joined, results), strict=True)
    return [p.custom_vjp(x, [part], lambda g, *_: [g]) for x, part in pairs]


def _checked_gradient(gradient: Value, x: Value) -> Value:
    if not guards.same_shape(gradient.shape, x.shape):
        shapes = guards.show_shape(gradient.shape), guards.show_shape(x.shape)
        raise GradientError("the rule gives shape {} for an input of shape {}".format(*shapes))
    return p.cast(gradient, x.dtype)


def _split_like(vector: Value, templates: Sequence[Value]) -> list[Value]:
    parts = []
    start: Size = 0
    for x in templates:
        parts.append(p.cast(p.reshape(p.narrow(vector, 0, start, x.size), x.shape), x.dtype))
        start = start + x.size
    return parts


@unlisted_op
def unread_gradient(
    x: Value, inputs: Sequence[Value] = (), reason: str = "the file does not hold its rule"
) -> Value:
    """x, but differentiating through it raises, because the model's own rule could not be read."""

    def refuse(*_: Value) -> Gradients:
        raise GradientError(
            f"the model has a custom gradient here, but {reason}. Load a SavedModel that holds "
            "the rule, or use sd.replace to put in this node's place an op with that gradient, "
            "or its first input for the plain derivative"
        )

    return p.custom_vjp(x, [x, *inputs], refuse)
