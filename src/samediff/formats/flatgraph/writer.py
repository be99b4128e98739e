"""Writes a graph and its training state as a `.fb` file."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from samediff.core.dtypes import BOOL, COMPLEX, INT64
from samediff.core.errors import GraphError, SameDiffError, UnsupportedError
from samediff.editing import cut_into
from samediff.formats.atomic import write_atomically
from samediff.formats.export.weights import refuse_dropped_weights
from samediff.formats.flatgraph.arrays import code_of
from samediff.formats.flatgraph.assembly import assemble
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.codec import encode
from samediff.formats.flatgraph.control_flow import branch, loop, scan
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.lowering import lower
from samediff.formats.flatgraph.operations import WRITERS
from samediff.formats.flatgraph.operations.reductions import reduction
from samediff.formats.flatgraph.schema import FlatGraph, VarType
from samediff.formats.flatgraph.training import write_training
from samediff.formats.flatgraph.training_only import TrainingOnlyError
from samediff.formats.native.operations import builtin_definitions
from samediff.formats.native.writer import types_fit
from samediff.graph.graph import Graph, Node, Tensor, toposort_nodes
from samediff.graph_api.subgraphs import Subgraph
from samediff.shapes import sizes
from samediff.shapes.sizes import Symbol

_ADVICE = "\nSave as .samediff to keep all of it, or pass outputs= for a file for inference."


def write(graph: Graph, file: Path, *, for_inference: bool = False) -> None:
    """Writes the graph to `file`.

    `for_inference` leaves out what only training needs. Otherwise that is kept, or the graph is
    refused. But the format has no labels, so a graph that has some is written without its losses.
    """
    if graph.body_tensors is not None:
        raise GraphError("a graph cannot be saved from the body of a branch or loop")
    if not for_inference and any(x.is_label for x in graph.tensors.values()):
        graph = _without_objective(graph)
    writer = _Writer(for_inference)
    refs = {x: writer.source(x) for x in graph.tensors.values() if x.producer is None}
    writer.add_nodes(toposort_nodes(graph.tensors.values()), refs, named=True)
    trained = FlatGraph()
    if not for_inference:
        writer.add_training(graph, trained)
    if writer.refusals:
        listed = "".join(_refusal_line(*key, names) for key, names in writer.refusals.items())
        hint = _ADVICE if writer.has_training_refusals else ""
        raise UnsupportedError(f"cannot save {file}, since a .fb file cannot hold:{listed}{hint}")
    named = [refs[x] for x in graph.tensors.values()]
    flat = assemble(writer.out.operations, named, [refs[x] for x in graph.outputs()])
    flat.losses = [x.name for x in graph.losses]
    flat.training_config, flat.updater_state = trained.training_config, trained.updater_state
    write_atomically(file, [encode(flat)])


def _without_objective(graph: Graph) -> Graph:
    """What the outputs need. It keeps the updates of running statistics, which are refused."""
    refuse_dropped_weights(graph)
    part = Graph()
    cut_into(part, graph, [], graph.outputs())
    part.training_config, part.updater_state = None, {}
    return part


def _refusal_line(what: str, cause: str, names: Sequence[str]) -> str:
    examples = f" ({len(names)}, such as {names[0]!r})" if names else ""
    return f"\n  {what}{examples}: {cause}"


def _symbols_of_resized_carries(node: Node) -> set[Symbol]:
    """A body may be typed with its carries' first sizes, even those that an iteration changes."""
    found: set[Symbol] = set()
    for number, first in enumerate(node.arguments.get("init", ())):
        body, own = node.arguments["body"], node.inputs[first.position].type.shape or ()
        before, after = (x[number].type.shape or () for x in (body.parameters, body.results))
        for old, new in itertools.zip_longest(before, after):
            if old != new and old in own:
                found |= sizes.symbols_in(old)
    return found


