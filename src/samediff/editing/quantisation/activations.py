"""Puts quantisation on the activations that int8 layers read and give."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from samediff.core.dtypes import FLOAT32, UINT8
from samediff.core.errors import ArgumentError, NonFiniteError
from samediff.editing.lora.structure import scalar_operand
from samediff.editing.quantisation.surgery import new_constant, redirect
from samediff.editing.transaction import Changes, all_nodes
from samediff.editing.uses import Uses, operand
from samediff.graph.graph import Graph, Node, Tensor
from samediff.graph_api.variable import fed_tensors, variable_of
from samediff.ops.quantized import dequantize_linear, dynamic_quantize_linear, quantize_linear
from samediff.runtime.function import evaluate, required_placeholders

Calibration = Mapping[Any, Any] | Iterable[Mapping[Any, Any]]

_AFFINE = "biasadd", "batchnorm", "fused_batch_norm"


class Layer(NamedTuple):
    """A product with an int8 weight."""

    node: Node
    data: Tensor
    is_convolution: bool


def quantise_dynamically(layers: Sequence[Layer], changes: Changes) -> None:
    for data in dict.fromkeys(x.data for x in layers):
        with data.graph.scope(f"{data.name}/quantized"):
            rounded = dequantize_linear(*dynamic_quantize_linear(variable_of(data))).tensor
        redirect((x.node for x in layers if x.data is data), data, rounded, changes)


class StaticPlan:
    """Which activations are quantised, and over what ranges. It is made before any change.

    A convolution's result is, so that a whole network passes bytes along. So is a sum or a maximum
    of those. Other layers only have their input quantised, and only for themselves.
    """

    def __init__(self, graph: Graph, layers: Sequence[Layer], calibration: Calibration) -> None:
        self._uses, self._outputs = Uses(graph), set(graph.outputs())
        # Each tensor that all its readers get quantised, and what is rounded to give it.
        self._whole: dict[Tensor, Tensor] = {}
        self._like: dict[Tensor, Tensor] = {}
        convolutions = {x.node for x in layers if x.is_convolution}
        for node in all_nodes(graph):
            name, is_fed = node.definition.name, all(x in self._whole for x in node.inputs)
            if node in convolutions or (is_fed and name == "add" and len(node.inputs) == 2):
                self._add(node.outputs[0])
            elif is_fed and "maxpool" in name.replace("_", "") and len(node.outputs) == 1:
                self._whole[node.outputs[0]] = node.outputs[0]
                self._like[node.outputs[0]] = node.inputs[0]
        self._layers, self._nodes = layers, all_nodes(graph)
        measured = dict.fromkeys([*self._whole, *(x.data for x in layers)])
        self._ranges = _ranges(graph, [x for x in measured if x not in self._like], calibration)
        for tensor, model in self._like.items():
            self._ranges[tensor] = self._ranges[model]

    def _add(self, tensor: Tensor) -> None:
        while (node := self._only_reader(tensor)) and node.definition.name in _AFFINE:
            tensor = node.outputs[0]
        # The range then starts at 0, so saturation does the rectifier's work.
        result = node.outputs[0] if node and _is_rectifier(node) else tensor
        if self._uses[result]:
            self._whole[result] = tensor

    def _only_reader(self, tensor: Tensor) -> Node | None:
        uses = self._uses[tensor]
        is_only = len(uses) == 1 and uses[0].position == 0 and tensor not in self._outputs
        return uses[0].node if is_only else None

    def scale(self, tensor: Tensor) -> np.float32:
        low, high = self._ranges[tensor]
        return np.float32(max((high - low) / 255, 1e-12))

    def apply(self, changes: Changes) -> list[Tensor]:
        """Returns the tensors that may now be unread."""
        for tensor, (low, _) in self._ranges.items():
            graph, scale = tensor.graph, self.scale(tensor)
            own = [x.node for x in self._layers if x.data is tensor]
            readers = (
                [
                    x
                    for x in self._nodes
                    if tensor in x.inputs and not x.definition.differentiates_by
                ]
                if tensor in self._whole
                else own
            )
            with graph.scope(f"{tensor.name}/quantized"):
                step = new_constant(graph, "scale", np.asarray(scale, FLOAT32))
                zero = new_constant(graph, "zero_point", np.asarray(round(-low / scale), UINT8))
                codes = quantize_linear(variable_of(self._whole.get(tensor, tensor)), step, zero)
                redirect(readers, tensor, dequantize_linear(codes, step, zero).tensor, changes)
        return list(self._whole)


def _is_rectifier(node: Node) -> bool:
    if node.definition.name in ("relu", "relu6"):
        return not node.arguments.get("cutoff")
    if node.definition.name != "clip_by_value" or node.arguments.get("min") is None:
        return False
    upper = operand(node, "max")
    return scalar_operand(node, "min") == 0 and (
        upper is None or (upper.type.shape == () and upper.kind == "constant")
    )


def _ranges(
    graph: Graph, tensors: Sequence[Tensor], calibration: Calibration
) -> dict[Tensor, tuple[float, float]]:
    """The least and the greatest value of each tensor over all batches, taking in 0."""
    batches = [calibration] if isinstance(calibration, Mapping) else calibration
    ranges, needed = dict[Tensor, tuple[float, float]](), required_placeholders(tensors)
    for batch in batches if isinstance(batches, Iterable) else [batches]:
        if not isinstance(batch, Mapping):
            raise ArgumentError(
                f"a calibration batch must be a dict of feeds, got {type(batch).__name__}"
            )
        feeds = {x: y for x, y in fed_tensors(graph, batch).items() if x in needed or x.is_default}
        for tensor, array in zip(tensors, evaluate(graph, feeds, tensors, None), strict=True):
            low, high = ranges.get(tensor, (0, 0))
            ranges[tensor] = float(array.min(initial=low)), float(array.max(initial=high))
            if not np.isfinite(ranges[tensor]).all():
                raise NonFiniteError(f"{tensor.name!r} is not finite on a calibration batch")
    if tensors and not ranges:
        raise ArgumentError("calibration has no batches")
    return ranges
