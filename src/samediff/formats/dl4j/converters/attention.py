"""The attention layers and vertex, whose sequences are (batch, features, time)."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samediff.formats.dl4j.layer import Dl4jLayer, converts
from samediff.formats.dl4j.layouts import masked
from samediff.formats.layers.axes import extent, move_axis
from samediff.formats.operands import iota
from samediff.graph_api.control import scan
from samediff.graph_api.variable import Variable
from samediff.ops import attention, creation, layers, logic, shapes

_Attend = Callable[[Variable, Variable, Variable, Variable | None], Variable]


def _attention(layer: Dl4jLayer, *sizes: int) -> _Attend:
    """Takes the projections, for queries, keys and values of these sizes.

    The function works on sequences of shape (batch, time, features).
    """
    heads, size = layer.take("nheads"), layer.take("headSize")
    projections = []
    if layer.take("projectInput"):
        for name, features in zip(("Wq", "Wk", "Wv"), sizes, strict=True):
            projections.append(layer.weight(name, [heads, size, features]).swapaxes(1, 2))
        joined = layer.weight("Wo", [heads * size, layer.take("nout")])
        projections.append(joined.reshape([heads, size, layer.take("nout")]))

    def attend(q: Variable, k: Variable, v: Variable, mask: Variable | None) -> Variable:
        visible = None if mask is None else shapes.expand_dims(mask, 1)
        if projections:
            return attention.multi_head_dot_product_attention(q, k, v, *projections, visible)
        return attention.dot_product_attention(q, k, v, visible)

    return attend


@converts("SelfAttentionLayer")
def _self_attention(layer: Dl4jLayer) -> Variable:
    x = layer.input(0).swapaxes(1, 2)
    return _attention(layer, *[layer.take("nin")] * 3)(x, x, x, layer.mask).swapaxes(1, 2)


@converts("LearnedSelfAttentionLayer")
def _learned_self_attention(layer: Dl4jLayer) -> Variable:
    x, features, count = layer.input(0).swapaxes(1, 2), layer.take("nin"), layer.take("nqueries")
    learned = layer.weight("Q", [1, features, count]).swapaxes(1, 2)
    queries = shapes.broadcast_to(learned, [extent(x, 0), count, features])
    layer.output_mask = None
    return _attention(layer, *[features] * 3)(queries, x, x, layer.mask).swapaxes(1, 2)


@converts("RecurrentAttentionLayer")
def _recurrent_attention(layer: Dl4jLayer) -> Variable:
    """Each step but the first attends to the whole input, with the last output as its query."""
    layer.ignore("timeSteps")
    x, features, size = layer.input(0).swapaxes(1, 2), layer.take("nin"), layer.take("nout")
    kernel, recurrent = layer.weight("W", [features, size]), layer.weight("RW", [size, size])
    attend, activation = _attention(layer, size, features, features), layer.activation()
    projected = layers.linear(x, kernel, layer.bias(size)).swapaxes(0, 1)

    def step(last: Variable, now: Sequence[Variable]) -> tuple[Variable, Variable]:
        attended = attend(shapes.expand_dims(last, 1), x, x, layer.mask)[:, 0]
        output = activation(now[0] + logic.where(now[1], attended @ recurrent, 0))
        return output, output

    steps = projected, iota(x, extent(x, 1)) > 0
    return move_axis(scan(step, creation.zeros_like(projected[0]), steps)[1], 0, 2)


@converts("AttentionVertex")
def _attention_vertex(layer: Dl4jLayer) -> Variable:
    layer.ignore("name", "dataType")
    attend = _attention(layer, *map(layer.take, ("ninQueries", "ninKeys", "ninValues")))
    queries, keys, values = (layer.input(k).swapaxes(1, 2) for k in range(3))
    masks = [each for each in layer.masks[1:] if each is not None]
    visible = masks[0] & masks[-1] if masks else None
    return masked(attend(queries, keys, values, visible).swapaxes(1, 2), layer.mask)
