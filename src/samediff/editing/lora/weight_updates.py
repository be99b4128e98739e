"""Adapters on convolutions and einsum: the op reads `weight + scale * einsum(a, b)` instead.

A has the weight's input axes and then the rank, and B the rank and then the output axes.
"""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from samediff.core.dtypes import FLOATS, Array
from samediff.editing.lora.structure import FACTOR_NAME, scalar_operand
from samediff.editing.quantisation.stored import named_weight, shape_of, value_of
from samediff.editing.transaction import all_nodes
from samediff.editing.uses import operand
from samediff.graph.graph import Graph, Node, Tensor
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops.einsum import einsum

# The order of each op's weights, unless its `weights_format` says another.
_CONVOLUTIONS = {
    "conv1d": "WIO",
    "conv2d": "HWIO",
    "conv3dnew": "DHWIO",
    "depthwise_conv2d": "HWIO",
    "deconv1d": "WOI",
    "deconv2d": "HWOI",
    "deconv3d": "DHWOI",
}
_RANK = "z"


@dataclass(frozen=True)
class WeightRead:
    """A convolution or an einsum that reads a stored or quantised weight as input `position`."""

    node: Node
    position: int
    source: Tensor
    # The weight's axes. A convolution's inputs are its channels and then its window.
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @property
    def weight(self) -> Tensor:
        return named_weight(self.source)

    def sizes(self, axes: Sequence[int]) -> list[int]:
        return [(shape_of(self.source) or ())[axis] for axis in axes]

    def initial_factors(self, rank: int, generator: np.random.Generator) -> tuple[Array, Array]:
        inputs = self.sizes(self.inputs)
        a = generator.uniform(-1, 1, (*inputs, rank)) / math.sqrt(max(math.prod(inputs), 1))
        return a, np.zeros((rank, *self.sizes(self.outputs)))

    def adapted(self, a: Variable, b: Variable, scale: float) -> Tensor:
        inputs, outputs = (
            "".join(string.ascii_lowercase[i] for i in x) for x in (self.inputs, self.outputs)
        )
        equation = f"{inputs}{_RANK},{_RANK}{outputs}->{''.join(sorted(inputs + outputs))}"
        with self.weight.graph.scope(f"{self.weight.name}/lora"):
            total: Variable = variable_of(self.source) + einsum(equation, a, b) * scale
        return total.tensor


@dataclass(frozen=True)
class WeightUpdate:
    """An adapter of this kind. `nodes` are the einsum, the scaling and the sum."""

    nodes: tuple[Node, Node, Node]
    source: Tensor
    a: Tensor
    b: Tensor
    scale: float

    @property
    def weight(self) -> Tensor:
        return named_weight(self.source)

    @property
    def total(self) -> Tensor:
        return self.nodes[-1].outputs[0]

    def merged(self) -> Array:
        weight, a, b = (value_of(x).astype(np.float64) for x in (self.source, self.a, self.b))
        update: Array = np.einsum(self.nodes[0].arguments["equation"], a, b, optimize=True)
        return weight + self.scale * update


def weight_reads(node: Node, updates: Sequence[WeightUpdate] = ()) -> list[WeightRead]:
    """The stored floating weights that a node reads, directly or with one of these updates."""
    name, found = node.definition.name, []
    for position, x in enumerate(node.inputs if name == "einsum" or name in _CONVOLUTIONS else ()):
        weight = next((each.source for each in updates if each.total is x), x)
        if 0 < (rank := len(shape_of(weight) or ())) < 26 and weight.type.dtype in FLOATS:
            axes = _einsum_axes(node, position) if name == "einsum" else _window_axes(node, x)
            if axes and all(axes) and sum(map(len, axes)) == rank:
                found.append(WeightRead(node, position, weight, *axes))
    return found


_Axes = tuple[tuple[int, ...], tuple[int, ...]] | None


def _window_axes(node: Node, x: Tensor) -> _Axes:
    if operand(node, "weights") is not x:
        return None
    letters = node.arguments.get("weights_format", _CONVOLUTIONS[node.definition.name])
    # Each input channel of a depthwise convolution gives outputs of its own.
    outputs = "IO" if node.definition.name == "depthwise_conv2d" else "O"
    inputs = (y for y in "IDHW" if y in letters and y not in outputs)
    return tuple(map(letters.index, inputs)), tuple(map(letters.index, outputs))


def _einsum_axes(node: Node, position: int) -> _Axes:
    """The inputs are the axes that are summed over."""
    left, arrow, result = node.arguments["equation"].replace(" ", "").partition("->")
    terms = zip(left.split(","), node.arguments["operands"], strict=True)
    term = next((x for x, y in terms if getattr(y, "position", None) == position), ".")
    if "." in term or len(set(term)) < len(term):
        return None
    kept = [x in result if arrow else left.count(x) == 1 for x in term]
    return tuple(i for i, x in enumerate(kept) if not x), tuple(i for i, x in enumerate(kept) if x)


def find_updates(graph: Graph) -> list[WeightUpdate]:
    found = []
    for total in (x for x in all_nodes(graph) if x.definition.name == "add" and len(x.inputs) == 2):
        weight, scaling = total.inputs[0], total.inputs[1].producer
        if shape_of(weight) is None or scaling is None or scaling.definition.name != "multiply":
            continue
        product, scale = scaling.inputs[0].producer, scalar_operand(scaling, "y")
        if product is None or product.definition.name != "einsum" or scale is None:
            continue
        factors = [x for x in product.inputs if x.array is not None and FACTOR_NAME.search(x.name)]
        if len(factors) == len(product.inputs) == 2:
            found.append(
                WeightUpdate((product, scaling, total), weight, factors[0], factors[1], scale)
            )
    return found
