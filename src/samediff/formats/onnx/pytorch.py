"""What PyTorch's two ONNX exporters record of a module's parameters and buffers.

Both merge tensors of equal value, such as the ones of every new LayerNorm, which would then be
trained as one. `separate_merged` gives each its own initializer again.
"""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Callable, Container, Sequence
from typing import Any

import onnx

from samediff.core.dtypes import FLOATS, Array
from samediff.editing import tables
from samediff.formats.onnx.annotations import NOT_A_PARAMETER
from samediff.graph.graph import Graph

# Metadata of the dynamo exporter. Tools that rewrite a file may drop it.
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
_FX_NODE = "pkg.torch.onnx.fx_node"
_NAME_SCOPES = "pkg.torch.onnx.name_scopes"
# What that exporter calls a constant that it has folded, such as a transposed weight.
_FOLDED_NAME = re.compile(r"(val|t|transpose|permute)(_\d+)?(/copy_\d+)?")
_SIGNATURE_LINE = re.compile(r"^(\w+): (PARAMETER|BUFFER|CONSTANT_TENSOR) target='(.+?)'", re.M)

# Names that the TorchScript exporter gives: to an entry of the state dict, and to the result of
# a Constant node, which an optimiser may since have made an initializer.
_ATTRIBUTE_PATH = re.compile(r"(?!val_\d)[A-Za-z_]\w*(\.\w+)*")
_CONSTANT_RESULT = re.compile(r"/Constant(OfShape)?(_\d+)?_output_0$")
# An Identity from the model's own code has its module's path in its name.
_MERGING_NODE = re.compile(r"Identity_\d+")
# What reads a learned scalar, such as a temperature or the gate of a residual branch.
_GATING = {"Mul", "Exp", "Sigmoid", "Softplus", "Tanh"}
_NORMALIZATIONS = {"LayerNormalization", "InstanceNormalization", "BatchNormalization"}


def _metadata(proto: Any, key: str) -> str:
    return next((str(x.value) for x in proto.metadata_props if x.key == key), "")


def _is_0_or_1(array: Array) -> bool:
    return bool(array.size and array.flat[0] in (0, 1))


class PyTorchExport:
    """The origins of the initializers in a file whose producer is PyTorch."""

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        lines = _SIGNATURE_LINE.findall(_metadata(graph, _SIGNATURE))
        # The module's tensors by their names in FX nodes, and whether each is a parameter.
        self._targets: dict[str, str] = {argument: target for argument, _, target in lines}
        self._kinds: dict[str, bool] = {target: kind == "PARAMETER" for _, kind, target in lines}
        described: list[Any] = [*graph.value_info, *graph.initializer]
        self._folded: dict[str, set[str]] = {
            x.name: set(re.findall(r"'([^']+)'", sources))
            for x in described
            if (sources := _metadata(x, _FOLDED_FROM))
        }
        self._inputs = {x.name for x in graph.input} - {x.name for x in graph.initializer}
        # The TorchScript exporter writes Python numbers as Constant nodes, so a scalar initializer
        # belongs to the module.
        self._is_traced = not lines and any(x.op_type == "Constant" for x in graph.node)

    def is_parameter(
        self, name: str, array: Array, readers: Sequence[tuple[onnx.NodeProto, int]]
    ) -> bool | None:
        if self._kinds and (name in self._kinds or name in self._folded):
            if not self.parameters_in(name):
                return False
            # The signature does not record requires_grad=False, as on a table of sinusoids. Also,
            # constant folding may have read only a parameter's shape, to make ones or zeros.
            is_filled = name not in self._kinds and tables.is_uniform(array) and _is_0_or_1(array)
            return None if is_filled or tables.is_position_code(array) else True
        if _CONSTANT_RESULT.search(name):
            return False
        if self._is_traced and array.size == 1 and _ATTRIBUTE_PATH.fullmatch(name) and readers:
            gates = (x.op_type in _GATING and self._inputs.isdisjoint(x.input) for x, _ in readers)
            return all(gates) or None
        return None

    def parameters_in(self, name: str) -> set[str]:
        """The parameters that an initializer is, or was folded from."""
        return {x for x in (name, *self._folded.get(name, ())) if self._kinds.get(x)}

    def read_by(self, node: onnx.NodeProto) -> list[str] | None:
        """The module's tensors that the FX node behind this one reads, if that is recorded."""
        if not (text := _metadata(node, _FX_NODE)):
            return None
        return [self._targets[x] for x in re.findall(r"%(\w+)", text) if x in self._targets]


