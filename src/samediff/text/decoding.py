"""The compiled step that reads further tokens of a sequence, given its KV cache.

It is derived from the model's own graph, so it shares its weights and follows its edits.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOAT32, INT64, Array
from samediff.core.errors import GraphError
from samediff.core.origin import current_origin
from samediff.formats.decoders.builder import HIDDEN, INPUT, LENGTH, LOGITS, POSITIONS
from samediff.formats.decoders.description import DecoderConfig
from samediff.graph.graph import Definition, Graph, Input, Node, StaticType, Tensor, toposort_nodes
from samediff.ops.attention import causal_attention
from samediff.primitives import Value
from samediff.runtime.function import Function
from samediff.shapes import sizes
from samediff.text.rounding import has_blocks, with_rounding


def _positions(ids: Value, start: Value) -> Value:
    return p.iota(ids.shape[1]) + start


def _last_position(x: Value) -> Value:
    return p.narrow(x, 1, x.shape[1] - 1, 1)


def _append(
    cache: Value, keys: Value, values: Value, start: Value, slot: int, window: int | None
) -> list[Value]:
    """The cache with new keys and values from `start` on, and those that the new queries see."""
    (first,), (_, groups, count, size) = p.read_sizes(start), keys.shape
    # Both are written before either is read, or the older cache would have to be kept.
    for number, new in enumerate((keys, values), slot):
        cache = p.update_slice(cache, new, [number, 0, first, 0], [1] * 4)
    earlier = first if window is None else sizes.minimum(first, window - 1)
    shape = 1, groups, earlier + count, size
    seen = (
        p.strided_slice(cache, [slot + i, 0, first - earlier, 0], [1] * 4, shape) for i in (0, 1)
    )
    return [cache, *seen]


_POSITIONS, _LAST = Definition("positions", _positions), Definition("last_position", _last_position)
_APPEND = Definition("append_to_cache", _append)


class DecodingStep:
    def __init__(self, graph: Graph, config: DecoderConfig) -> None:
        self._graph = graph
        nodes = toposort_nodes([graph.find(LOGITS)])
        slots = 2 * sum(x.definition is causal_attention.definition for x in nodes)
        if not slots:
            raise GraphError("the model's graph has no causal_attention, so it cannot generate")
        self._shape = slots, config.kv_heads, config.head_size
        ids = self._feed(INPUT, StaticType(INT64, (1, sizes.unknown())))
        start, total = (self._feed(name, StaticType(INT64, ())) for name in ("start", LENGTH))
        shape = slots, config.kv_heads, sizes.unknown(), config.head_size
        cache = self._feed("cache", StaticType(FLOAT32, shape))
        outputs = self._rewritten(nodes, ids, start, total, cache)
        self.function = Function(graph, [ids, start, total, cache], outputs, None, donate=[cache])

    @classmethod
    def of(cls, graph: Graph, config: DecoderConfig) -> DecodingStep:
        """The graph's step, which an edit of the graph drops."""
        step: DecodingStep | None = graph.compiled.get(__name__)
        return step or graph.compiled.setdefault(__name__, cls(graph, config))

    def new_cache(self, capacity: int) -> Array:
        """Keys and values of shape (2 * layers, groups, capacity, head size)."""
        slots, groups, size = self._shape
        return np.empty((slots, groups, capacity, size), FLOAT32)

    def __call__(self, ids: Array, start: int, total: int, cache: Array) -> tuple[Array, Array]:
        """The last token's logits, and the cache, which must have room from `start` on."""
        assert 0 <= start < start + len(ids) <= cache.shape[2]
        logits, cache = self.function(ids[None], np.array(start), np.array(total), cache)
        return logits[0, 0], cache

    def _feed(self, name: str, static: StaticType) -> Tensor:
        return Tensor(self._graph, name, "placeholder", static, current_origin())

    def _add(self, definition: Definition, **given: Tensor | int | None) -> Sequence[Tensor]:
        inputs = {name: x for name, x in given.items() if isinstance(x, Tensor)}
        arguments = given | {name: Input(i) for i, name in enumerate(inputs)}
        node = Node(definition, tuple(inputs.values()), arguments, current_origin())
        count = 3 if definition is _APPEND else 1
        unknown = StaticType(INT64 if definition is _POSITIONS else FLOAT32, None)
        node.outputs = tuple(
            Tensor(self._graph, definition.name, "array", unknown, node.origin, node)
            for _ in range(count)
        )
        return node.outputs

    def _rewritten(
        self, nodes: Sequence[Node], ids: Tensor, start: Tensor, total: Tensor, cache: Tensor
    ) -> list[Tensor]:
        """The logits and the new cache, from copies of the nodes that are not part of the graph."""
        find, slot = self._graph.find, 0
        (positions,) = self._add(_POSITIONS, ids=ids, start=start)
        copies = {find(INPUT): ids, find(LENGTH): total, find(POSITIONS): positions}
        for node in nodes:
            is_changed = has_blocks(node) or not copies.keys().isdisjoint(node.inputs)
            if not is_changed or not copies.keys().isdisjoint(node.outputs):
                continue
            inputs = [copies.get(x, x) for x in node.inputs]
            if node.definition is causal_attention.definition:
                k, v = (node.arguments[name].position for name in ("keys", "values"))
                cache, inputs[k], inputs[v] = self._add(
                    _APPEND,
                    cache=cache,
                    keys=inputs[k],
                    values=inputs[v],
                    start=start,
                    slot=slot,
                    window=node.arguments.get("window"),
                )
                slot += 2
            copy = dataclasses.replace(
                node, inputs=tuple(inputs), arguments=with_rounding(node), checkpoints=()
            )
            copy.move_to_end()
            copy.outputs = tuple(
                dataclasses.replace(x, producer=copy, handle=None) for x in node.outputs
            )
            for old, new in zip(node.outputs, copy.outputs, strict=True):
                copies[old] = self._add(_LAST, x=new)[0] if old.name == HIDDEN else new
        return [copies[find(LOGITS)], cache]
