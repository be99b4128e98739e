"""The parameters of an op's definition, and how a call's arguments fill them."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from samediff.core.errors import ArgumentError
from samediff.core.nesting import leaves
from samediff.graph.graph import Definition, Input, Number
from samediff.graph_api import hints
from samediff.graph_api.settings import Axes, Sizes
from samediff.graph_api.variable import LazyInt, Variable
from samediff.graph_api.weak_variables import WeakVariable
from samediff.primitives import Value
from samediff.runtime.arrays import as_array

Role = Literal["operand", "operands", "sizes", "number", "setting"]

# A parameter's annotation gives its role.
_ROLES: list[tuple[Any, Role]] = [
    (Value, "operand"),
    (Value | None, "operand"),
    (Sequence[Value], "operands"),
    (Sizes, "sizes"),
    (Axes, "sizes"),
    (float, "number"),
]
# The parameters for sizes that decide no rank.
_EXTENTS = ("shape", "length")


class Parameters:
    """An op's signature, with the role of each parameter: tensor, sizes, number or setting."""

    def __init__(self, definition: Definition) -> None:
        self._op = definition.name
        self._signature = inspect.signature(definition.function)
        hints = typing.get_type_hints(definition.function)
        self.roles: dict[str, Role] = {
            name: next((role for hint, role in _ROLES if hints.get(name) == hint), "setting")
            for name in self._signature.parameters
        }

    def __str__(self) -> str:
        """The signature, with defaults but no annotations."""
        full = self._signature
        bare = [x.replace(annotation=x.empty) for x in full.parameters.values()]
        return str(full.replace(parameters=bare, return_annotation=full.empty))

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments by name. A None is dropped if the parameter's default is None too."""
        try:
            given = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            count = len(args) + len(kwargs)
            got = f"{count} argument{'s' * (count != 1)}"
            cause = hints.unknown_keyword(kwargs, self.roles) or f"got {got}: {error}"
            raise ArgumentError(f"{self._op}({', '.join(self.roles)}) {cause}") from None
        declared = self._signature.parameters
        given = {k: v for k, v in given.items() if v is not None or declared[k].default is not None}
        is_traced = any(
            isinstance(x, LazyInt | WeakVariable) for x in leaves(tuple(given.values()))
        )
        return self._with_traced_numbers(given) if is_traced else given

    def _with_traced_numbers(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Each becomes what gives the results the dtypes and ranks that a Python number would."""
        operands = leaves([x for name, x in given.items() if "operand" in self.roles[name]])

        def resolved(name: str, item: Any) -> Any:
            if isinstance(item, list | tuple):
                return [resolved(name, each) for each in item]
            if isinstance(item, WeakVariable) and "operand" in self.roles[name]:
                return item.operand_beside(operands)
            if not isinstance(item, LazyInt):
                return item
            if name in _EXTENTS and self.roles[name] == "sizes":
                return item.variable()
            return item.operand_beside(operands) if "operand" in self.roles[name] else int(item)

        return {name: resolved(name, item) for name, item in given.items()}

    def gathered(self, args: Sequence[Any]) -> Sequence[Any]:
        """Collect tensors passed one by one, if the op's only tensor parameter is a list."""
        first, *rest = self.roles.values() or ["setting"]
        spread = len(args) > 1 and all(isinstance(x, Variable | np.ndarray) for x in args)
        return (
            [args] if spread and first == "operands" and not {"operand", first} & {*rest} else args
        )

    def with_sizes(
        self, given: Mapping[str, Any], size: Callable[[str], Variable]
    ) -> dict[str, Any]:
        """The same arguments, with `size(name)` for each size that is given by its name."""

        def resolved(item: Any) -> Any:
            if isinstance(item, list | tuple):
                return [resolved(each) for each in item]
            return size(item) if isinstance(item, str) else item

        return {k: resolved(v) if self.roles[k] == "sizes" else v for k, v in given.items()}

    def encode(self, given: Mapping[str, Any]) -> tuple[dict[str, Any], list[Any]]:
        """The arguments as a node stores them, and the Variables and arrays that they refer to."""
        inputs: list[Any] = []

        def as_input(item: Any) -> Input:
            inputs.append(item)
            return Input(len(inputs) - 1)

        def operand(item: Any, what: str) -> Input | Number:
            if type(item) in (bool, int, float, complex):
                return Number(item)
            return as_input(item if isinstance(item, Variable | Value) else as_array(item, what))

        def setting(item: Any) -> Any:
            if isinstance(item, Variable | Value):
                return as_input(item)
            if isinstance(item, np.ndarray | np.generic):
                item = item.tolist()
            return tuple(map(setting, item)) if isinstance(item, list | tuple | range) else item

        arguments: dict[str, Any] = {}
        for name, item in given.items():
            role, what = self.roles[name], f"{self._op}: {name}"
            if role == "operands" and not isinstance(item, list | tuple | np.ndarray):
                raise ArgumentError(f"{what} must be a list of tensors, got {type(item).__name__}")
            if role == "operands":
                arguments[name] = tuple(operand(each, what) for each in item)
            else:
                arguments[name] = operand(item, what) if role == "operand" else setting(item)
            if role == "number" and not isinstance(arguments[name], int | float | Input):
                raise ArgumentError(f"{what} must be a number, got {item!r}")
        return arguments, inputs
