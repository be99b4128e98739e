"""Tells a model's weights from its other constants, by the file's marks or by how ops read them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from samediff.core.dtypes import DIFFERENTIABLE, FLOATS, Array
from samediff.editing import dataflow, tables
from samediff.editing.dataflow import (
    ARITHMETIC,
    LAYERS,
    LOOKUPS,
    PRODUCTS,
    VIEWS,
    consumers,
    is_scalar,
    op_names,
    origin,
    producer_op,
)
from samediff.editing.uses import Use, Uses, operand
from samediff.graph.graph import Graph, Node, Tensor

# The parameters of layers that are not learned.
_LAYER_INPUTS = op_names("x c h lengths mask mean variance eps epsilon")
# The (op, parameter) pairs that take a running statistic, in a fused or decomposed batch norm.
_STATISTICS = {
    *((op, name) for op in ("batchnorm", "fused_batch_norm") for name in ("mean", "variance")),
    ("subtract", "y"),
    ("divide", "y"),
    ("sqrt", "x"),
    ("rsqrt", "x"),
}
# The (op, parameter) pairs whose operand an epsilon keeps away from zero.
_EPSILON_CONSUMERS = {
    ("divide", "y"),
    *((op, "x") for op in op_names("sqrt rsqrt log reciprocal pow")),
}
# Ops that keep a parameter within a range, as exp does for one that is stored as its logarithm.
_CONSTRAINTS = op_names("exp neg abs softplus sigmoid tanh softmax relu minimum clip_by_value")


@dataclass(frozen=True)
class _Path:
    """A tensor that a constant flows into, and how it got there."""

    tensor: Tensor
    # Whether the constant has not been combined with another array.
    alone: bool = True
    looked_up: bool = False
    computed: bool = False
    inverted: bool = False


def find_weights(graph: Graph) -> list[Tensor]:
    """The constants that are marked as parameters, or unmarked and read as weights."""
    uses = Uses(graph)
    return [
        x
        for x in graph.tensors.values()
        if x.kind == "constant" and x.type.dtype in FLOATS and x not in graph.step_updates
        if (_is_weight(x, uses) if x.is_parameter is None else x.is_parameter)
    ]


def _is_weight(constant: Tensor, uses: Uses) -> bool:
    """Whether some op reads the constant as a weight, and none as a running statistic."""
    array = constant.array
    if array is None or not array.ndim or not array.size:
        return False
    found, pending = False, [_Path(constant)]
    seen = set(pending)
    while pending:
        path = pending.pop()
        found |= not uses[path.tensor] and (path.looked_up or path.computed)
        for use in uses[path.tensor]:
            results = [
                x
                for x in use.node.outputs
                if x.type.dtype in DIFFERENTIABLE or use.op == "quantize_linear"
            ]
            if not results or use.node.definition.differentiates_by or use.op == "stop_gradient":
                continue
            if use.op == "multiply" and (tables.is_binary(array) or _dequantises(use, uses)):
                continue
            if extended := _extend(path, use, array, uses):
                new = {replace(extended, tensor=x) for x in results} - seen
                seen |= new
                pending += new
            elif path.alone and not path.looked_up and _is_statistic(path, use, uses):
                return False
            else:
                found |= path.looked_up or _is_learned(path, use, array, uses)
    return found and not tables.is_fixed(array)


def _is_statistic(path: _Path, use: Use, uses: Uses) -> bool:
    # Snake is x + sin(alpha * x) ** 2 / alpha, and only there does a weight divide the data.
    if any(map(_is_squared_sine, use.others)) or _is_affine_flow(use.node, uses):
        return False
    return path.inverted or (use.op, use.parameter) in _STATISTICS


def _extend(path: _Path, use: Use, array: Array, uses: Uses) -> _Path | None:
    """The path beyond an op that only preprocesses the constant, or None for any other op."""
    floats = [x for x in use.others if x.type.dtype in FLOATS]
    if use.op in LOOKUPS and use.parameter in ("x", "table"):
        is_table = array.ndim > 1 and any(x.type.shape != () or uses.varies(x) for x in use.others)
        return replace(path, looked_up=path.looked_up or is_table)
    if any(map(uses.varies, floats)):
        return None
    if use.op in VIEWS and use.parameter in ("x", "inputs"):
        return path
    if path.looked_up:
        return None
    if use.op in _CONSTRAINTS and use.parameter == "x":
        return path
    arrays = [x for x in use.others if not is_scalar(x)]
    if use.op == "reciprocal" or ((use.op, use.parameter) == ("divide", "y") and not arrays):
        return replace(path, inverted=True)
    if use.op not in ARITHMETIC or (use.op, use.parameter) in _STATISTICS:
        return None
    if arrays and (array.size == 1 or path.inverted):
        return None  # the scale of another array
    return replace(path, alone=path.alone and not arrays, computed=True)


def _is_learned(path: _Path, use: Use, array: Array, uses: Uses) -> bool:
    if use.op in LAYERS:
        return use.parameter not in _LAYER_INPUTS
    if use.op in ("concat", "stack", "select"):
        # A class or mask token, unlike padding. Some start as zeros, of shape (1, 1, width).
        return not tables.is_uniform(array) or (array.shape[:-1] == (1, 1) and array.size > 1)
    if any(map(_is_squared_sine, use.others)):
        return use.op in ("multiply", "divide")
    if _is_affine_flow(use.node, uses):
        return True
    if use.op not in PRODUCTS and use.op not in ("add", "multiply"):
        return False
    after = list(consumers(use.node, uses, VIEWS))
    if use.op != "add" and after and all(x.op in ("sin", "cos") for x in after):
        # Otherwise these are the frequencies of a position code.
        return any(dataflow.is_activation(x, uses) for x in use.others)
    if use.op in PRODUCTS:
        return True
    if not any(map(uses.varies, use.others)):
        return False
    if dataflow.is_on_attention_scores(use, uses):
        is_per_head = array.size > 1 and array.shape[-2:] == (1, 1)
        return tables.is_position_bias(array) if use.op == "add" else is_per_head
    if path.alone and _scales_input(use, array, uses):
        return False
    return _is_bias(path, use, array, uses) if use.op == "add" else _is_gain(path, use, array, uses)


def _is_bias(path: _Path, use: Use, array: Array, uses: Uses) -> bool:
    (data,) = use.others
    source, is_projection = origin(data).producer, producer_op(data) in PRODUCTS | LAYERS
    if array.size == 1:
        return is_projection and _has_one_output(data, source, uses)
    if path.computed and _is_scaled_statistic(source):
        return False  # a moving average
    after = list(consumers(use.node, uses, VIEWS))
    is_epsilon = after and all((x.op, x.parameter) in _EPSILON_CONSUMERS for x in after)
    return is_projection or not is_epsilon


def _is_gain(path: _Path, use: Use, array: Array, uses: Uses) -> bool:
    (data,) = use.others
    source = origin(data).producer
    if array.size == 1:
        return False
    if path.alone and source is not None and producer_op(data) == "subtract":
        mean = operand(source, "y")
        if mean is not None and not uses.varies(mean) and not _is_affine_flow(source, uses):
            return False  # the reciprocal of a standard deviation
    # A gain is a vector, unless it follows a normalisation over several axes.
    return array.size in array.shape or producer_op(data) in ("divide", "multiply", "standardize")


def _scales_input(use: Use, array: Array, uses: Uses) -> bool:
    """Whether the array is a or b in an input normalisation, `x * a + b` or `(x + b) * a`."""
    is_new = tables.is_uniform(array) and array.flat[0] == (use.op == "multiply")
    other_step = "multiply" if use.op == "add" else "add"
    return (
        array.size in array.shape
        and not is_new
        and dataflow.is_raw_input(use.others[0], uses, [other_step])
        and any(x.op in LAYERS | PRODUCTS for x in consumers(use.node, uses, VIEWS | ARITHMETIC))
    )


def _is_affine_flow(node: Node, uses: Uses) -> bool:
    """Whether a node is the subtraction in `(x - shift) * exp(-log_scale)`.

    That shift is learned: a running statistic is never stored as a logarithm.
    """
    if node.definition.name != "subtract":
        return False
    factors = (y for x in consumers(node, uses, VIEWS) if x.op == "multiply" for y in x.others)
    return any(producer_op(x) == "exp" and not uses.varies(x) for x in factors)


def _is_squared_sine(tensor: Tensor) -> bool:
    node = origin(tensor).producer
    if node is None or node.definition.name not in ("pow", "square", "multiply"):
        return False
    bases = node.inputs if node.definition.name == "multiply" else node.inputs[:1]
    return all(producer_op(x) == "sin" for x in bases)


def _is_scaled_statistic(node: Node | None) -> bool:
    if node is None or node.definition.name != "multiply":
        return False
    return any(producer_op(x) in ("reduce_mean", "var", "moments") for x in node.inputs)


def _dequantises(use: Use, uses: Uses) -> bool:
    """Whether a multiplication scales quantised integers, directly or after the data's scale."""
    steps = [use]
    if all(map(is_scalar, use.others)):
        steps += [x for x in consumers(use.node, uses, VIEWS) if x.op == "multiply"]
    others = (x for step in steps for x in step.others)
    return any(dataflow.is_quantised(x, uses) and not is_scalar(x) for x in others)


def _has_one_output(data: Tensor, layer: Node | None, uses: Uses) -> bool:
    has_weights = layer is not None and not all(map(uses.varies, layer.inputs))
    shape = data.type.shape
    return has_weights and (shape is None or len(shape) < 2 or 1 in (shape[1], shape[-1]))
