"""Describes the nodes of a GraphDef and of its function library as `FlowNode`s."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from samediff.core import limits
from samediff.core.dtypes import DIFFERENTIABLE, FLOAT32, DType
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.dataflow import FlowNode, Port, Role, Structure, reachable
from samediff.formats.node_counts import LOOP_PASSES, Body, NodeCounter
from samediff.formats.tensorflow.array_order import reads_that_miss_a_write
from samediff.formats.tensorflow.gradient_rules import Capture, Rules, rule_name
from samediff.formats.tensorflow.tensors import dtype_of, is_supported

_ROLES: dict[str, Role] = {
    "Identity": "identity",
    "Switch": "switch",
    "_SwitchN": "switch",
    "Merge": "merge",
    "Enter": "enter",
    "Exit": "exit",
    "NextIteration": "next_iteration",
    "LoopCond": "loop_cond",
}
# The suffixes of the op types that call functions.
_CALLERS = ("Call", "Case", "If", "While")
# The attributes that most likely give the types of an unknown op's outputs.
_TYPE_ATTRIBUTES = ("Tout", "out_type", "output_type", "DstT", "dtype", "element_dtype", "T")

# Inside a function an output is referred to by name. These are the ops with several outputs.
_OUTPUT_NAMES = """
    ApproxTopK TopK TopKV2: values indices
    BlockLSTM BlockLSTMV2 LSTMBlockCell: i cs f o ci co h
    BroadcastGradientArgs: r0 r1
    Case IdentityN If PartitionedCall ShapeN Split SplitV StatefulPartitionedCall: output
    StatelessCase StatelessIf StatelessWhile Unpack While: output
    CombinedNonMaxSuppression: nmsed_boxes nmsed_scores nmsed_classes valid_detections
    ConcatOffset: offset
    DynamicPartition: outputs
    FusedBatchNorm FusedBatchNormV2: y batch_mean batch_variance reserve_space_1 reserve_space_2
    FusedBatchNormV3: y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3
    GRUBlockCell: r u c h
    ListDiff: out idx
    LogMatrixDeterminant: sign log_abs_determinant
    Lu: lu p
    MaxPoolWithArgmax: output argmax
    Merge RefMerge: output value_index
    NonMaxSuppressionV4: selected_indices valid_outputs
    NonMaxSuppressionV5: selected_indices selected_scores valid_outputs
    Qr: q r
    RaggedRange: rt_nested_splits rt_dense_values
    RefSwitch Switch: output_false output_true
    SelfAdjointEigV2: e v
    SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits: loss backprop
    Svd: s u v
    TensorArrayConcatV3: value lengths
    TensorArrayV3: handle flow
    TensorListConcat TensorListConcatV2: tensor lengths
    TensorListPopBack: output_handle tensor
    Unique UniqueV2: y idx
    UniqueWithCounts UniqueWithCountsV2: y idx count
