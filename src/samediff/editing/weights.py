"""Tells a model's weights from its other constants, by the roles in which ops read them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from samediff.core.dtypes import FLOATS, Array
from samediff.core.graph import Graph, Node, Tensor
from samediff.editing import tables
from samediff.editing.uses import Use, Uses, operand


def _set(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Ops that move the elements of `x` or `inputs` without changing them.
_VIEWS = _set(
    "identity cast reshape flatten flatten_2d transpose expand_dims squeeze broadcast_to tile "
    "slice strided_slice get_item split unstack concat stack reverse roll pad "
    "resize resize_bilinear resize_bicubic"
)
_LOOKUPS = _set("gather gather_nd take_along_axis embedding_lookup")
_PRODUCTS = _set("matmul batched_gemm einsum tensordot dot")
_ARITHMETIC = _set("add subtract multiply divide")
_LAYERS = _set(
    "xw_plus_b relu_layer biasadd prelu layer_norm rms_norm batchnorm fused_batch_norm "
    "conv1d conv2d conv3dnew depthwise_conv2d sconv2d deconv1d deconv2d deconv3d "
    "lstmBlockCell lstmBlock lstmLayer gruCell gru sruCell sru "
    "dot_product_attention multi_head_dot_product_attention"
)
# The parameters of those layers that are not learned.
_LAYER_INPUTS = _set("x c h lengths mask mean variance eps epsilon")
# Where a running statistic goes, in a batch norm that is whole or spelled out.
_STATISTICS = {
    *((op, name) for op in ("batchnorm", "fused_batch_norm") for name in ("mean", "variance")),
    ("subtract", "y"),
    ("divide", "y"),
    ("sqrt", "x"),
    ("rsqrt", "x"),
}
# What an epsilon keeps away from zero.
_GUARDED = {("divide", "y"), *((op, "x") for op in _set("sqrt rsqrt log reciprocal pow"))}
# What may lie between attention scores and their softmax.
_SCORE_STEPS = _VIEWS | _ARITHMETIC | _set("where select maximum tanh")


@dataclass(frozen=True)
class _Trail:
    """A tensor that a constant flows into, and how it got there."""

    tensor: Tensor
    # It has met no other array on the way.
    alone: bool = True
    looked_up: bool = False
    computed: bool = False


def find_weights(graph: Graph) -> list[Tensor]:
    """The constants that some op reads as a weight, and none as a running statistic."""
    uses = Uses(graph)
    return [
        x
        for x in graph.tensors.values()
        if x.kind == "constant" and x.array is not None and x.type.dtype in FLOATS
        if x.array.ndim and x.array.size and x not in graph.step_updates
        if _is_weight(x, x.array, uses) and not tables.is_fixed(x.array)
    ]


def _is_weight(constant: Tensor, array: Array, uses: Uses) -> bool:
    found, pending = False, [_Trail(constant)]
    seen = set(pending)
    while pending:
        trail = pending.pop()
        found |= not uses[trail.tensor] and (trail.looked_up or trail.computed)
        for use in uses[trail.tensor]:
            results = [x for x in use.node.outputs if x.type.dtype in FLOATS]
            if not results or use.node.definition.differentiates_by or use.op == "stop_gradient":
                continue
            if trail.alone and not trail.looked_up and (use.op, use.parameter) in _STATISTICS:
                return False
            if use.op == "multiply" and (tables.is_binary(array) or _dequantises(use)):
                continue
            if onward := _passed_on(trail, use, array, uses):
                new = {replace(onward, tensor=x) for x in results} - seen
                seen |= new
                pending += new
            else:
                found |= trail.looked_up or _is_learned(trail, use, array, uses)
    return found


def _passed_on(trail: _Trail, use: Use, array: Array, uses: Uses) -> _Trail | None:
    """The trail beyond an op that only prepares a constant, before it meets the data."""
    floats = [x for x in use.others if x.type.dtype in FLOATS]
    if use.op in _LOOKUPS and use.parameter in ("x", "table"):
        is_table = array.ndim > 1 and any(x.type.shape != () or uses.varies(x) for x in use.others)
        return replace(trail, looked_up=trail.looked_up or is_table)
    if any(map(uses.varies, floats)):
        return None
    if use.op in _VIEWS and use.parameter in ("x", "inputs"):
        return trail
    if use.op not in _ARITHMETIC or trail.looked_up or (use.op, use.parameter) in _STATISTICS:
        return None
    arrays = [x for x in use.others if not _is_scalar(x)]
    if arrays and array.size == 1:
        return None  # the scale of another array
    return replace(trail, alone=trail.alone and not arrays, computed=True)


def _is_learned(trail: _Trail, use: Use, array: Array, uses: Uses) -> bool:
    if use.op in _LAYERS:
        return use.parameter not in _LAYER_INPUTS
    if use.op in ("concat", "stack"):
        return bool(np.any(array != array.flat[0]))  # a class token, unlike padding
    if use.op not in _PRODUCTS and use.op not in ("add", "multiply"):
        return False
    readers = list(_readers(use.node, uses, _VIEWS))
    if use.op != "add" and readers and all(x.op in ("sin", "cos") for x in readers):
        return False  # the frequencies of a position code
    if use.op in _PRODUCTS:
        return True
    if not any(map(uses.varies, use.others)) or _is_on_attention_scores(use, uses):
        return False
    (data,) = use.others
    source = _source(data)
    made_by = None if source is None else source.definition.name
    is_projection = made_by in _PRODUCTS or made_by in _LAYERS
    if array.size == 1:
        return use.op == "add" and is_projection and _has_one_output(data, source, uses)
    if use.op == "add":
        if trail.computed and _is_scaled_moment(source):
            return False  # a moving average
        guards = readers and all((x.op, x.parameter) in _GUARDED for x in readers)
        return is_projection or not guards
    if trail.alone and made_by == "subtract" and source is not None:
        mean = operand(source, "y")
        if mean is not None and not uses.varies(mean):
            return False  # the reciprocal of a standard deviation
    # A gain is a vector, unless it follows a normalisation over several axes.
    return array.size in array.shape or made_by in ("divide", "multiply", "standardize")


def _is_scaled_moment(node: Node | None) -> bool:
    if node is None or node.definition.name != "multiply":
        return False
    sources = (x for x in map(_source, node.inputs) if x is not None)
    return any(x.definition.name in ("reduce_mean", "var", "moments") for x in sources)


def _dequantises(use: Use) -> bool:
    return any(_is_from_integers(x) and not _is_scalar(x) for x in use.others)


def _has_one_output(data: Tensor, layer: Node | None, uses: Uses) -> bool:
    has_weights = layer is not None and not all(map(uses.varies, layer.inputs))
    shape = data.type.shape
    return has_weights and (shape is None or len(shape) < 2 or 1 in (shape[1], shape[-1]))


def _is_on_attention_scores(use: Use, uses: Uses) -> bool:
    """Whether it lies between a product of two activations and a softmax."""
    pending, seen = list(use.others), set()
    while pending:
        node = pending.pop().producer
        if node is None or node in seen:
            continue
        seen.add(node)
        if node.definition.name in _PRODUCTS and all(map(uses.varies, node.inputs)):
            readers = _readers(use.node, uses, _SCORE_STEPS)
            return any(x.op in ("softmax", "log_softmax", "exp") for x in readers)
        if node.definition.name in _SCORE_STEPS:
            pending += [x for x in node.inputs if x.type.dtype in FLOATS]
    return False


def _readers(node: Node, uses: Uses, through: Collection[str]) -> Iterator[Use]:
    """The uses of a node's results, looking past the ops in `through`."""
    pending, seen = list(node.outputs), {node}
    while pending:
        for use in uses[pending.pop()]:
            if use.op not in through:
                yield use
            elif use.node not in seen:
                seen.add(use.node)
                pending += use.node.outputs


def _origin(tensor: Tensor) -> Tensor:
    """What a tensor is a view of."""
    while tensor.producer is not None and tensor.producer.definition.name in _VIEWS:
        inner = operand(tensor.producer, "x")
        if inner is None:
            break
        tensor = inner
    return tensor


def _source(tensor: Tensor) -> Node | None:
    return _origin(tensor).producer


def _is_scalar(tensor: Tensor) -> bool:
    shape = _origin(tensor).type.shape
    return shape is not None and all(size == 1 for size in shape)


def _is_from_integers(tensor: Tensor) -> bool:
    origin = _origin(tensor)
    if origin.producer is not None and origin.producer.definition.name == "subtract":
        origin = _origin(origin.producer.inputs[0])  # less a zero point
    return (
        origin.array is not None
        and origin.type.dtype not in FLOATS
        and origin.type.dtype.kind != "b"
    )