def separate_merged(model: onnx.ModelProto, read: Callable[[onnx.TensorProto], Array]) -> None:
    """Rewrite the model in place, so that it computes the same from separate initializers."""
    if model.producer_name != "pytorch":
        return
    graph = model.graph
    stored = {x.name: x for x in graph.initializer}

    @functools.cache
    def is_uniform(name: str) -> bool:
        array = read(stored[name])
        return array.dtype in FLOATS and tables.is_uniform(array)

    _replace_identities(graph, stored, is_uniform)
    _split_by_reader(graph, PyTorchExport(model), stored, is_uniform)


def name_by_module(model: onnx.ModelProto, graph: Graph) -> None:
    """Put the path of its module before the name of each weight that the dynamo exporter folded."""
    paths: dict[str, list[str]] = {}
    for node in model.graph.node:
        # The paths of the modules around the node, and last its own name.
        if scopes := re.findall(r"'([^']*)'", _metadata(node, _NAME_SCOPES))[:-1]:
            for name in filter(_FOLDED_NAME.fullmatch, node.input):
                paths[name] = [x for x in paths.get(name, scopes) if x in scopes]
    for name, shared in paths.items():
        tensor = graph.tensors.get(name)
        if tensor is None or tensor.kind != "constant" or not (shared and shared[-1]):
            continue
        is_weight = tensor.is_parameter or (tensor.is_parameter is None and tensor.type.shape)
        if (
            is_weight
            and tensor.type.dtype in FLOATS
            and f"{shared[-1]}.{name}" not in graph.tensors
        ):
            graph.rename(tensor, f"{shared[-1]}.{name}")
            tensor.alias = name


def _add_copy(graph: onnx.GraphProto, source: onnx.TensorProto, name: str) -> onnx.TensorProto:
    copy = graph.initializer.add()
    copy.CopyFrom(source)
    copy.name = name
    copy.ClearField("metadata_props")
    return copy


def _replace_identities(
    graph: onnx.GraphProto, stored: dict[str, onnx.TensorProto], is_uniform: Callable[[str], bool]
) -> None:
    """Undo the TorchScript exporter's merging, which leaves an Identity of the kept tensor."""
    outputs = {x.name for x in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type != "Identity" or len(node.input) != 1 or len(node.output) != 1:
            continue
        (source,), (name,) = node.input, node.output
        if source not in stored or name in outputs or not _MERGING_NODE.fullmatch(node.name):
            continue
        # Equal folded matrices, which have no such path, come from a layer that is called twice.
        if _ATTRIBUTE_PATH.fullmatch(name) or (name.startswith("onnx::") and is_uniform(source)):
            _add_copy(graph, stored[source], name)
            del graph.node[index]


def _split_by_reader(
    graph: onnx.GraphProto,
    export: PyTorchExport,
    stored: dict[str, onnx.TensorProto],
    is_uniform: Callable[[str], bool],
) -> None:
    """Undo the dynamo exporter's merging, which shows only in each consumer's FX arguments."""
    counts = Counter(name for node in graph.node for name in node.input)
    taken = {*stored, *(x.name for x in graph.input), *(x for n in graph.node for x in n.output)}
    copies: dict[object, str] = {}
    for node in graph.node:
        if (arguments := export.read_by(node)) is None:
            continue
        inputs = list(node.input)
        for position, name in enumerate(inputs):
            if name not in stored or counts[name] < 2 or not (own := export.parameters_in(name)):
                continue
            if own.isdisjoint(arguments):
                if not arguments and not is_uniform(name):
                    continue
            elif name not in inputs[:position]:
                continue
            # The calls of one layer go on sharing its parameters.
            key = name, node.op_type, position, tuple(arguments or node.output)
            if key not in copies:
                copies[key] = _free_name(name, len(copies), taken)
                copy = _add_copy(graph, stored[name], copies[key])
                if node.op_type in _NORMALIZATIONS and not arguments:
                    copy.doc_string = NOT_A_PARAMETER
            node.input[position] = copies[key]


def _free_name(stem: str, number: int, taken: Container[str]) -> str:
    name = f"{stem}/copy_{number}"
    while name in taken:
        name += "_"
    return name
