"""Finds the decoder in a graph of onnxruntime-genai's model builder, by walking back from logits.

The walk mirrors `builder.py`, and checks every operator that the logits depend on.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from samediff.core.dtypes import FLOATS
from samediff.formats.decoders.builder import EMBEDDING, HEAD
from samediff.formats.decoders.description import DecoderConfig, Layer, StoredWeight
from samediff.formats.decoders.genai_dataflow import Dataflow, Operator
from samediff.formats.decoders.genai_rotary import recover
from samediff.formats.decoders.genai_weights import Projection, embedding, projection
from samediff.formats.decoders.settings import MAX_HEAD_SIZE, MAX_LAYERS, Settings

_NORM, _SUM_AND_NORM = "SimplifiedLayerNormalization", "SkipSimplifiedLayerNormalization"
# The residual stream: the two values whose sum it is, or at first only the embeddings.
_Stream = tuple[str, ...]


class Walk:
    def __init__(self, flow: Dataflow, model: Settings) -> None:
        """`model` is that section of genai_config.json."""
        self._flow, self._decoder = flow, model.section("decoder")
        self._inputs = self._decoder.section("inputs")
        self._head_size = self._decoder.count("head_size", most=MAX_HEAD_SIZE)
        self._rotary = functools.cache(functools.partial(recover, flow))
        self._context_length = model.count("context_length")
        # The fields of `DecoderConfig` that all layers must agree on.
        self._common: dict[str, Any] = {}
        self.weights: dict[str, Callable[[], StoredWeight]] = {}

    def config(self, architecture: str) -> DecoderConfig:
        """Walk the graph, which also fills `weights`."""
        flow, count = self._flow, self._decoder.count("num_hidden_layers", most=MAX_LAYERS)
        logits = self._decoder.section("outputs").text("logits", "logits")
        head = projection(flow, self._uncapped(logits))
        stream, layers = self._norm(head.input, "model.norm"), []
        for number in reversed(range(count)):
            stream, layer = self._layer(stream, f"model.layers.{number}")
            layers.append(layer)
        flow.require(len(stream) == 1, f"it has more layers than its configuration's {count}")
        (value,) = stream
        if flow.type_of(value) == "Mul":
            value, scale = flow.producer(value, "Mul").inputs
            self._agree(embedding_scale=flow.positive_scalar(scale))
        table = embedding(flow, value)
        self._require_input(table.input, "input_ids")
        self._add(EMBEDDING, table)
        if (head.matrix, head.bias, head.rows) != (table.matrix, "", table.rows):
            self._add(HEAD, head)
        return DecoderConfig(
            architecture,
            table.matrix.rows,
            table.matrix.columns,
            head_size=self._head_size,
            layers=tuple(reversed(layers)),
            context_length=self._context_length,
            **self._common,
        )

    def _uncapped(self, value: str) -> str:
        flow = self._flow
        if flow.type_of(value) != "Mul":
            return value
        squashed, factor = flow.producer(value, "Mul").inputs
        value, divisor = flow.producer(flow.producer(squashed, "Tanh").inputs[0], "Div").inputs
        for cap in factor, divisor:
            self._agree(logit_cap=flow.positive_scalar(cap))
        return value

    def _layer(self, stream: _Stream, path: str) -> tuple[_Stream, Layer]:
        flow = self._flow
        flow.require(len(stream) == 2, "it has fewer layers than its configuration says")
        before, value = stream
        if has_four_norms := flow.type_of(value) == _NORM:
            value = self._plain_norm(value, f"{path}.post_feedforward_layernorm")
        norm = "pre_feedforward" if has_four_norms else "post_attention"
        stream = self._norm(self._mlp(value, f"{path}.mlp"), f"{path}.{norm}_layernorm")
        flow.require(len(stream) == 2 and stream == self._stream(before), f"{path} is not residual")
        before, value = stream
        if has_four_norms:
            value = self._plain_norm(value, f"{path}.post_attention_layernorm")
        value, layer = self._attention(value, f"{path}.self_attn")
        stream = self._norm(value, f"{path}.input_layernorm")
        flow.require(stream == self._stream(before), f"{path} is not residual")
        return stream, layer

    def _mlp(self, value: str, path: str) -> str:
        down = self._add(f"{path}.down_proj", projection(self._flow, value))
        gate, up = self._flow.producer(down, "Mul").inputs
        parts = {"gate": self._activation(gate), "up": up}
        return self._add_all(path, {x: projection(self._flow, y) for x, y in parts.items()})

    def _activation(self, value: str) -> str:
        operator = self._flow.producer(value, "Mul", "Gelu", "FastGelu")
        if operator.type == "Mul":
            sigmoid = self._flow.producer(operator.inputs[1], "Sigmoid")
            self._flow.require(sigmoid.inputs[0] == operator.inputs[0], f"{value!r} is not a SiLU")
            self._agree(activation="silu")
        else:
            is_exact = operator.type == "Gelu" and operator.attributes.get("approximate") != b"tanh"
            self._agree(activation="gelu" if is_exact else "gelu_tanh")
        return operator.inputs[0]

    def _attention(self, value: str, path: str) -> tuple[str, Layer]:
        flow, size = self._flow, self._head_size
        attended = self._add(f"{path}.o_proj", projection(flow, value))
        operator = flow.producer(attended, "GroupQueryAttention")
        settings, (queries, keys, values) = operator.attributes, operator.inputs[:3]
        heads, groups = settings.count("num_heads"), settings.count("kv_num_heads")
        scale = settings.optional_number("scale") or size**-0.5
        cap = settings.optional_number("softcap")
        self._agree(heads=heads, kv_heads=groups, score_scale=scale, score_cap=cap)
        if keys or values:
            queries = self._head_norm(queries, f"{path}.q_norm", heads)
            keys = self._head_norm(keys, f"{path}.k_norm", groups)
            parts = [projection(flow, x) for x in (queries, keys, values)]
        else:
            packed, sizes = projection(flow, queries), [x * size for x in (heads, groups, groups)]
            flow.require(len(packed.rows) == sum(sizes), f"its heads are not of the size {size}")
            parts = packed.parts(sizes)
        return self._add_all(path, dict(zip("qkv", parts, strict=True))), self._positions(operator)

    def _positions(self, attention: Operator) -> Layer:
        """The rotary embedding and the window, given that the lengths come from the mask."""
        flow, settings = self._flow, attention.attributes
        past_keys, past_values, last, total, cos, sin = attention.inputs[3:]
        flow.require({past_keys, past_values} <= flow.inputs, "its KV cache is not an input")
        flow.require(settings.get("do_rotary"), "its attention has no rotary embedding of its own")
        (last,), (total,) = (flow.producer(x, "Cast").inputs for x in (last, total))
        count, one = flow.producer(last, "Sub").inputs
        shape, axis = flow.producer(total, "Gather").inputs
        mask, axes = flow.producer(count, "ReduceSum").inputs
        for each in mask, flow.producer(shape, "Shape").inputs[0]:
            self._require_input(each, "attention_mask")
        flow.require(all(flow.numbers(x) == [1] for x in (one, axis, axes)), "it miscounts tokens")
        rotary, positions = self._rotary(cos, sin, total)
        flow.require(
            2 * len(rotary.frequencies) <= self._head_size, "its rotary tables are too wide"
        )
        self._context_length = min(self._context_length, positions)
        has_window = settings.get("local_window_size", -1) != -1
        return Layer(rotary, settings.count("local_window_size") if has_window else None)

    def _head_norm(self, value: str, module: str, heads: int) -> str:
        flow, size = self._flow, self._head_size
        if flow.type_of(value) != "Reshape":
            return value
        value, joined = flow.producer(value, "Reshape").inputs
        value, split = flow.producer(self._plain_norm(value, module), "Reshape").inputs
        shapes = flow.numbers(split), flow.numbers(joined)
        flow.require(shapes == ([0, -1, size], [0, -1, heads * size]), f"{module} is not by head")
        return value

    def _stream(self, value: str) -> _Stream:
        if self._flow.type_of(value) == _SUM_AND_NORM:
            return self._flow.producer(value, _SUM_AND_NORM, output=3).inputs[:2]
        if self._flow.type_of(value) == "Add":
            return self._flow.producer(value, "Add").inputs
        return (value,)

    def _norm(self, value: str, module: str) -> _Stream:
        if self._flow.type_of(value) != _SUM_AND_NORM:
            return self._stream(self._plain_norm(value, module))
        return self._add_gain(module, self._flow.producer(value, _SUM_AND_NORM), 1e-12)

    def _plain_norm(self, value: str, module: str) -> str:
        return self._add_gain(module, self._flow.producer(value, _NORM), 1e-5)[0]

    def _add_gain(self, module: str, norm: Operator, default_epsilon: float) -> tuple[str, ...]:
        gain = self._flow.array(norm.inputs[-1])
        self._flow.require(gain.dtype in FLOATS, f"the gain of {module} is {gain.dtype}")
        self._agree(epsilon=norm.attributes.number("epsilon", default_epsilon))
        self.weights[f"{module}.weight"] = functools.partial(StoredWeight, gain)
        return norm.inputs[:-1]

    def _add(self, module: str, found: Projection) -> str:
        flow = self._flow
        self.weights[f"{module}.weight"] = functools.partial(found.matrix.read, flow, found.rows)
        if found.bias:
            self.weights[f"{module}.bias"] = functools.partial(found.read_bias, flow)
        return found.input

    def _add_all(self, path: str, projections: dict[str, Projection]) -> str:
        inputs = {self._add(f"{path}.{name}_proj", x) for name, x in projections.items()}
        self._flow.require(len(inputs) == 1, f"the projections of {path} have different inputs")
        return inputs.pop()

    def _require_input(self, value: str, role: str) -> None:
        is_input = value in self._flow.inputs and value == self._inputs.get(role, role)
        self._flow.require(is_input, f"{value!r} is not its input {role}")

    def _agree(self, **fields: Any) -> None:
        for name, value in fields.items():
            if self._common.setdefault(name, value) != value:
                raise self._flow.refusal(f"its {name} is both {self._common[name]} and {value}")
