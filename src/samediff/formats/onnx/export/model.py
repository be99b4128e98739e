"""Converts a graph to an ONNX model, or raises one error that lists every obstacle."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.metadata import version
from numbers import Integral

import onnx
from onnx import helper

from samediff.core.dtypes import COMPLEX
from samediff.core.errors import ArgumentError, GraphError, SameDiffError, UnsupportedError
from samediff.formats.export.weights import tensors_read
from samediff.formats.onnx.export.builder import Builder, Ref, Refusal
from samediff.formats.onnx.export.calls import writing_opset
from samediff.formats.onnx.export.decomposition import Decomposition
from samediff.formats.onnx.export.emitter import Emitter
from samediff.formats.onnx.export.protos import GraphWriter
from samediff.formats.onnx.export.training import TrainingBehaviour
from samediff.formats.onnx.metadata import write_metadata
from samediff.graph.graph import DeclaredShape, Graph, StaticType, Tensor, toposort_nodes
from samediff.ir.value import Blame, Value
from samediff.shapes import sizes

# Before 14, Reshape cannot make a size of 0.
OLDEST_OPSET = 14
DEFAULT_OPSET = 21
# Ops whose operators came after that, and the opset that has them.
_LATER_OPERATORS = dict.fromkeys(
    ("dot_product_attention", "multi_head_dot_product_attention", "rms_norm"), 23
)


class OldOpsetError(UnsupportedError):
    """Nothing but the opset stands in the way."""


def check_opset(opset: int | None) -> None:
    newest = onnx.defs.onnx_opset_version()
    if opset is not None and not (isinstance(opset, Integral) and OLDEST_OPSET <= opset <= newest):
        raise ArgumentError(f"opset must be from {OLDEST_OPSET} to {newest}, got {opset!r}")


def to_model(
    graph: Graph, opset: int | None, for_inference: bool
) -> tuple[onnx.ModelProto, dict[str, Ref]]:
    """The model without its initializers, and the initializers by name."""
    chosen = _default_opset(graph) if opset is None else int(opset)
    main, refusals = _build(graph, chosen, for_inference)
    if opset is None and (needed := [x.opset for x in refusals if x.opset]):
        chosen = max(needed)
        main, refusals = _build(graph, chosen, for_inference)
    if refusals:
        if all(x.opset for x in refusals):
            raise OldOpsetError(_refusal_message(refusals))
        raise UnsupportedError(_refusal_message(refusals))

    writer = GraphWriter(main)
    imports = [helper.make_opsetid("", chosen)]
    model = helper.make_model(
        writer.graph(main, "main"),
        opset_imports=imports,
        ir_version=helper.find_min_ir_version_for(imports),
        producer_name="samediff",
        producer_version=version("samediff"),
    )
    write_metadata(graph.metadata, model)
    return model, writer.stored


def _default_opset(graph: Graph) -> int:
    names = (node.definition.name for node in toposort_nodes(graph.outputs()))
    return max([DEFAULT_OPSET, *(_LATER_OPERATORS.get(name, 0) for name in names)])


def _build(graph: Graph, opset: int, for_inference: bool) -> tuple[Builder, list[Refusal]]:
    outputs = list(dict.fromkeys(graph.outputs()))
    if not outputs:
        raise GraphError("the graph computes nothing, and an ONNX model needs an output")
    decomposition = Decomposition(None if for_inference else TrainingBehaviour(graph))
    emitter, read = Emitter(decomposition), tensors_read(graph)
    inputs = [x for x in graph.tensors.values() if x.kind == "placeholder" and x in read]
    main = emitter.builder
    unranked = [x for x in inputs if x.type.shape is None]
    if unranked:
        reason = "an input of an ONNX model needs a rank"
        return main, [Refusal(reason, _blame_for(x)) for x in unranked]
    stored = [x for x in graph.tensors.values() if x.kind == "variable" and x in read]
    if ends := [x for x in (*inputs, *stored, *outputs) if x.type.dtype in COMPLEX]:
        reason = "ONNX's operators take no complex inputs, weights or outputs"
        return main, [Refusal(reason, _blame_for(x)) for x in ends]

    with writing_opset(opset), decomposition.env.active():
        for tensor in inputs:
            ref = main.add_input(tensor.type.dtype, tensor.type.declared_shape or (), tensor.name)
            emitter.refs[decomposition.leaf(tensor)] = ref
        try:
            values = decomposition.decompose_outputs(outputs)
        except SameDiffError:
            # After a wrong guess at a rank or an axis, later ops may fail. Report the guess.
            if not decomposition.refusals:
                raise
            return main, decomposition.refusals
        for tensor, value in decomposition.leaves.items():
            if tensor.array is not None:
                emitter.refs[value] = stored_ref(tensor)
        # The random key comes first, so that all sub-graphs share it. If unused, it is dropped.
        emitter.emit([decomposition.key])
        for tensor, value, ref in zip(outputs, values, emitter.emit(values), strict=True):
            main.add_output(ref, _output_shape(tensor, value, inputs), tensor.name)
    main.eliminate_dead_code(set())
    return main, decomposition.refusals + [x.refusal for x in main.all_operations() if x.refusal]


def _blame_for(tensor: Tensor) -> Blame:
    if (node := tensor.producer) is None:
        return Blame(f"{tensor.kind} {tensor.name!r}", tensor.origin)
    return Blame(node.definition.name, node.origin, node)


def stored_ref(tensor: Tensor) -> Ref:
    is_trained = tensor.kind == "variable" and tensor not in tensor.graph.step_updates
    is_parameter = is_trained or tensor.is_parameter
    return Ref(tensor.type.dtype, None, tensor.array, tensor.name, is_parameter)


def _output_shape(tensor: Tensor, value: Value, inputs: Sequence[Tensor]) -> DeclaredShape:
    """An output's declared shape. A dynamic size is named only if an input has it too."""
    known = {size for x in inputs for size in x.type.shape or ()}
    shape = [
        next((n for n in both if isinstance(n, int) or n in known), sizes.unknown())
        for both in zip(value.shape, tensor.type.shape or value.shape, strict=True)
    ]
    return StaticType(value.dtype, tuple(shape)).declared_shape or ()


def _refusal_message(refusals: Sequence[Refusal]) -> str:
    groups: dict[tuple[str, str], dict[object, Blame | None]] = {}
    for refusal in refusals:
        blame = refusal.blame
        op = f"{'the gradient of ' * bool(blame.forward)}{blame.op}" if blame else "the graph"
        groups.setdefault((op, refusal.reason), {})[blame and blame.node] = blame
    lines = ["ONNX cannot express all of this graph:"]
    for (op, reason), nodes in groups.items():
        first = next(iter(nodes.values()))
        count = f"{len(nodes)} nodes, such as " if len(nodes) > 1 else ""
        where = f" ({count}{first.name!r})" if first and first.node else ""
        lines.append(f"  {op}{where}: {reason}")
    return "\n".join(lines)
