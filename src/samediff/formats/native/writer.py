"""Describes a graph and its training state as the document of a `.samediff` file."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from samediff.core.dtypes import Array, name_of
from samediff.core.errors import GraphError, UnsupportedError
from samediff.editing.transaction import all_nodes
from samediff.formats.native import container, user_ops
from samediff.formats.native.arrays import ArrayWriter
from samediff.formats.native.literals import write_data, write_literal
from samediff.formats.native.operations import builtin_definitions, defaults_of
from samediff.formats.native.sources import write_sources
from samediff.graph.graph import Graph, Input, Node, Number, Tensor, toposort_nodes
from samediff.graph_api.subgraphs import Subgraph
from samediff.runtime.arrays import as_array, dense

_Record = dict[str, Any]

# Constants of up to this many bytes are too numerous to be listed in the header, so are packed.
_SMALL_BYTES = 64
# The fields that are written where they are true, for each kind of value.
FLAGS = {
    **dict.fromkeys(("variable", "constant"), ("is_trained", "is_folded", "is_default")),
    "placeholder": ("is_label",),
    "result": ("is_default",),
}


def pieces(graph: Graph, *, for_inference: bool = False) -> Iterator[bytes | memoryview]:
    """The bytes of the file, in chunks. Whatever cannot be saved raises before the first chunk."""
    writer = _Writer()
    document = writer.document(graph, for_inference)
    text = json.dumps(document, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    return container.pieces(writer.arrays.entries(text.encode(errors="surrogatepass")))


def write_default(item: Any) -> Any:
    return list(map(write_default, item)) if type(item) is tuple else write_literal(item)


class _Writer:
    def __init__(self) -> None:
        self.arrays = ArrayWriter()
        self._builtin = builtin_definitions()
        self._defaults: dict[str, _Record] = {}

    def document(self, graph: Graph, for_inference: bool) -> _Record:
        ids = _positions(graph.tensors.values())
        nodes = all_nodes(graph)
        seed, calls, is_seeded = graph.random_state.draws
        return {
            "values": [self._value(x, nested=False) for x in ids],
            "nodes": [self._node(node, ids, types_valid=True) for node in nodes],
            "defaults": self._defaults,
            "outputs": [ids[x] for x in graph.declared_outputs],
            "losses": [ids[x] for x in graph.losses],
            "superseded": [position for x, position in ids.items() if x in graph.superseded],
            "random": {
                "seed": None if for_inference and not is_seeded else write_literal(seed),
                "is_seeded": is_seeded,
                "calls": write_literal(calls),
                "streams": graph.streams,
            },
            "training": self._training(graph, ids),
            **({} if graph.checks_feed_shapes else {"checks_feed_shapes": False}),
            **({} if graph.checks_size_names else {"checks_size_names": False}),
            "metadata": graph.metadata,
            **({"sources": x} if (x := write_sources(nodes, self.arrays)) else {}),
        }

    def _training(self, graph: Graph, ids: Mapping[Tensor, int]) -> _Record:
        for tensor in (*graph.updater_state, *graph.step_updates, *graph.step_updates.values()):
            if tensor not in ids:
                raise GraphError(f"training refers to {tensor.name!r}, which is not in the graph")
        try:
            config, progress = map(write_data, (graph.training_config, graph.training_progress))
        except UnsupportedError as error:
            raise UnsupportedError(f"cannot save the training state: {error.cause}") from None
        return {
            "config": config,
            "progress": progress,
            "updater_state": [
                [ids[x], {slot: self._state_array(x, slot, array) for slot, array in slots.items()}]
                for x, slots in graph.updater_state.items()
            ],
            "kept_weights": {
                label: [[ids[x], self._kept(x, array)] for x, array in kept.items()]
                for label, kept in graph.kept_weights.items()
            },
            "step_updates": [[ids[x], ids[new]] for x, new in graph.step_updates.items()],
            **({"missing_loss": graph.missing_loss} if graph.missing_loss else {}),
        }

    def _kept(self, owner: Tensor, array: Array) -> _Record | None:
        """The record of a kept weight, or None if it is the weight's current value."""
        return None if array is owner.array else self._state_array(owner, "kept", array)

    def _state_array(self, owner: Tensor, slot: str, state: Array) -> _Record:
        array = as_array(state, f"the state {slot!r} of {owner.name!r}")
        array = dense(array, array.dtype.newbyteorder("="))
        return {"dtype": array.dtype.name, "shape": array.shape} | self.arrays.add(array, None)

    def _value(self, tensor: Tensor, *, nested: bool) -> _Record:
        kind: str = tensor.kind
        if tensor.producer is not None:
            kind = "result"
        elif nested:
            kind = "parameter" if tensor.array is None else "constant"
        record: _Record = {"name": tensor.name, "kind": kind, "dtype": name_of(tensor.type.dtype)}
        record["shape"] = tensor.type.declared_shape
        if tensor.array is not None:
            listed = not nested and (kind == "variable" or tensor.array.nbytes > _SMALL_BYTES)
            record |= self.arrays.add(tensor.array, tensor.name if listed else None)
        if tensor.is_parameter is not None:
            record["is_parameter"] = tensor.is_parameter
        if tensor.alias is not None:
            record["alias"] = tensor.alias
        record |= {flag: True for flag in FLAGS.get(kind, ()) if getattr(tensor, flag)}
        return record

    def _node(self, node: Node, ids: Mapping[Tensor, int], *, types_valid: bool) -> _Record:
        """A node's record. `types_valid` says whether its inputs' types are up to date."""
        try:
            record = self._operation(node, types_valid)
        except UnsupportedError as error:
            refusal = UnsupportedError(f"cannot save {node.outputs[0].name!r}: {error.cause}")
            refusal.blame(error.op or node.definition.name, error.origin or node.origin)
            raise refusal from None
        record["inputs"] = [ids[x] for x in node.inputs]
        record["outputs"] = [ids[x] for x in node.outputs]
        record["stream"] = node.stream
        if node.checkpoints:
            record["checkpoints"] = list(node.checkpoints)
        return record

    def _operation(self, node: Node, types_valid: bool) -> _Record:
        definition = node.definition
        name = definition.name

        def written(arguments: Mapping[str, Any]) -> _Record:
            return {key: self._argument(x, node, types_valid) for key, x in arguments.items()}

        if self._builtin.get(name) is definition:
            if name not in self._defaults:
                defaults = defaults_of(definition)
                self._defaults[name] = {key: write_default(x) for key, x in defaults.items()}
            return {"op": name, "arguments": written(node.arguments)}
        if definition.function is user_ops.run_body:
            return {"expanded_op": name, "arguments": written(node.arguments)}
        if not user_ops.is_user_op(definition):
            raise UnsupportedError("its op is not in the catalogue")
        if types_valid and (expanded := user_ops.expanded_arguments(node)):
            return {"expanded_op": name, "arguments": written(expanded)}
        arguments = written(node.arguments)
        for key, default in defaults_of(definition).items():
            # A default that a file cannot hold is a part of the user's code.
            with contextlib.suppress(UnsupportedError):
                arguments.setdefault(key, write_default(default))
        return {"user_op": name, "arguments": arguments}

    def _argument(self, item: Any, owner: Node, types_valid: bool) -> Any:
        if isinstance(item, Input):
            return {"input": item.position}
        if isinstance(item, Number):
            return {"number": write_literal(item.value)}
        if isinstance(item, Subgraph):
            is_expansion = self._builtin.get(owner.definition.name) is not owner.definition
            is_valid = is_expansion or (types_valid and types_fit(item, owner))
            return {"graph": self._subgraph(item, is_valid)}
        if type(item) is tuple:
            return [self._argument(each, owner, types_valid) for each in item]
        return write_literal(item)

    def _subgraph(self, body: Subgraph, types_valid: bool) -> _Record:
        nodes = toposort_nodes(body.results)
        touched = (x for node in nodes for x in (*node.inputs, *node.outputs))
        ids = _positions([*body.parameters, *body.outer, *touched, *body.results])
        return {
            "values": [self._value(x, nested=True) for x in ids],
            "nodes": [self._node(node, ids, types_valid=types_valid) for node in nodes],
            "parameters": [ids[x] for x in body.parameters],
            "captures": [[ids[x], position] for x, position in body.outer.items()],
            "results": [ids[x] for x in body.results],
        }


def _positions(tensors: Iterable[Tensor]) -> dict[Tensor, int]:
    return {tensor: position for position, tensor in enumerate(dict.fromkeys(tensors))}


def types_fit(body: Subgraph, owner: Node) -> bool:
    """Whether a body's types still match its owner's inputs. Edits do not update bodies."""

    def types(parameter: str) -> Sequence[tuple[Any, Any]]:
        return [_declared(owner.inputs[x.position]) for x in owner.arguments.get(parameter, ())]

    slices = [(dtype, shape and shape[1:]) for dtype, shape in types("xs")]
    outer = types("outer")
    return list(map(_declared, body.parameters)) == [*types("init"), *slices] and all(
        _declared(x) == outer[position] for x, position in body.outer.items()
    )


def _declared(tensor: Tensor) -> tuple[Any, Any]:
    return tensor.type.dtype, tensor.type.declared_shape
