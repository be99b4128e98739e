"""Reads one signature of a SavedModel, with the variables that it uses."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from samediff.core import limits
from samediff.core.dtypes import DIFFERENTIABLE
from samediff.core.errors import FormatError, UnknownNameError, UnsupportedError
from samediff.core.origin import ImportedNode, importing
from samediff.formats import sniffing
from samediff.formats.constants import add_constant
from samediff.formats.dataflow import FlowNode, Opaque, Port, reachable
from samediff.formats.dataflow.records import with_checks
from samediff.formats.tensorflow import SAVED_MODEL_FILES
from samediff.formats.tensorflow.checkpoint import Checkpoint
from samediff.formats.tensorflow.converters.sources import opaque
from samediff.formats.tensorflow.gradient_rules import Rules
from samediff.formats.tensorflow.graph_def import flow_nodes, graph_port
from samediff.formats.tensorflow.importer import Importer
from samediff.formats.tensorflow.messages import SavedModel
from samediff.formats.tensorflow.reader import import_all
from samediff.formats.tensorflow.restoring import SavedVariable, saved_variables
from samediff.formats.tensorflow.tensors import dtype_of, is_supported, shape_of
from samediff.graph.graph import Graph, Tensor, toposort_nodes
from samediff.graph_api.variable import Variable
from samediff.ops import shapes

_DEFAULT_SIGNATURE = "serving_default"


def import_folder(folder: Path, graph: Graph, signature: str | None, *, verify: bool) -> None:
    file = next((folder / x for x in SAVED_MODEL_FILES if (folder / x).is_file()), None)
    if file is None:
        raise FormatError(f"{folder} is {sniffing.folder_without_model(folder)}")
    meta_graph = _meta_graph(file)
    chosen = _signature(meta_graph, signature, file)
    nodes = flow_nodes(meta_graph.graph_def.node)
    checkpoint = functools.cache(lambda: Checkpoint(file, verify=verify))

    def add(saved: SavedVariable) -> Variable:
        weight = add_constant(graph, checkpoint().read(saved.key, saved.part))
        weight.tensor.is_parameter = weight.dtype in DIFFERENTIABLE and saved.is_trainable
        if weight.tensor.is_parameter:
            weight.tensor.kind = "variable"
        return weight

    found = saved_variables(meta_graph, nodes)
    weights = {name: functools.partial(add, saved) for name, saved in found.items()}
    handles = {x.object_number: name for name, x in found.items() if x.object_number is not None}
    rules = Rules(meta_graph.graph_def.library, meta_graph.object_graph_def, handles)
    if chosen is None:
        import_all(Importer(graph, file, meta_graph.graph_def, nodes, weights, rules=rules))
        return
    nodes, keys = _signature_nodes(nodes, chosen, rules), [*chosen.inputs, *chosen.outputs]
    # Keras advances its seeds even where it draws nothing. So assignments are left out, and are
    # refused in a second pass only if the outputs turn out to read what is assigned.
    for assigned in (set[Tensor](), None):
        graph.tensors.clear()
        importer = Importer(graph, file, meta_graph.graph_def, nodes, weights, keys, rules)
        importer.assigned = assigned
        with graph.scope(importer.prefix):
            outputs = _convert(importer, chosen)
        if not any(x in (assigned or ()) for node in toposort_nodes(outputs) for x in node.inputs):
            break
    importer.finish(outputs)


def _signature_nodes(nodes: Sequence[FlowNode], signature: Any, rules: Rules) -> list[FlowNode]:
    """The nodes between a signature's inputs and outputs, which leaves out all training ops."""
    fed = {graph_port(x.name)[0] for x in signature.inputs.values()}
    cut = [FlowNode(x.name, "Placeholder") if x.name in fed else x for x in nodes]
    needed = [x.name for x in signature.outputs.values()]
    needed += [x.tensor for x in rules.captures if not x.function]
    return reachable(cut, [*fed, *(graph_port(x)[0] for x in needed)])