"""
OUTPUT_NAMES = {
    op: outputs.split()
    for ops, outputs in (line.split(":") for line in _OUTPUT_NAMES.strip().splitlines())
    for op in ops.split()
}


def graph_port(text: str) -> Port:
    """Reads `node` or `node:k`."""
    name, colon, position = text.partition(":")
    if colon and not (position.isdecimal() and len(position) < 10):
        raise FormatError(f"{text!r} does not name an output")
    return name, int(position or 0)


def _output_types(proto: Any) -> list[DType]:
    for name in _TYPE_ATTRIBUTES:
        if name in proto.attr:
            codes = proto.attr[name].list.type or [proto.attr[name].type]
            return [dtype_of(code) if is_supported(code) else FLOAT32 for code in codes]
    return []


def _role(proto: Any) -> Role | None:
    is_marked = proto.op == "Identity" and rule_name(proto)
    if is_marked and set(_output_types(proto)) <= DIFFERENTIABLE:
        return None
    return _ROLES.get(proto.op.removeprefix("Ref"))


def flow_nodes(protos: Iterable[Any], port: Callable[[str], Port] = graph_port) -> list[FlowNode]:
    return [
        FlowNode(
            proto.name,
            proto.op,
            inputs=[port(x) for x in proto.input if not x.startswith("^")],
            controls=[x[1:] for x in proto.input if x.startswith("^")],
            role=_role(proto),
            frame=str(proto.attr["frame_name"].s) if "frame_name" in proto.attr else "",
            dtypes=_output_types(proto),
            source=proto,
        )
        for proto in protos
    ]


class Function:
    """A function of the library. Its parameters are nodes that a caller gives values."""

    def __init__(self, proto: Any, library: Library) -> None:
        self._library = library.protos
        self._op_types = {node.name: node.op for node in proto.node_def}
        self.parameters: list[str] = [x.name for x in proto.signature.input_arg]
        nodes = [FlowNode(x, "argument") for x in self.parameters]
        nodes += flow_nodes(proto.node_def, self._port)
        # For each node, this function's tensors that the gradient rules at or inside it capture.
        # They are appended to the node's inputs, so that they are converted first.
        self.captures: dict[str, list[Capture]] = {}
        if own := {x for x in library.rules.captures if x.function == proto.signature.name}:
            self._add_captures(nodes, lambda node: own & library.captures_within(node))
        self.structure = Structure(nodes)
        self.stale_reads = reads_that_miss_a_write(self.structure)
        if missing := [x.name for x in proto.signature.output_arg if x.name not in proto.ret]:
            raise FormatError(f"{proto.signature.name} does not define its result {missing[0]!r}")
        self.results = [self._port(proto.ret[x.name]) for x in proto.signature.output_arg]
        self.controls: list[str] = sorted(proto.control_ret.values())

    def _add_captures(self, nodes: list[FlowNode], wanted: Callable[[Any], set[Capture]]) -> None:
        for position in range(len(self.parameters), len(nodes)):
            node = nodes[position]
            for capture in sorted(wanted(node.source)):
                port = graph_port(capture.tensor)
                if port not in node.inputs:
                    ancestors = reachable(nodes, port[:1])
                    if not ancestors or node in ancestors:
                        continue
                node = nodes[position] = replace(node, inputs=[*node.inputs, port])
                self.captures.setdefault(node.name, []).append(capture)

    def _port(self, text: str) -> Port:
        """Reads `parameter` or `node:output:k`, where k counts within an output that is a list."""
        name, _, rest = text.partition(":")
        output, position = graph_port(rest)
        op_type = self._op_types.get(name, "")
        if op_type in self._library:
            outputs = [x.name for x in self._library[op_type].signature.output_arg]
        else:
            outputs = OUTPUT_NAMES.get(op_type, [output])
        if output not in outputs:
            raise FormatError(f"{name!r} has no output {output!r}")
        return name, outputs.index(output) + position


class Library:
    """A graph's functions. Each is read when it is first called."""

    def __init__(self, proto: Any, rules: Rules | None = None) -> None:
        self.rules = rules or Rules(proto)
        self._captures: dict[str, set[Capture]] = {}
        self.protos = {x.signature.name: x for x in proto.function}
        self._functions: dict[str, Function] = {}
        self._expansion = NodeCounter(
            self._bodies, lambda name: UnsupportedError(f"the function {name} is recursive")
        )

    def check_expansion(self, nodes: Iterable[FlowNode]) -> None:
        """Check the node limit after inlining. Recursion raises only if the call is converted."""
        count = 0
        for node in nodes if self.protos else ():
            with contextlib.suppress(UnsupportedError):
                count += self._expansion.count(Body([node.source] if node.source else []))
        limits.current_usage().expect_nodes(count)

    def captures_within(self, node: Any) -> set[Capture]:
        """What is captured by the node's gradient rule, and by those in the functions it calls."""
        rule = self.rules.of(node)
        found = set(rule.captures if rule else ())
        for name in (*self._callees(node), *([rule.function] if rule else [])):
            if name in self.protos and name not in self._captures:
                # Stored first, since a rule may lead back to its own function.
                inner = self._captures[name] = set()
                inner.update(*map(self.captures_within, self.protos[name].node_def))
            found.update(self._captures.get(name, ()))
        return found

    def _callees(self, node: Any) -> Iterator[str]:
        names = [node.op]
        if node.op.endswith(_CALLERS):
            names += [f.name for x in node.attr.values() for f in (x.func, *x.list.func)]
        return filter(self.protos.__contains__, names)

    def _bodies(self, node: Any) -> Iterator[Body]:
        for name in self._callees(node):
            yield self._body(name, LOOP_PASSES if node.op.endswith("While") else 1)

    def _body(self, name: str, passes: int = 1) -> Body:
        return Body(self.protos[name].node_def, name, passes)

    def function(self, name: str) -> Function:
        if name not in self.protos:
            raise FormatError(f"the library has no function {name!r}")
        if name not in self._functions:
            self._expansion.count(self._body(name))
            self._functions[name] = Function(self.protos[name], self)
        return self._functions[name]
