"""Finds the matmuls that can take an adapter, and the adapters that a graph already has."""

from __future__ import annotations

import re
from dataclasses import dataclass

from samediff.core.dtypes import FLOATS, Array
from samediff.editing.quantisation.stored import codes_of, named_weight, shape_of, value_of
from samediff.editing.transaction import all_nodes
from samediff.editing.uses import operand
from samediff.graph.graph import Graph, Node, Number, Tensor

# For each op: the parameter of a weight, that of the data, and whether the weight is on the left.
_SIDES = {
    "matmul": [("b", "a", False), ("a", "b", True)],
    "xw_plus_b": [("weights", "x", False)],
}
FACTOR_NAME = re.compile(r"(?:^|/)lora_[ab](?:_\d+)?$")


@dataclass(frozen=True)
class WeightMatmul:
    """A node that multiplies data by a stored or a quantised matrix, which is `source`."""

    node: Node
    source: Tensor
    # Which of the node's inputs holds the weight, and whether that input is its transpose.
    position: int
    read_transposed: bool
    # Whether the weight is stored as (outputs, inputs).
    flipped: bool
    on_left: bool
    data: Tensor
    data_transposed: bool

    @property
    def weight(self) -> Tensor:
        return named_weight(self.source)

    @property
    def shape(self) -> tuple[int, ...]:
        """(inputs, outputs)."""
        return (shape_of(self.source) or ())[:: -1 if self.flipped else 1]

    @property
    def matrix(self) -> Array:
        """The weight in that shape."""
        return value_of(self.source).T if self.flipped else value_of(self.source)


@dataclass(frozen=True)
class Adapter:
    """`total` computes `base + up(scale * down(data))`."""

    total: Node
    base: WeightMatmul
    down: WeightMatmul
    scaling: Node
    up: WeightMatmul
    scale: float

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes that the adapter added."""
        return self.down.node, self.scaling, self.up.node, self.total


def weight_matmuls(node: Node | None) -> list[WeightMatmul]:
    """A match for each operand that is a stored floating matrix, the right operand first."""
    if node is None:
        return []
    found = []
    for own, other, on_left in _SIDES.get(node.definition.name, []):
        weight, data = operand(node, own), operand(node, other)
        transposed = False
        while weight is not None and weight.producer is not None and not codes_of(weight):
            swaps = view_transposes(weight.producer)
            weight = None if swaps is None else operand(weight.producer, "x")
            transposed ^= bool(swaps)
        if weight is None or data is None:
            continue
        if len(shape_of(weight) or ()) == 2 and weight.type.dtype in FLOATS:
            flag, data_flag = (bool(node.arguments.get(f"transpose_{x}")) for x in (own, other))
            where = node.arguments[own].position, transposed
            flipped = transposed ^ flag ^ on_left
            found.append(WeightMatmul(node, weight, *where, flipped, on_left, data, data_flag))
    return found


def view_transposes(node: Node) -> bool | None:
    """Whether a node transposes a matrix or passes it on as it is. None if it does neither."""
    name = node.definition.name
    if name not in ("transpose", "identity", "cast") or len(node.inputs) != 1:
        return None
    if node.outputs[0].type.dtype not in FLOATS:
        return None
    axes = node.arguments.get("axes")
    return name == "transpose" and (not isinstance(axes, tuple) or axes[0] % 2 == 1)


def find_adapters(graph: Graph) -> list[Adapter]:
    sums = (node for node in all_nodes(graph) if node.definition.name == "add")
    return [adapter for adapter in map(_adapter_ending_in, sums) if adapter is not None]


def _adapter_ending_in(total: Node) -> Adapter | None:
    if len(total.inputs) != 2 or (up := _factor(total.inputs[1])) is None:
        return None
    scaling = up.data.producer
    if scaling is None or scaling.definition.name != "multiply" or up.data_transposed:
        return None
    scale, down = scalar_operand(scaling, "y"), _factor(scaling.inputs[0])
    if scale is None or down is None or down.on_left != up.on_left:
        return None
    for base in weight_matmuls(total.inputs[0].producer):
        same_data = base.data is down.data and base.data_transposed == down.data_transposed
        fits = base.shape == (down.shape[0], up.shape[1])
        if same_data and fits and base.on_left == down.on_left:
            return Adapter(total, base, down, scaling, up, scale)
    return None


def _factor(result: Tensor) -> WeightMatmul | None:
    if result.producer is None or result.producer.definition.name != "matmul":
        return None
    named = (x for x in weight_matmuls(result.producer) if FACTOR_NAME.search(x.weight.name))
    return next(named, None)


def scalar_operand(node: Node, parameter: str) -> float | None:
    """A Python number, or the constant that another file format has turned it into."""
    argument, tensor = node.arguments[parameter], operand(node, parameter)
    if isinstance(argument, Number):
        return float(argument.value) if isinstance(argument.value, int | float) else None
    if tensor is None or tensor.kind != "constant" or tensor.array is None or tensor.array.ndim:
        return None
    return None if tensor.array.dtype.kind == "c" else float(tensor.array)
