"""Reads a `MultiLayerNetwork` or a `ComputationGraph` into a graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from samediff.core import limits
from samediff.core.dtypes import FLOAT32, FLOATS, Array, working_type
from samediff.core.errors import FormatError, UnsupportedError
from samediff.core.origin import ImportedNode
from samediff.formats.archives import Archive
from samediff.formats.dataflow import mark_non_parameters
from samediff.formats.dl4j import COEFFICIENTS, CONFIGURATION, converters  # noqa: F401
from samediff.formats.dl4j.inputs import WRAPPERS, InputType, input_types
from samediff.formats.dl4j.layer import CONVERTERS, Context, Dl4jLayer, Model
from samediff.formats.dl4j.network import Network, Vertex, read_network
from samediff.formats.dl4j.normalizer import add_normalizer
from samediff.formats.dl4j.objects import JavaObject, java_object
from samediff.formats.dl4j.parameters import FlatVector
from samediff.formats.dl4j.streams import JavaStream
from samediff.formats.dl4j.training import add_training
from samediff.formats.layers.objective import optional_input
from samediff.formats.node import UserConverters, require_converters
from samediff.formats.reading import converting
from samediff.graph.graph import Graph
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops import creation, shapes

# The fields that hold what inference needs of other classes.
_NESTED = {*WRAPPERS.values(), "activationFn", "gateActivationFn", "pzxActivationFn"}
_DTYPES = {"DOUBLE": "float64", "HALF": "float16"}


def import_network(archive: Archive, file: Path, given: UserConverters, graph: Graph) -> None:
    try:
        network = read_network(archive.read(CONFIGURATION))
        _Reader(archive, file, network, graph, given).read()
    except (FormatError, UnsupportedError) as error:
        if error.origin is None and str(file) not in error.cause:
            error.cause = f"{file}: {error.cause}"
        raise


def _coefficients(archive: Archive, network: Network) -> Array:
    if not (content := archive.read(COEFFICIENTS)):
        return np.zeros(0, _DTYPES.get(str(network.settings.get("dataType")), FLOAT32))
    found = JavaStream(content, COEFFICIENTS).array()
    if found.dtype not in FLOATS:
        raise FormatError(f"{COEFFICIENTS} holds integers")
    return found


class _Reader:
    def __init__(
        self, archive: Archive, file: Path, network: Network, graph: Graph, given: UserConverters
    ) -> None:
        self._archive, self._file, self._network, self._graph = archive, file, network, graph
        flat = _coefficients(archive, network)
        names = {*network.inputs, *(x.name for x in network.vertices)}
        self._model = Model(graph, flat.dtype, FlatVector(flat), flat.ndim == 1, given, names)
        # The result of each input and vertex, with its mask.
        self._results: dict[str, tuple[Variable, Variable | None]] = {}

    def read(self) -> None:
        network, graph, model = self._network, self._graph, self._model
        missing = [(kind, x.name) for x in network.vertices for kind in self._unknown_in(x)]
        require_converters(self._file, "classes", missing)
        types = input_types(network)
        graph.checks_feed_shapes = not any(x and x.is_loose for x in types.values())
        for name, taken in types.items():
            with converting(ImportedNode(self._file.name, "input", name), "input"):
                self._results[name] = model.inputs[name] = self._add_input(name, taken)
        for vertex in network.vertices:
            kind = vertex.operation.class_name
            with converting(ImportedNode(self._file.name, kind, vertex.name), kind):
                self._add_vertex(vertex)
        model.coefficients.check_all_taken()
        graph.declared_outputs = [graph.tensors[name] for name in network.outputs]
        add_training(model, network, self._archive, self._file)
        inputs, outputs = (
            [self._results[x][0] for x in names] for names in (types, network.outputs)
        )
        add_normalizer(graph, self._archive, inputs, outputs)
        mark_non_parameters(graph)

    def _unknown_in(self, vertex: Vertex) -> Iterator[str]:
        """The classes that running the vertex needs, and that have no converter."""
        if vertex.preprocessor is not None:
            yield from self._unknown(vertex.preprocessor)
        if vertex.name not in self._model.converters:
            yield from self._unknown(vertex.operation)

    def _unknown(self, operation: JavaObject, depth: int = 0) -> Iterator[str]:
        limits.check_depth(depth)
        name, fields = operation
        if self._model.users_converter(name):
            return
        if name not in CONVERTERS:
            yield name
            return
        nested: list[Any] = [x for key, x in fields.items() if key in _NESTED]
        for data in [*nested, *fields.get("inputPreProcessors", ())]:
            yield from self._unknown(java_object(data), depth + 1)

    def _add_input(self, name: str, taken: InputType | None) -> tuple[Variable, Variable | None]:
        graph, dtype = self._graph, self._model.dtype
        origin = ImportedNode(self._file.name, "input", name)
        if taken is None:
            return variable_of(graph.add_placeholder(name, dtype, None, origin)), None
        # A feed that Java takes in another rank runs only if no size has a name.
        batch = "batch" if graph.checks_feed_shapes else None
        # Half floats cannot count a vocabulary.
        dtype = working_type(dtype) if taken.holds_indices else dtype
        x = variable_of(graph.add_placeholder(name, dtype, [batch, *_sizes(taken)], origin))
        if (shape := self._mask_shape(x, taken)) is None:
            return x, None
        with graph.scope(name):
            ones = creation.fill.add_to(graph, shape, 1, dtype)
            return x, optional_input(self._model.free_name(f"{name}_mask"), ones) != 0

    def _mask_shape(self, x: Variable, taken: InputType) -> list[Any] | None:
        """Sequences have masks. So have images of one channel, as sentences are, if it matters."""
        kinds = {each.operation.class_name for each in self._network.vertices}
        is_sentence = taken.channels == 1 and taken.channels_first and len(taken.spatial) == 2
        axes: Sequence[int]
        if taken.holds_indices and taken.channels is None:
            axes = 0, -1
        elif taken.is_sequence:
            axes = 0, 2 if taken.channels_first else 1
        elif is_sentence and kinds & {"GlobalPoolingLayer", "MaskLayer"}:
            axes = range(4)
        else:
            return None
        with self._graph.scope(x.name):
            return [1 if axis == 1 and is_sentence else shapes.size_at(x, axis) for axis in axes]

    def _add_vertex(self, vertex: Vertex) -> None:
        graph, model = self._graph, self._model
        context = Context(model, vertex, is_frozen=vertex.is_frozen, has_state=not vertex.is_frozen)
        inputs, masks = map(list, zip(*map(self._results.__getitem__, vertex.inputs), strict=True))
        if any(x in model.after_trained or self._is_trained(x) for x in vertex.inputs):
            model.after_trained.add(vertex.name)
        with graph.scope(vertex.name):
            if vertex.preprocessor is not None:
                first = Dl4jLayer(context, vertex.preprocessor, inputs, masks)
                inputs, masks = [first.converted()], [first.output_mask]
            layer = Dl4jLayer(context, vertex.operation, inputs, masks)
            y = layer.converted(model.converters.get(vertex.name))
            is_own = y.kind == "array" and y.name.startswith(f"{vertex.name}/")
            y = y if is_own and y.name not in self._results else shapes.identity(y)
        if vertex.name in graph.tensors:
            # A vertex "a/relu" follows a vertex "a", which has an op of that name.
            graph.rename(graph.tensors[vertex.name], model.free_name(vertex.name))
        self._results[vertex.name] = y.rename(vertex.name), layer.output_mask

    def _is_trained(self, name: str) -> bool:
        return any(x.variable.kind == "variable" for x in self._model.parameters.get(name, ()))


def _sizes(taken: InputType) -> list[Any]:
    sizes = [taken.channels, *taken.spatial]
    return sizes if taken.channels_first else sizes[1:] + sizes[:1]
