"""Families of ops, and queries about a tensor's producers and consumers that look through views."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from samediff.core.dtypes import DIFFERENTIABLE
from samediff.editing.uses import Use, Uses, operand
from samediff.graph.graph import Node, Tensor


def op_names(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Ops that move the elements of `x` or `inputs` without changing them.
VIEWS = op_names(
    "identity cast reshape flatten flatten_2d transpose expand_dims squeeze broadcast_to tile "
    "slice strided_slice get_item split unstack concat stack reverse roll pad "
    "resize resize_bilinear resize_bicubic unread_gradient quantize_linear dequantize_linear"
)
LOOKUPS = op_names("gather gather_nd take_along_axis embedding_lookup")
PRODUCTS = op_names("matmul batched_gemm einsum tensordot dot")
ARITHMETIC = op_names("add subtract multiply divide")
LAYERS = op_names(
    "xw_plus_b relu_layer biasadd prelu layer_norm rms_norm batchnorm fused_batch_norm "
    "conv1d conv2d conv3dnew depthwise_conv2d sconv2d deconv1d deconv2d deconv3d "
    "lstmBlockCell lstmBlock lstmLayer gruCell gru sruCell sru "
    "dot_product_attention multi_head_dot_product_attention"
)
# The ops that may lie between attention scores and their softmax.
_SCORE_STEPS = VIEWS | ARITHMETIC | op_names("select maximum tanh")


def consumers(node: Node, uses: Uses, through: Collection[str]) -> Iterator[Use]:
    """The uses of a node's results, looking past the ops in `through`."""
    pending, seen = list(node.outputs), {node}
    while pending:
        for use in uses[pending.pop()]:
            if use.op not in through:
                yield use
            elif use.node not in seen:
                seen.add(use.node)
                pending += use.node.outputs


def origin(tensor: Tensor) -> Tensor:
    """The tensor that `tensor` is a view of, through any number of view ops."""
    while tensor.producer is not None and tensor.producer.definition.name in VIEWS:
        inner = operand(tensor.producer, "x")
        if inner is None:
            break
        tensor = inner
    return tensor


def producer_op(tensor: Tensor) -> str | None:
    """The name of the op that computes a tensor, looking through views."""
    node = origin(tensor).producer
    return None if node is None else node.definition.name


def is_scalar(tensor: Tensor) -> bool:
    shape = origin(tensor).type.shape
    return shape is not None and all(size == 1 for size in shape)


def _float_ancestors(tensor: Tensor, through: Collection[str] | None = None) -> Iterator[Node]:
    """The nodes upstream of a tensor along floating edges. With `through`, stop at other ops."""
    pending, seen = [tensor], set()
    while pending:
        node = pending.pop().producer
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            if through is None or node.definition.name in through:
                pending += [x for x in node.inputs if x.type.dtype in DIFFERENTIABLE]


def is_activation(tensor: Tensor, uses: Uses) -> bool:
    """Whether a tensor has been through a layer, unlike a position or a time step."""
    return uses.varies(tensor) and any(
        x.definition.name in LAYERS or x.definition.name in PRODUCTS
        for x in _float_ancestors(tensor)
    )


def is_on_attention_scores(use: Use, uses: Uses) -> bool:
    """Whether a use lies between a product of two activations and a softmax."""
    return any(
        node.definition.name in PRODUCTS and all(map(uses.varies, node.inputs))
        for x in use.others
        for node in _float_ancestors(x, _SCORE_STEPS)
    ) and any(
        x.op in ("softmax", "log_softmax", "exp") for x in consumers(use.node, uses, _SCORE_STEPS)
    )


def is_quantised(tensor: Tensor, uses: Uses) -> bool:
    """Whether a tensor holds stored integers or their product with data, less any zero point."""
    tensor = origin(tensor)
    if tensor.producer is not None and tensor.producer.definition.name == "subtract":
        tensor = origin(tensor.producer.inputs[0])
    if tensor.type.dtype in DIFFERENTIABLE or tensor.type.dtype.kind == "b":
        return False
    name = producer_op(tensor)
    is_unpacked = not uses.varies(tensor) and name not in ("range", "fill")
    return is_unpacked or name in PRODUCTS or name in LAYERS


def is_raw_input(tensor: Tensor, uses: Uses, steps: Collection[str]) -> bool:
    """Whether a tensor is a feed, up to arithmetic with scalars and `steps` with constants."""
    while (node := (tensor := origin(tensor)).producer) is not None:
        data = [x for x in node.inputs if uses.varies(x)]
        name = node.definition.name
        if name not in ARITHMETIC or len(data) != 1:
            return False
        if name not in steps and not all(x in data or is_scalar(x) for x in node.inputs):
            return False
        (tensor,) = data
    return tensor.kind == "placeholder"