class _Writer:
    def __init__(self, for_inference: bool) -> None:
        self.out, self._for_inference = Emitter(), for_inference
        # The names of what cannot be written, by its kind and the cause.
        self.refusals: dict[tuple[str, str], list[str]] = {}
        self.has_training_refusals = False
        self._builtin = builtin_definitions()
        self._structural: dict[str, Callable[[BoundNode], Ref | Sequence[Ref]]] = {
            "cond": self._cond,
            "while_loop": self._while_loop,
            "scan": self._scan,
            "checked": self._checked,
            "nonnegative_indices": self._nonnegative,
            "seed_series": lambda node: self.out.constant(node["start"], node.dtype),
        }

    def source(self, tensor: Tensor) -> Ref:
        try:
            code_of(tensor.type.dtype)
        except UnsupportedError as error:
            self.refusals.setdefault((tensor.kind, error.cause), []).append(tensor.name)
        kind = VarType[tensor.kind.upper()]
        ref = Ref(tensor.type.dtype, kind, name=tensor.name, array=tensor.array)
        return self._typed(ref, tensor)

    def add_training(self, graph: Graph, flat: FlatGraph) -> None:
        count = len(self.refusals)
        if graph.step_updates:
            names = [x.name for x in graph.step_updates]
            self.refusals["running statistics", "how a training step updates them"] = names
        try:
            write_training(graph, flat)
        except UnsupportedError as error:
            self.refusals["the training state", error.cause] = []
        self.has_training_refusals |= len(self.refusals) > count

    def _typed(self, ref: Ref, tensor: Tensor) -> Ref:
        static, contents = tensor.type, tensor.type.known_value
        ref.shape = static.shape and self.out.unambiguous(static.shape)
        if tensor.kind == "constant" and tensor not in tensor.graph.step_updates:
            ref.known = tensor.array
        elif contents is not None and all(isinstance(x, int) for x in contents):
            shape = [sizes.evaluate(size, {}) for size in static.shape or ()]
            ref.known = np.array(contents, static.dtype).reshape(shape)
        self.out.record_sizes(ref, ref.shape)
        return ref

    def add_nodes(self, nodes: Iterable[Node], refs: dict[Tensor, Ref], *, named: bool) -> None:
        out = self.out
        for node in nodes:
            out.owner, start = node.outputs[0].name, len(out.operations)
            try:
                results = self._results(node, refs)
                fresh = {x for each in out.operations[start:] for x in each.outputs}
                for tensor, ref in zip(node.outputs, results, strict=True):
                    # A result that only passes a value on needs its own variable, in this frame.
                    if ref not in fresh or ref.frame is not out.frame:
                        ref = out.op("identity", [ref], ref.dtype)
                    fresh.discard(ref)
                    ref.name = tensor.name if named else None
                    refs[tensor] = self._typed(ref, tensor)
            except SameDiffError as error:
                names = self.refusals.setdefault((node.definition.name, error.cause), [])
                names.append(node.outputs[0].name)
                self.has_training_refusals |= isinstance(error, TrainingOnlyError)
                refs |= {x: self._typed(Ref(x.type.dtype), x) for x in node.outputs}

    def _results(self, node: Node, refs: dict[Tensor, Ref]) -> Sequence[Ref]:
        if any(x.type.dtype in COMPLEX for x in (*node.inputs, *node.outputs)):
            raise UnsupportedError("upstream has no complex numbers")
        name = node.definition.name
        writer = self._structural.get(name) or WRITERS.get(name)
        bodies = (x for x in node.arguments.values() if isinstance(x, Subgraph))
        is_builtin = self._builtin.get(name) is node.definition
        if writer is not None and is_builtin and all(types_fit(body, node) for body in bodies):
            bound = BoundNode(self.out, node, [refs[x] for x in node.inputs])
            try:
                result = writer(bound)
                bound.check_all_read()
                return [result] if isinstance(result, Ref) else result
            except UnsupportedError:
                pass
        return lower(self.out, node, refs, for_inference=self._for_inference)

    def _body(self, node: BoundNode, name: str, arguments: Sequence[Ref] = ()) -> list[Ref]:
        """Writes the sub-graph that is the node's argument of this name."""
        body, outer = node[name], node["outer"]
        owner, pairs = self.out.owner, zip(body.parameters, arguments, strict=True)
        with self.out.ambiguous(_symbols_of_resized_carries(node.source)):
            refs = {x: self._typed(ref, x) for x, ref in pairs}
            refs |= {x: outer[position] for x, position in body.outer.items()}
            self.add_nodes(toposort_nodes(body.results), refs, named=False)
        self.out.owner = owner
        return [refs[x] for x in body.results]

    def _cond(self, node: BoundNode) -> list[Ref]:
        sides = (functools.partial(self._body, node, x) for x in ("then", "otherwise"))
        return branch(self.out, node["test"], *sides)

    def _while_loop(self, node: BoundNode) -> list[Ref]:
        test, body = (functools.partial(self._body, node, x) for x in ("test", "body"))
        return loop(self.out, node["init"], lambda state: test(state)[0], body)

    def _scan(self, node: BoundNode) -> list[Ref]:
        out, init, xs = self.out, node["init"], node["xs"]
        stacked = [x.type for x in node.source.outputs[len(init) :]]
        require(all(x.shape is not None for x in stacked))
        length = node["length"]
        count = out.op("size_at", xs[:1], INT64, ints=[0]) if xs else out.scalar(length)

        def step(position: Ref, carries: Sequence[Ref]) -> list[Ref]:
            return self._body(node, "body", [*carries, *(out.gather(x, position, 0) for x in xs)])

        count.shape = ()
        rows = [(out.constant(0, x.dtype), (count, *(x.shape or ())[1:])) for x in stacked]
        return scan(out, count, init, rows, step, reverse=node["reverse"])

    def _checked(self, node: BoundNode) -> Ref:
        (x,) = node.operands("x")
        return self._asserting(x, self.out.cast(node["condition"], BOOL))

    def _nonnegative(self, node: BoundNode) -> Ref:
        indices = node.tensor("indices")
        zero = self.out.constant(0, indices.dtype)
        return self._asserting(indices, self.out.op("greater_equal", [indices, zero], BOOL))

    def _asserting(self, x: Ref, condition: Ref) -> Ref:
        out = self.out
        holds = reduction(out, "all", [condition], [], keepdims=False)
        return out.op("identity", [x], x.dtype, control_input=out.op("Assert", [holds], BOOL))
