"""What is found out about a model's operators before any of them is converted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from samediff.core import limits
from samediff.core.errors import FormatError
from samediff.formats.node import UserConverters, require_converters
from samediff.formats.tflite import schema
from samediff.formats.tflite.converters import CONVERTERS
from samediff.formats.tflite.model_file import ModelFile, type_name
from samediff.formats.tflite.node import name_of, options_of


def supplied_converter(
    supplied: UserConverters, file: ModelFile, operator: schema.Operator, subgraph: schema.Subgraph
) -> Callable[[Any], Any] | None:
    """The user's function for an operator, by its name, its composite's name or its type."""
    keys = name_of(operator, subgraph), options_of(operator).get("name", ""), file.op_type(operator)
    return next((supplied[key] for key in keys if key in supplied), None)


def check_operators(file: ModelFile, main: int, supplied: UserConverters) -> None:
    """Refuse unknown operators, subgraphs that call themselves, and calls past the limits."""
    missing: list[tuple[str, str]] = []
    # For each subgraph, how many operators it expands to, and how deep its calls go.
    measured: dict[int, tuple[int, int]] = {}

    def measure(number: int, callers: tuple[int, ...]) -> tuple[int, int]:
        file.require("subgraph", [number], len(file.subgraphs))
        if number in callers:
            raise FormatError(f"subgraph {number} of {file.path} calls itself")
        limits.check_depth(len(callers))
        if number not in measured:
            subgraph = file.subgraphs[number]
            total, deepest = len(subgraph.operators), 0
            for operator in subgraph.operators:
                if supplied_converter(supplied, file, operator, subgraph):
                    continue
                if (op_type := file.op_type(operator)) not in CONVERTERS:
                    missing.append((op_type, name_of(operator, subgraph)))
                for key, callee in options_of(operator).items():
                    if key.endswith("_subgraph"):
                        count, depth = measure(callee, (*callers, number))
                        # A loop is converted at least twice.
                        total += count * (1 + (op_type == "WHILE"))
                        deepest = max(deepest, depth + 1)
            measured[number] = total, deepest
        return measured[number]

    total, deepest = measure(main, ())
    limits.check_depth(deepest)
    limits.current_usage().expect_nodes(total)
    require_converters(file.path, "operators", missing)


def fixes_the_batch(file: ModelFile, subgraph: schema.Subgraph) -> bool:
    """Whether an operator relies on the stored size of the inputs' first axis."""
    computed = set(subgraph.inputs)
    for operator in subgraph.operators:
        if computed.isdisjoint(operator.inputs):
            continue
        computed.update(x for x in operator.outputs if x >= 0)
        op_type, options = file.op_type(operator), options_of(operator)
        tensors = [subgraph.tensors[x] for x in operator.inputs if x >= 0]
        if op_type == "RESHAPE" and computed.isdisjoint(operator.inputs[1:]):
            is_stored = len(tensors) > 1 and len(file.data(tensors[1])) > 0
            shape = file.array(tensors[1]).ravel() if is_stored else options.get("new_shape", [])
            if -1 not in shape and operator.inputs[0] in computed:
                return True
        if op_type == "SQUEEZE" and 0 in (options.get("squeeze_dims") or [0]):
            return True
        has_state = any(x.is_variable or type_name(x) == "resource" for x in tensors)
        if has_state or op_type == "TFLite_Detection_PostProcess":
            return True
    return False
