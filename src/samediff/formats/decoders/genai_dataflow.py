"""An ONNX graph, to be walked from its output back. What the walk does not expect is refused."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from samediff.core.dtypes import Array
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.decoders.settings import Settings
from samediff.formats.onnx.external import TensorReader

_ANY = object()
# For each operator, the most inputs that we follow, and the value that each attribute must have.
_OPERATORS: dict[str, tuple[int, dict[str, Any]]] = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Greater"), (2, {})),
    **dict.fromkeys(("Sigmoid", "Tanh", "Shape", "FastGelu"), (1, {})),
    "Cast": (1, {"to": onnx.TensorProto.INT32}),
    "Constant": (0, {"value": _ANY}),
    "Gather": (2, {"axis": 0}),
    "Gelu": (1, {"approximate": _ANY}),
    "If": (1, {"then_branch": _ANY, "else_branch": _ANY}),
    "MatMul": (2, {}),
    "ReduceSum": (2, {"keepdims": _ANY}),
    "Reshape": (2, {"allowzero": 0}),
    "Split": (2, {"axis": _ANY, "num_outputs": _ANY}),
    "Transpose": (1, {"perm": [1, 0]}),
    "SimplifiedLayerNormalization": (2, {"epsilon": _ANY, "axis": -1, "stash_type": 1}),
    "SkipSimplifiedLayerNormalization": (3, {"epsilon": _ANY}),
    "MatMulNBits": (6, dict.fromkeys(("K", "N", "bits", "block_size", "accuracy_level"), _ANY)),
    "GatherBlockQuantized": (
        4,
        {"bits": _ANY, "block_size": _ANY, "gather_axis": 0, "quantize_axis": 1},
    ),
    "GroupQueryAttention": (
        9,
        dict.fromkeys(("num_heads", "kv_num_heads", "scale", "softcap", "local_window_size"), _ANY)
        | {"do_rotary": 1, "rotary_interleaved": 0, "sliding_window_cache": _ANY},
    ),
}
_DOMAINS = "", "ai.onnx", "com.microsoft"


@dataclass(frozen=True)
class Operator:
    type: str
    # As many as the operator can have. One that is left out has an empty name.
    inputs: tuple[str, ...]
    attributes: Settings
    # Which of its outputs the walk came by.
    output: int


class Dataflow:
    def __init__(self, file: Path, graph: onnx.GraphProto, tensors: TensorReader) -> None:
        self.file, self.tensors = file, tensors
        self._initializers = {x.name: x for x in graph.initializer}
        self.inputs = {x.name for x in graph.input} - set(self._initializers)
        self._producers = {name: node for node in graph.node for name in node.output if name}

    def refusal(self, problem: str) -> UnsupportedError:
        return UnsupportedError(
            f"{self.file} is not a decoder that we know: {problem}. samediff.load can import "
            "the file itself, operator by operator"
        )

    def require(self, condition: object, problem: str) -> None:
        if not condition:
            raise self.refusal(problem)

    def type_of(self, value: str) -> str | None:
        """The type of the operator that computes a value."""
        return self._producers[value].op_type if value in self._producers else None

    def producer(self, value: str, *types: str, output: int | None = 0) -> Operator:
        """The operator that computes a value, which must be of one of these types."""
        node = self._producers.get(value)
        if node is None or node.op_type not in types or node.domain not in _DOMAINS:
            found = "no operator" if node is None else node.op_type
            raise self.refusal(f"{value!r} comes from {found}, not from {' or '.join(types)}")
        (count, allowed), what = _OPERATORS[node.op_type], f"the {node.op_type} of {value!r}"
        position = list(node.output).index(value)
        self.require(output in (None, position), f"the output {position} of {what} is used")
        self.require(not any(node.input[count:]), f"{what} has more than {count} inputs")
        attributes = {x.name: onnx.helper.get_attribute_value(x) for x in node.attribute}
        for name, given in attributes.items():
            if name not in allowed or allowed[name] not in (_ANY, given):
                raise self.refusal(f"{what} has {name} = {str(given)[:40]}")
        inputs = (*node.input, *[""] * count)[:count]
        settings = Settings(self.file, attributes, f"{node.op_type}'s ")
        return Operator(node.op_type, inputs, settings, position)

    def tensor(self, value: str) -> onnx.TensorProto:
        """The stored tensor of a constant, whose data is not yet read."""
        if value in self._initializers:
            return self._initializers[value]
        tensor = self.producer(value, "Constant").attributes.get("value")
        if not isinstance(tensor, onnx.TensorProto):
            raise FormatError(f"the constant {value!r} of {self.file} is not a tensor")
        return tensor

    def array(self, value: str) -> Array:
        return self.tensors.array(self.tensor(value))

    def numbers(self, value: str) -> list[Any]:
        return list(self.array(value).ravel().tolist())

    def positive_scalar(self, value: str) -> float:
        number, *others = self.numbers(value) or [None]
        self.require(not others, f"{value!r} is not a single number")
        return Settings(self.file, {value: number}).number(value)

    def branch(self, operator: Operator, name: str) -> Array:
        """The constant that a branch of an If gives."""
        graph = operator.attributes.get(name)
        is_whole = isinstance(graph, onnx.GraphProto) and operator.output < len(graph.output)
        self.require(is_whole, f"an If lacks its {name}")
        return Dataflow(self.file, graph, self.tensors).array(graph.output[operator.output].name)
