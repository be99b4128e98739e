"""Builds the graph of a decoder, from token ids to logits, out of catalogue ops."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOAT32, FLOAT64, INT64, Array
from samediff.core.errors import FormatError, UnsupportedError
from samediff.core.origin import current_origin
from samediff.formats.decoders.description import Decoder, Layer, Rotary
from samediff.graph.graph import Graph
from samediff.graph_api.registry import execute
from samediff.graph_api.variable import Variable, variable_of
from samediff.primitives.blocks import N_BITS
from samediff.runtime.arrays import dense

INPUT, LOGITS = "input_ids", "logits"
# Each token's position, the length of the whole sequence, and what the output matrix multiplies.
POSITIONS, LENGTH, HIDDEN = "positions", "sequence_length", "hidden_states"
EMBEDDING, HEAD = "model.embed_tokens", "lm_head"
# The name scope, within a layer's, of the MLP's activation and its product.
GATING = "gating"

_ACTIVATIONS = {
    "silu": functools.partial(execute, "swish"),
    "gelu": functools.partial(execute, "gelu", approximate="none"),
    "gelu_tanh": functools.partial(execute, "gelu", approximate="tanh"),
}


def build_decoder(graph: Graph, decoder: Decoder) -> None:
    """Fill an empty graph. The ops of layer n are in the name scope `layers.n`."""
    _Builder(graph, decoder).build()


def _width(x: Any) -> int:
    width: int = x.shape[-1]
    return width


class _Builder:
    def __init__(self, graph: Graph, decoder: Decoder) -> None:
        self._graph, self._config, self._weights = graph, decoder.config, decoder.weights
        self._read: dict[str, Variable] = {}
        self._ids = variable_of(
            graph.add_placeholder(INPUT, INT64, ("batch", "length"), current_origin())
        )
        self._batch, self._length = (execute("size_at", self._ids, axis) for axis in range(2))

    def build(self) -> None:
        config = self._config
        positions = execute("range", self._length, name=POSITIONS)
        total = execute("identity", self._length, name=LENGTH)
        rotaries = dict.fromkeys(layer.rotary for layer in config.layers)
        tables = {each: self._rotations(each, positions, total) for each in rotaries}
        table = self._weight(f"{EMBEDDING}.weight", config.vocabulary, config.width)
        x = execute("gather", table, self._ids, name="token_vectors")
        x = x if config.embedding_scale == 1 else x * config.embedding_scale
        for number, layer in enumerate(config.layers):
            with self._graph.scope(f"layers.{number}"):
                x = self._layer(x, f"model.layers.{number}", layer, tables[layer.rotary])
        x = self._norm(x, "model.norm", config.width).rename(HIDDEN)
        logits = self._linear(x, HEAD if self._has(HEAD) else EMBEDDING, config.vocabulary)
        if cap := config.logit_cap:
            logits = execute("tanh", logits / cap) * cap
        self._graph.declared_outputs = [logits.rename(LOGITS).tensor]
        if unused := [name for name in self._weights if name not in self._read]:
            raise UnsupportedError(
                f"the model has weights that a {config.architecture} decoder does not, "
                f"such as {unused[0]!r}"
            )

    def _rotations(self, rotary: Rotary, positions: Variable, total: Variable) -> list[Variable]:
        """The cosines and sines. The angles are in float64, since late ones need its digits."""
        frequencies: Any = np.array(rotary.frequencies)
        if rotary.long_frequencies:
            long = np.array(rotary.long_frequencies)
            frequencies = execute("where", total > rotary.short_length, long, frequencies)
        angles = positions.astype(FLOAT64)[:, None, None] * frequencies
        return [
            (execute(name, angles) * rotary.magnitude).astype(FLOAT32) for name in ("cos", "sin")
        ]

    def _layer(self, x: Variable, path: str, layer: Layer, rotations: list[Variable]) -> Variable:
        def norm(y: Variable, name: str) -> Variable:
            return self._norm(y, f"{path}.{name}_layernorm", self._config.width)

        attended = self._attention(norm(x, "input"), f"{path}.self_attn", layer, rotations)
        if not self._has(f"{path}.pre_feedforward_layernorm"):
            x = x + attended
            return x + self._mlp(norm(x, "post_attention"), f"{path}.mlp")
        x = x + norm(attended, "post_attention")
        return x + norm(self._mlp(norm(x, "pre_feedforward"), f"{path}.mlp"), "post_feedforward")

    def _attention(
        self, x: Variable, path: str, layer: Layer, rotations: list[Variable]
    ) -> Variable:
        config, size = self._config, self._config.head_size
        counts = {"q": config.heads, "k": config.kv_heads, "v": config.kv_heads}
        if self._has(f"{path}.qkv_proj"):
            ends = np.cumsum([count * size for count in counts.values()]).tolist()
            parts = execute("split", self._linear(x, f"{path}.qkv_proj", ends[-1]), ends[:-1], -1)
        else:
            parts = [self._linear(x, f"{path}.{name}_proj", n * size) for name, n in counts.items()]
        heads = []
        for (name, count), part in zip(counts.items(), parts, strict=True):
            y = part.reshape(self._batch, self._length, count, size)
            if name != "v":
                y = (
                    self._norm(y, f"{path}.{name}_norm", size)
                    if self._has(f"{path}.{name}_norm")
                    else y
                )
                y = execute("rotary_embedding", y, *rotations)
            heads.append(y.transpose(0, 2, 1, 3))
        settings = {"scale": config.score_scale, "window": layer.window, "cap": config.score_cap}
        y = execute("causal_attention", *heads, **settings).transpose(0, 2, 1, 3)
        joined = y.reshape(self._batch, self._length, config.heads * size)
        return self._linear(joined, f"{path}.o_proj", config.width)

    def _mlp(self, x: Variable, path: str) -> Variable:
        if self._has(f"{path}.gate_up_proj"):
            gate, up = execute("split", self._linear(x, f"{path}.gate_up_proj", None), 2, -1)
        else:
            gate = self._linear(x, f"{path}.gate_proj", None)
            up = self._linear(x, f"{path}.up_proj", _width(gate))
        with self._graph.scope(GATING):
            gated = _ACTIVATIONS[self._config.activation](gate) * up
        return self._linear(gated, f"{path}.down_proj", self._config.width)

    def _norm(self, x: Variable, module: str, size: int) -> Variable:
        gain = self._weight(f"{module}.weight", size)
        normalised: Variable = execute("rms_norm", x, gain, epsilon=self._config.epsilon)
        return normalised

    def _linear(self, x: Variable, module: str, outputs: int | None) -> Variable:
        weight = self._weight(f"{module}.weight", outputs, _width(x))
        y: Variable = execute("matmul", x, weight, transpose_b=True)
        return (
            y + self._weight(f"{module}.bias", _width(y))
            if f"{module}.bias" in self._weights
            else y
        )

    def _has(self, module: str) -> bool:
        return f"{module}.weight" in self._weights

    def _weight(self, name: str, *shape: int | None) -> Variable:
        """The weight in float32. A matrix stays as it is stored, under an op that widens it."""
        if name in self._read:
            return self._read[name]
        if name not in self._weights:
            raise FormatError(f"the model lacks the weight {name!r}")
        stored = self._weights[name]()
        values = stored.values if stored.format or len(shape) > 1 else dense(stored.values, FLOAT32)
        weight = self._constant(name, values)
        weight.tensor.is_parameter = True
        if stored.format == N_BITS:
            options = {
                key: self._constant(f"{name}/{key}", x) if isinstance(x, np.ndarray) else x
                for key, x in stored.options.items()
            }
            weight = execute("dequantize_n_bits", weight, **options)
        elif stored.format:
            weight = execute("dequantize_blocks", weight, stored.format)
        elif weight.dtype != FLOAT32:
            weight = weight.astype(FLOAT32)
        found = weight.shape or ()
        if len(found) != len(shape) or any(
            n not in (None, m) for n, m in zip(shape, found, strict=True)
        ):
            wanted = ", ".join("any" if n is None else str(n) for n in shape)
            raise FormatError(
                f"{name!r} has the shape {found}, but the model's sizes need ({wanted})"
            )
        self._read[name] = weight
        return weight

    def _constant(self, name: str, values: Array) -> Variable:
        """The reader's array itself, under a name outside any scope."""
        array = dense(values, values.dtype)
        array.flags.writeable = False
        return variable_of(
            self._graph.add_stored(name, "constant", array, current_origin())
        ).rename(name)
