"""Builds a graph from a `.samediff` file, checking each node as if it were being added."""

from __future__ import annotations

import inspect
import json
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from samediff.core import limits
from samediff.core.dtypes import DIFFERENTIABLE, Array
from samediff.core.errors import AllocationError, FormatError, LimitError, SameDiffError
from samediff.core.origin import ImportedNode
from samediff.formats.layouts import check_layout
from samediff.formats.native import container, user_ops
from samediff.formats.native.arrays import GRAPH, read_array
from samediff.formats.native.literals import pick, read_count, read_data, read_dtype, read_literal
from samediff.formats.native.migrations import migrate
from samediff.formats.native.operations import builtin_definitions, defaults_of
from samediff.formats.native.sources import read_sources
from samediff.formats.native.writer import FLAGS, write_default
from samediff.graph.graph import Definition, Graph, Input, Node, Number, StaticType, Tensor
from samediff.graph.random_state import RandomSnapshot
from samediff.graph_api.subgraphs import Subgraph
from samediff.graph_api.variable import variable_of
from samediff.shapes import sizes
from samediff.shapes.sizes import Size, Symbol
from samediff.tracing.infer import infer

_Record = Mapping[str, Any]

_ARRAY = {"dtype": str, "shape": list}
_PART = {
    "values": [{"name": str, "kind": str, "dtype": str, "shape": list | None}],
    "nodes": [
        {"arguments": dict, "inputs": list, "outputs": list, "stream": int, "checkpoints?": [str]}
    ],
}
_BODY = _PART | {"parameters": list, "captures": [(int, int)], "results": list}
_DOCUMENT = _PART | {
    **dict.fromkeys(("outputs", "losses", "superseded"), list),
    "defaults": {str: dict},
    "random": {"seed": int | dict | None, "calls": int | dict, "streams": int},
    "training": {
        "config": object,
        "progress": object,
        "updater_state": [(int, {str: _ARRAY})],
        "step_updates": [(int, int)],
        "missing_loss?": str,
        "kept_weights?": {str: [(int, dict | None)]},
    },
    "metadata?": dict,
}


class _TooNewError(FormatError):
    """An op or an argument that this release does not have."""


def read_into(graph: Graph, content: container.Content, label: str, *, verify: bool) -> None:
    """Fill an empty graph. `label` names the content in errors."""
    entries = container.open_entries(content, label, verify=verify)
    version = container.version_of(content, label)
    try:
        _Reader(graph, entries, PurePath(label).name, version).read(_document(entries))
    except (LimitError, AllocationError):
        raise
    except _TooNewError as error:
        cause = f"{label} is from a newer release: {error.cause}; upgrade samediff"
        raise FormatError(cause) from None
    except SameDiffError as error:
        malformed = FormatError(f"{label} holds a malformed graph: {error.cause}")
        if error.op:
            malformed.blame(error.op, error.origin)
        raise malformed from error


def read_progress(content: container.Content, label: str) -> Mapping[str, Any]:
    """Reads only the training progress, and no weights."""
    entries = container.open_entries(content, label, verify=False, only=GRAPH)
    progress = read_data(_document(entries)["training"]["progress"])
    return progress if isinstance(progress, dict) else {}


def _draws(record: _Record) -> RandomSnapshot:
    draws = RandomSnapshot.starting_at(read_literal(record["seed"]))
    # If the file does not say, a small seed is the user's: a random one is this small only once in
    # four billion times.
    is_seeded = record.get("is_seeded", draws.seed < 2**32)
    return RandomSnapshot(draws.seed, read_count(read_literal(record["calls"])), bool(is_seeded))


def _document(entries: Mapping[str, Array]) -> _Record:
    try:
        document: _Record = json.loads(entries[GRAPH].tobytes().decode(errors="surrogatepass"))
    except (KeyError, ValueError) as error:
        raise FormatError(f"its description is not JSON: {error}") from None
    check_layout(document, _DOCUMENT, "the graph")
    return document


