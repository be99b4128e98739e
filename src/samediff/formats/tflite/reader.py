"""Reads one signature of a `.tflite` file into a graph."""

from __future__ import annotations

from pathlib import Path

from samediff.core.errors import FormatError, UnknownNameError, UnsupportedError
from samediff.core.origin import ImportedNode, current_origin, importing
from samediff.formats.dataflow import drop_unused, mark_non_parameters
from samediff.formats.node import UserConverters
from samediff.formats.tflite import schema
from samediff.formats.tflite.importer import Frame, Importer
from samediff.formats.tflite.model_file import ModelFile, dtype_of
from samediff.formats.tflite.names import Names
from samediff.formats.tflite.quantisation import quantisation_of
from samediff.formats.tflite.survey import check_operators, fixes_the_batch
from samediff.graph.graph import Graph
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops import shapes

_DEFAULT_SIGNATURE = "serving_default"
# The scope of the tensors that the file has no name for.
_SCOPE = "tflite"


def import_model(
    content: bytes, path: Path, signature: str | None, converters: UserConverters, graph: Graph
) -> None:
    file = ModelFile(content, path)
    chosen = _signature(file, signature)
    subgraph = file.subgraphs[chosen.subgraph]
    check_operators(file, chosen.subgraph, converters)
    if len(set(subgraph.inputs)) < len(subgraph.inputs):
        raise FormatError(f"{path} has one tensor twice among its inputs")
    taken: set[str] = set()
    input_names = _port_names(subgraph, subgraph.inputs, chosen.inputs, "input", taken)
    output_names = _port_names(subgraph, subgraph.outputs, chosen.outputs, "output", taken)
    names = Names(graph, taken)
    importer = Importer(graph, file, names, converters)
    with graph.scope(_SCOPE):
        frame = Frame(
            importer, subgraph, _inputs(importer, subgraph, input_names), keeps_names=True
        )
        frame.run()
        outputs = []
        for number, name in zip(subgraph.outputs, output_names, strict=True):
            with importing(ImportedNode(path.name, "output", name)):
                result = _output(frame.value(number), subgraph.tensors[number])
                outputs.append(names.give_exactly(result, name).tensor)
    graph.declared_outputs = outputs
    drop_unused(graph, names.named)
    importer.weights.give_names(names)
    mark_non_parameters(graph, but=importer.weights.candidates)


def _signature(file: ModelFile, wanted: str | None) -> schema.Signature:
    """The chosen signature. A file that has none gets one of its first subgraph."""
    found = {x.key: x for x in file.model.signatures}
    if wanted is None:
        first = next((x for x in found.values() if x.subgraph == 0), schema.Signature())
        return found.get(_DEFAULT_SIGNATURE, first)
    if wanted not in found:
        choices = f"pass signature= one of {sorted(found)}" if found else "it has none"
        raise UnknownNameError(f"{file.path} has no signature {wanted!r}; {choices}")
    return found[wanted]


def _port_names(
    subgraph: schema.Subgraph,
    numbers: list[int],
    entries: list[schema.TensorMap],
    kind: str,
    taken: set[str],
) -> list[str]:
    """The signature's name for each of these tensors, or else its own. They join `taken`."""
    keys: dict[int, list[str]] = {}
    for entry in reversed(entries):
        keys.setdefault(entry.tensor, []).append(entry.name)
    names = []
    for position, number in enumerate(numbers):
        name = keys[number].pop() if keys.get(number) else subgraph.tensors[number].name
        while not name or name in taken:
            name = f"{name}_{kind}_{position}".lstrip("_")
        taken.add(name)
        names.append(name)
    return names


def _inputs(importer: Importer, subgraph: schema.Subgraph, names: list[str]) -> dict[int, Variable]:
    """Add a placeholder for each input, and return what operators read by the tensors' numbers."""
    opens_batch = not fixes_the_batch(importer.file, subgraph)
    has_ranks, inputs = any(x.has_rank for x in subgraph.tensors), {}
    for number, name in zip(subgraph.inputs, names, strict=True):
        tensor = subgraph.tensors[number]
        with importing(ImportedNode(importer.file.path.name, "input", name)):
            shape = _input_shape(tensor, opens_batch=opens_batch, has_ranks=has_ranks)
            x = importer.graph.add_placeholder("input", dtype_of(tensor), shape, current_origin())
            fed = importer.names.give_exactly(variable_of(x), name)
            quantisation = quantisation_of(tensor)
            inputs[number] = quantisation.fed(fed) if quantisation else fed
    return inputs


def _input_shape(
    tensor: schema.Tensor, *, opens_batch: bool, has_ranks: bool
) -> list[int | None] | None:
    """A first axis of 1 is left open if it can be, as the interpreter lets it be resized."""
    sizes = tensor.shape_signature or tensor.shape
    if not sizes:
        # Files from before `has_rank` can only mean a scalar.
        return None if has_ranks and not tensor.has_rank else []
    is_batch = opens_batch and len(sizes) > 1 and sizes[0] == 1
    return [None if n == -1 or (is_batch and not axis) else n for axis, n in enumerate(sizes)]


def _output(value: object, tensor: schema.Tensor) -> Variable:
    if not isinstance(value, Variable):
        raise UnsupportedError(f"it is {value}, where a tensor is needed")
    quantisation = quantisation_of(tensor)
    return quantisation.codes(value) if quantisation else shapes.identity(value)
