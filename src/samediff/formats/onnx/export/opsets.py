"""Whether a node means the same in another opset, going by the standard's schemas."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import onnx

from samediff.formats.onnx.functions import Opsets, nested_nodes, plain_domain

# The versions in which an operator changed in a way that its schema does not show.
_SILENT_CHANGES = {
    "AveragePool": 19,
    "DFT": 20,
    "GroupNormalization": 21,
    "LabelEncoder": 2,
    "OneHot": 11,
    "RoiAlign": 16,
    "Split": 18,
}


def mean_the_same(nodes: Iterable[onnx.NodeProto], old: Opsets, new: Opsets) -> bool:
    for node in nested_nodes(nodes):
        domain = plain_domain(node.domain)
        versions = old.get(domain, 1), new.get(domain, 1)
        if versions[0] != versions[1] and not _fits_both(node, domain, *versions):
            return False
    return True


def is_along_last_axis(nodes: Sequence[onnx.NodeProto], rank: int) -> bool:
    """Whether this is a softmax that opset 13 left alone. Before, it took in all later axes too."""
    if len(nodes) != 1 or nodes[0].op_type not in ("Softmax", "LogSoftmax", "Hardmax") or not rank:
        return False
    axes = [x.i for x in nodes[0].attribute if x.name == "axis"]
    return not plain_domain(nodes[0].domain) and axes in ([-1], [rank - 1])


def _fits_both(node: onnx.NodeProto, domain: str, old: int, new: int) -> bool:
    known = [onnx.defs.has(node.op_type, version, domain) for version in (old, new)]
    if not all(known):
        # onnxruntime's own operators in the default domain are in every opset.
        return not domain and not onnx.defs.has(node.op_type)
    a: Any = onnx.defs.get_schema(node.op_type, old, domain)
    b: Any = onnx.defs.get_schema(node.op_type, new, domain)
    if a.since_version == b.since_version:
        return True
    if b.deprecated or min(old, new) < _SILENT_CHANGES.get(node.op_type, 0) <= max(old, new):
        return False
    given = {x.name for x in node.attribute}
    required = {name for name, x in b.attributes.items() if x.required}
    shared = (x for x in a.attributes if x in b.attributes)
    return (
        required <= given <= set(b.attributes)
        and all(a.attributes[x].default_value == b.attributes[x].default_value for x in shared)
        and b.min_input <= len(node.input) <= b.max_input
        and b.min_output <= len(node.output) <= b.max_output
        and all(x.name == y.name for x, y in zip(a.inputs[1:], b.inputs[1:], strict=False))
    )