class _Reader:
    def __init__(self, graph: Graph, entries: Mapping[str, Array], file: str, version: int) -> None:
        self._graph, self._entries, self._file, self._version = graph, entries, file, version
        self._builtin = builtin_definitions()
        self._named_sizes: dict[str, Size] = {}
        self._old_defaults: dict[str, dict[str, Any]] = {}
        self._depth = 0
        self._parameters: dict[str, frozenset[str]] = {}

    def read(self, document: _Record) -> None:
        graph = self._graph
        for name, saved in document["defaults"].items():
            self._compare_defaults(name, saved)
        values = [self._named_value(record) for record in document["values"]]
        nodes = self._add_nodes(document["nodes"], values)
        if "sources" in document:
            read_sources(document["sources"], nodes, self._entries)
        graph.declared_outputs = _pick_all(values, document["outputs"])
        graph.superseded = set(_pick_all(values, document["superseded"]))
        for loss in _pick_all(values, document["losses"]):
            variable_of(loss).mark_as_loss()
        graph.checks_feed_shapes = bool(document.get("checks_feed_shapes", True))
        graph.checks_size_names = bool(document.get("checks_size_names", True))
        random = document["random"]
        graph.random_state.draws = _draws(random)
        graph.streams = read_count(random["streams"])
        self._read_training(document["training"], values)
        graph.metadata = dict(document.get("metadata") or {})
        if not all(isinstance(x, str) for entry in graph.metadata.items() for x in entry):
            raise FormatError("the metadata must be a map of strings")

    def _read_training(self, record: _Record, values: Sequence[Tensor]) -> None:
        graph = self._graph
        config, progress = read_data(record["config"]), read_data(record["progress"])
        if not isinstance(config, dict | None) or not isinstance(progress, dict):
            raise FormatError("the training configuration and progress must be maps")
        graph.training_config, graph.training_progress = config, progress
        graph.missing_loss = record.get("missing_loss")
        for owner, slots in record["updater_state"]:
            state = {slot: read_array(self._entries, each) for slot, each in slots.items()}
            graph.updater_state[pick(values, owner)] = state
        for stored, new in record["step_updates"]:
            graph.step_updates[pick(values, stored)] = pick(values, new)
        for label, pairs in (record.get("kept_weights") or {}).items():
            kept = ((pick(values, owner), each) for owner, each in pairs)
            graph.kept_weights[label] = {x: self._kept(x, each) for x, each in kept}
        for tensor in (*graph.updater_state, *graph.step_updates):
            if tensor.array is None:
                raise FormatError(f"training updates {tensor.name!r}, which stores no value")

    def _kept(self, owner: Tensor, record: _Record | None) -> Array:
        if record is not None:
            check_layout(record, _ARRAY, "a kept weight")
        array = owner.array if record is None else read_array(self._entries, record)
        if array is None or owner.array is None or array.shape != owner.array.shape:
            raise FormatError(f"a kept weight does not fit {owner.name!r}")
        return array

    def _compare_defaults(self, name: str, saved: _Record) -> None:
        """Records the defaults of the saving release that have since changed."""
        if name not in self._builtin:
            raise _TooNewError(f"it uses the op {name!r}, which this release lacks")
        definition = self._builtin[name]
        self._parameters[name] = frozenset(inspect.signature(definition.function).parameters)
        # As text, since 1, 1.0 and True are equal.
        now = {key: json.dumps(write_default(x)) for key, x in defaults_of(definition).items()}
        self._old_defaults[name] = {
            key: self._argument(record, ())
            for key, record in saved.items()
            if json.dumps(record) != now.get(key)
        }

    def _named_value(self, record: _Record) -> Tensor:
        if record["kind"] == "placeholder":
            name, dtype = record["name"], read_dtype(record["dtype"])
            origin = ImportedNode(self._file, "placeholder", name)
            tensor = self._graph.add_placeholder(name, dtype, record["shape"], origin)
            declared = zip(record["shape"] or (), tensor.type.shape or (), strict=True)
            self._named_sizes |= {key: size for key, size in declared if isinstance(key, str)}
        else:
            tensor = self._value(record, ("variable", "constant", "result"))
            self._graph.register([tensor], tensor.name)
        for flag in FLAGS[record["kind"]]:
            setattr(tensor, flag, bool(record.get(flag)))
        return tensor

    def _value(self, record: _Record, kinds: Sequence[str]) -> Tensor:
        name, kind, dtype = record["name"], record["kind"], read_dtype(record["dtype"])
        if not isinstance(name, str) or kind not in kinds:
            raise FormatError(f"a value has the name {name!r} and the kind {kind!r}")
        if kind == "variable" and dtype not in DIFFERENTIABLE:
            raise FormatError(f"variable {name!r} is {dtype}, and not floating")
        shape = None if record["shape"] is None else tuple(map(self._size, record["shape"]))
        limits.check_tensor(shape or (), dtype.itemsize, repr(name))
        origin = ImportedNode(self._file, kind, name)
        tensor = Tensor(self._graph, name, "array", StaticType(dtype, shape), origin)
        if kind in ("variable", "constant"):
            tensor.kind, tensor.array = kind, read_array(self._entries, record)
            if "is_parameter" in record:
                tensor.is_parameter = bool(record["is_parameter"])
            if isinstance(record.get("alias"), str):
                tensor.alias = record["alias"]
        return tensor

    def _size(self, record: Any) -> Size:
        if isinstance(record, str):
            return self._named_sizes.setdefault(record, Symbol(record).size)
        return sizes.unknown() if record is None else read_count(record)

    def _add_nodes(
        self, records: Sequence[_Record], values: Sequence[Tensor], given: Sequence[Tensor] = ()
    ) -> list[Node]:
        limits.current_usage().expect_nodes(len(records))
        nodes = []
        pending = {x for x in values if x.kind == "array"}.difference(given)
        for record in records:
            limits.current_usage().add_node()
            inputs, outputs = (_pick_all(values, record[key]) for key in ("inputs", "outputs"))
            for tensor in inputs:
                if tensor in pending:
                    raise FormatError(f"{tensor.name!r} is used before anything defines it")
            nodes.append(node := self._node(record, inputs, outputs))
            for tensor in outputs:
                if tensor not in pending:
                    raise FormatError(f"{tensor.name!r} is defined twice")
                pending.remove(tensor)
                tensor.producer, tensor.origin = node, node.origin
            # The nodes of a sub-graph are checked when their owner's definition runs them.
            if self._depth == 0:
                _infer_types(node)
        if pending:
            raise FormatError(f"nothing defines {min(x.name for x in pending)!r}")
        return nodes

    def _node(self, record: _Record, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Node:
        arguments = {key: self._argument(x, inputs) for key, x in record["arguments"].items()}
        match record:
            case {"op": str(name)}:
                if name not in self._parameters:
                    raise FormatError(f"the op {name!r} has no defaults")
                definition, arguments = self._builtin[name], self._old_defaults[name] | arguments
                if unknown := arguments.keys() - self._parameters[name]:
                    raise _TooNewError(f"it gives {name} the unknown argument {min(unknown)!r}")
            case {"expanded_op": str(name)}:
                definition = Definition(name, user_ops.run_body)
            case {"user_op": str(name)}:
                definition = user_ops.by_name(name, len(outputs))
            case _:
                raise FormatError("a node names no op")
        origin = ImportedNode(self._file, name, pick(outputs, 0).name)
        node = Node(definition, tuple(inputs), arguments, origin, tuple(outputs))
        node.stream = read_count(record["stream"])
        node.checkpoints = tuple(record.get("checkpoints", ()))
        limits.check_depth(len(node.checkpoints))
        _check_references(node)
        migrate(node, self._version)
        return node

    def _argument(self, record: Any, inputs: Sequence[Tensor]) -> Any:
        match record:
            case list():
                return tuple(self._argument(each, inputs) for each in record)
            case {"input": position}:
                pick(inputs, position)
                return Input(position)
            case {"number": literal} if type(read_literal(literal)) in (bool, int, float, complex):
                return Number(read_literal(literal))
            case {"graph": body}:
                return self._subgraph(body)
        return read_literal(record)

    def _subgraph(self, record: _Record) -> Subgraph:
        check_layout(record, _BODY, "a sub-graph")
        self._depth += 1
        limits.check_depth(self._depth)
        values = [self._value(x, ("parameter", "constant", "result")) for x in record["values"]]
        parameters = _pick_all(values, record["parameters"])
        outer = {pick(values, x): read_count(position) for x, position in record["captures"]}
        self._add_nodes(record["nodes"], values, given=[*parameters, *outer])
        self._depth -= 1
        return Subgraph(tuple(parameters), outer, tuple(_pick_all(values, record["results"])))


def _pick_all(values: Sequence[Tensor], positions: Sequence[Any]) -> list[Tensor]:
    return [pick(values, position) for position in positions]


def _check_references(node: Node) -> None:
    """Checks that a derivative's targets and sources, and a sub-graph's captures, are inputs."""
    arguments, by = node.arguments, node.definition.differentiates_by
    for name in ("targets", by) if by else ():
        listed = arguments.get(name, None if name == by else ())
        if not isinstance(listed, tuple) or not all(isinstance(x, Input) for x in listed):
            raise FormatError(f"{name!r} of {node.outputs[0].name!r} must list inputs")
    outer = arguments.get("outer")
    for body in (x for x in arguments.values() if isinstance(x, Subgraph)):
        for position in body.outer.values():
            pick(outer if isinstance(outer, tuple) else (), position)


def _infer_types(node: Node) -> None:
    """Infers the types again, which recovers what a file omits, such as a shape's contents."""
    try:
        inferred = infer(node.definition, node.arguments, node.inputs, node.origin)
    except user_ops.UnregisteredError:
        return
    saved, found = [x.type.dtype for x in node.outputs], [x.dtype for x in inferred.types]
    if saved != found:
        raise FormatError(
            f"{node.outputs[0].name!r} was saved as {', '.join(map(str, saved))}, "
            f"but {node.definition.name} gives {', '.join(map(str, found))}"
        )
    node.underivable = inferred.underivable
    for tensor, static in zip(node.outputs, inferred.types, strict=True):
        tensor.type = static
