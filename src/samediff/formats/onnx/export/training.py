"""Exports training behaviour as annotated operators, and refuses what cannot be kept."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import BFLOAT16, FLOAT64, FLOATS
from samediff.core.errors import UnsupportedError
from samediff.editing.uses import operand
from samediff.formats.export.weights import tensors_read
from samediff.formats.native.user_ops import is_user_op
from samediff.formats.onnx.annotations import FOLLOWS_MODE, FOLLOWS_MODE_BIASED, STOP_GRADIENT
from samediff.formats.onnx.export.calls import like
from samediff.formats.onnx.export.operators import WRITERS
from samediff.formats.onnx.export.operators.operands import are_numbers, cast_like
from samediff.graph.graph import Graph, Node
from samediff.graph_api import control_ops
from samediff.graph_api.derivatives import targets_and_sources
from samediff.graph_api.registry import list_ops
from samediff.graph_api.settings import read_axes
from samediff.ir.value import Value, toposort
from samediff.ops.derivatives import stop_gradient
from samediff.ops.dropout import dropout, in_train_phase
from samediff.ops.layers import fused_batch_norm
from samediff.ops.quantization import fake_quant_with_min_max_vars_per_channel
from samediff.primitives.views import inverse_order
from samediff.tracing.decompose import Results, as_tuple

_ADVICE = "pass outputs= to save for inference only, or save as .samediff"


def _refusal(what: str) -> UnsupportedError:
    return UnsupportedError(f"{what}; {_ADVICE}")


class TrainingBehaviour:
    """Checks each node of one export, including those in loop bodies and users' ops."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._read = tensors_read(graph)
        # Such a graph is written without its objective, so the file does not train as it does.
        self._has_labels = any(x.is_label for x in graph.tensors.values())
        # A catalogue op's gradient rule is the derivative of what is written, so nothing is lost.
        # Fake quantisation, with its straight-through gradient, is the exception.
        self._catalogue = {x.definition for x in list_ops() if not is_user_op(x.definition)}
        self._catalogue.update([*WRITERS, control_ops.vmap.definition])
        self._catalogue.remove(fake_quant_with_min_max_vars_per_channel.definition)
        self._harmless_markers: set[Value] = set()
        self._depends_on_mode = False

    def writer(self, node: Node) -> Callable[..., Value | None] | None:
        """The writer of an op that differs in training. It annotates the op's first result."""
        if node.definition is stop_gradient.definition:
            return _stop_gradient
        if node.definition is dropout.definition and node.arguments.get("training") is None:
            self._depends_on_mode = True
            return _dropout
        is_batch_norm = node.definition is fused_batch_norm.definition
        if is_batch_norm and node.arguments.get("training", True) is None:
            # Deeplearning4j stores the variance's logarithm, which ONNX's operator cannot update.
            if self._has_labels and (variance := operand(node, "variance")) and variance.producer:
                return None
            self._depends_on_mode = True
            return _batch_norm
        return None

    def check(self, node: Node, results: Results, since: int) -> None:
        """Raises if the node's values, from serial number `since` on, lose training behaviour."""
        if node.definition is in_train_phase.definition:
            raise _refusal("what it computes in training would be lost")
        is_derivative = bool(targets_and_sources(node)[0])
        markers = {
            x
            for x in toposort(as_tuple(results), since=since)
            if x.primitive in (p.CUSTOM_VJP, p.STOP_GRADIENT)
        } - self._harmless_markers
        self._harmless_markers |= markers
        if markers and not is_derivative and node.definition not in self._catalogue:
            raise _refusal("its custom gradient would be lost")
        if is_derivative and self._depends_on_mode:
            raise _refusal("it would not follow dropout or batch normalisation into training mode")
        updates, is_layer = self._graph.step_updates, self.writer(node) is _batch_norm
        statistics = [operand(node, name) for name in ("mean", "variance")]
        if is_layer and not (
            [x and updates.get(x) for x in statistics] == list(node.outputs[1:])
            and self._read.isdisjoint(node.outputs[1:])
        ):
            raise _refusal("its training mode can be kept only for a layer made by sd.batch_norm")


def _stop_gradient(result: Value, x: Value) -> Value | None:
    if result.dtype not in FLOATS:
        return None
    return like(result, "Identity", *cast_like(result, x), doc_string=STOP_GRADIENT)


def _dropout(
    result: Value, x: Value, rate: float | Value, training: None, seed: Value | None
) -> Value:
    ratio = p.cast(rate, FLOAT64) if isinstance(rate, Value) else p.constant(rate, FLOAT64)
    known = rate.known_value if isinstance(rate, Value) else rate
    if ratio.ndim or known == 1:
        raise _refusal("ONNX's Dropout takes one rate, below 1")
    number = None
    if seed is not None:
        if seed.known_value is None or seed.ndim or not -(2**63) <= seed.known_value.item() < 2**63:
            raise _refusal("ONNX's Dropout takes a fixed seed of 63 bits")
        number = int(seed.known_value.item())
    x = p.cast(x, result.dtype)
    return like(result, "Dropout", x, ratio, seed=number, doc_string=FOLLOWS_MODE)


def _batch_norm(
    results: Sequence[Value],
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    axis: Any,
    training: None,
    momentum: float,
    epsilon: float,
    unbiased: bool,
    mask: Value | None,
) -> Value:
    result, channels = results[0], read_axes(axis, x.ndim)
    if x.ndim < 2 or len(channels) != 1 or not are_numbers(momentum, epsilon):
        raise _refusal(
            "ONNX's BatchNormalization takes a batch, one channel axis and fixed settings"
        )
    if mask is not None:
        raise _refusal("ONNX's BatchNormalization takes no mask")
    # A Cast would hide the initializers that hold the statistics from the importer.
    if result.dtype == BFLOAT16 or {mean.dtype, variance.dtype} != {result.dtype}:
        raise _refusal("its running statistics cannot be kept in these dtypes")
    order = [each for each in range(x.ndim) if each not in channels]
    order.insert(1, channels[0])
    x, scale, offset = cast_like(result, p.transpose(x, order), scale, offset)
    annotation = FOLLOWS_MODE if unbiased else FOLLOWS_MODE_BIASED
    settings = {"epsilon": float(epsilon), "momentum": 1.0 - momentum, "doc_string": annotation}
    normalized = like(x, "BatchNormalization", x, scale, offset, mean, variance, **settings)
    return p.transpose(normalized, inverse_order(order))