def _meta_graph(file: Path) -> Any:
    try:
        content = file.read_bytes()
    except OSError as error:
        raise FormatError(f"cannot read {file}: {error.strerror}") from None
    if found := sniffing.failed_download(content) if content else "empty":
        raise FormatError(f"{file} is {found}")
    limits.current_usage().file_sizes[file.resolve()] = len(content)
    try:
        if file.suffix == ".pb":
            model = SavedModel.FromString(content)
        else:
            model = text_format.Parse(content, SavedModel(), allow_unknown_field=True)
    except (DecodeError, text_format.ParseError, ValueError):
        model = SavedModel()
    if not model.meta_graphs:
        raise FormatError(f"{file} is not a SavedModel, or it is damaged or cut short")
    served = [x for x in model.meta_graphs if "serve" in x.meta_info_def.tags]
    return min(served or model.meta_graphs, key=lambda x: len(x.meta_info_def.tags))


def _signature(meta_graph: Any, wanted: str | None, file: Path) -> Any:
    """The chosen signature, or None for a TensorFlow 1 model that has none."""
    names = sorted(x for x in meta_graph.signature_def if not x.startswith("__saved_model_"))
    if wanted is None and not names:
        if meta_graph.object_graph_def.nodes:
            raise UnsupportedError(f"{file} has no signature; save it again with signatures=")
        return None
    name = (names[0] if len(names) == 1 else _DEFAULT_SIGNATURE) if wanted is None else wanted
    if name not in names:
        raise UnknownNameError(f"{file} has no signature {name!r}; pass signature= one of {names}")
    return meta_graph.signature_def[name]


def _port(key: str, info: Any, importer: Importer) -> Port:
    if not info.name:
        raise UnsupportedError(f"the signature's {key!r} is sparse or ragged: only dense is read")
    port = graph_port(info.name)
    if port[0] not in importer.structure.nodes:
        raise FormatError(f"the signature's {key!r} is {info.name!r}, which the graph lacks")
    return port


def _inputs(importer: Importer, signature: Any) -> dict[str, list[Any]]:
    """Add a placeholder for each input of the signature. Any tensor of the graph can be one."""
    fed: defaultdict[str, dict[int, Any]] = defaultdict(dict)
    for key, info in sorted(signature.inputs.items()):
        name, position = _port(key, info, importer)
        value: Any = opaque(info.dtype)
        with importing(ImportedNode(importer.stubs.file.name, "input", key)):
            if is_supported(info.dtype):
                shape = shape_of(info.tensor_shape) if info.HasField("tensor_shape") else None
                value = importer.placeholder(dtype_of(info.dtype), shape).rename(key)
                importer.name_output(importer.structure.nodes[name], position, value)
        fed[name][position] = value
    unfed = Opaque("an output of a node that the signature feeds")
    counts = {name: importer.structure.counts[importer.structure.nodes[name]] for name in fed}
    return {
        name: [values.get(k, unfed) for k in range(max(counts[name], max(values) + 1))]
        for name, values in fed.items()
    }


def _convert(importer: Importer, signature: Any) -> list[Tensor]:
    ports = {key: _port(key, info, importer) for key, info in sorted(signature.outputs.items())}
    walk = importer.walk(_inputs(importer, signature))
    outputs = []
    for key, port in ports.items():
        with importing(ImportedNode(importer.stubs.file.name, "output", key)):
            outcome = walk.results([port], name=importer.name_output)
            (value,) = outcome.values
            if not isinstance(value, Variable):
                refusal = UnsupportedError(f"it is {value}")
                (value,) = importer.stubs.replace(FlowNode(key, "output"), [], 1, refusal).values
            name = key
            while name in importer.graph.tensors or (name != key and name in ports):
                name += "_output"
            outputs.append(shapes.identity(with_checks(value, outcome.checks)).rename(name).tensor)
    return outputs
