"""Size statements: how a program binds and checks the sizes that depend on its data.

    %2: int64[] = reduce %1 kind=sum
    %3 = bind_size %2 symbol=size0       from here on, shapes may use size0
    %4 = check_sizes guard=size0 <= n

A shape names a symbol, but has no edge to the value that it comes from. So the statements are extra
results of their program or region, which keeps them alive through every pass. They run in order,
each as early as its operand allows, and so before anything that was traced after them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from samediff.core.dtypes import BOOL
from samediff.core.errors import ShapeError
from samediff.ir.value import Label, Primitive, Value, ancestors, toposort
from samediff.shapes import shape_env, sizes
from samediff.shapes.shape_env import Guard, GuardError, OnFailure
from samediff.shapes.sizes import Size, Symbol, SymbolicSize


def _no_reference(*arrays: Any, **attributes: Any) -> NoReturn:
    raise AssertionError("size statements are run by the back ends")


# Gives `symbol` the value of the element at `position` of an int64 operand.
BIND_SIZE = Primitive("bind_size", "control", _no_reference, None)
# Stops the run unless `guard` holds.
CHECK_SIZES = Primitive("check_sizes", "control", _no_reference, None)
# The kind of label that a statement has among a region's results.
STATEMENT = "statement"


def is_statement(value: Value) -> bool:
    return value.primitive is BIND_SIZE or value.primitive is CHECK_SIZES


def without_statements(results: Mapping[Label, Value]) -> dict[Label, Value]:
    return {label: x for label, x in results.items() if label[0] != STATEMENT}


def bind_size(symbol: Symbol, source: Value, position: int = 0) -> Size:
    """Add a statement to the current trace, and give the size that it binds."""
    attributes = {"symbol": symbol, "position": position}
    shape_env.current().statements.append(Value(BIND_SIZE, (source,), BOOL, (), attributes))
    return symbol.size


def check_sizes(guard: Guard, on_failure: OnFailure) -> None:
    attributes = {"guard": guard, "on_failure": on_failure}
    shape_env.current().statements.append(Value(CHECK_SIZES, (), BOOL, (), attributes))


def failure_of(check: Value) -> Exception:
    """What a run raises if this check fails."""
    on_failure = check.attributes["on_failure"]
    if on_failure != "raise":
        return GuardError(is_speculation=on_failure == "generalise")
    error = ShapeError("the sizes that an iteration of a loop computed do not fit this op")
    if check.blame:
        check.blame.annotate(error)
    return error


def has_guards(control: Value) -> bool:
    """Whether a branch or loop has a check, at any depth, whose failure picks another variant."""
    values = (x for region in control.regions for x in toposort(region.results.values()))
    return any(
        x.attributes["on_failure"] != "raise" if x.primitive is CHECK_SIZES else has_guards(x)
        for x in values
    )


def bound_symbols(values: Iterable[Value]) -> set[Symbol]:
    return {x.attributes["symbol"] for x in values if x.primitive is BIND_SIZE}


def phases(outputs: Sequence[Value]) -> list[list[Value]]:
    """The outputs and their ancestors, in lists that each end in a statement, and then the rest."""
    statements = list(filter(is_statement, outputs))
    if not statements:
        return [toposort(outputs)]
    found: list[list[Value]] = []
    seen: set[Value] = set()
    for targets in [*([x] for x in statements), outputs]:
        pending, phase = list(targets), []
        while pending:
            if (value := pending.pop()) not in seen:
                seen.add(value)
                phase.append(value)
                pending += value.inputs
        found.append(sorted(phase, key=lambda x: (is_statement(x), x.serial)))
    return found


def needed_statements(statements: Sequence[Value], outputs: Sequence[Value]) -> list[Value]:
    """The distinct checks, and the bindings whose symbols they or the outputs use."""
    checks: dict[Guard, Value] = {}
    for check in (x for x in statements if x.primitive is CHECK_SIZES):
        checks.setdefault(check.attributes["guard"], check)
    needed = set(checks.values())
    if bound_symbols(statements):
        seen = set(toposort([*outputs, *needed]))
        used = symbols_of(seen)
        for binding in reversed(statements):
            if binding.primitive is BIND_SIZE and binding.attributes["symbol"] in used:
                needed.add(binding)
                new = ancestors(binding.inputs, seen.__contains__)
                seen.update(new)
                used |= symbols_of(new)
    return [x for x in dict.fromkeys(statements) if x in needed]


def symbols_of(values: Iterable[Value]) -> set[Symbol]:
    """The symbols in these values' shapes and attributes, and those that their regions capture."""
    found: set[Symbol] = set()
    spelled: set[SymbolicSize] = set()
    for value in values:
        _add_sizes((*value.shape, *value.attributes.values()), spelled)
        for region in value.regions:
            inner = list(region.results.values())
            found |= symbols_of(toposort(inner)) - bound_symbols(inner)
    return found.union(*map(sizes.symbols_in, spelled))


def _add_sizes(items: Iterable[Any], found: set[SymbolicSize]) -> None:
    for item in items:
        if isinstance(item, int):
            continue
        if isinstance(item, SymbolicSize):
            found.add(item)
        elif isinstance(item, tuple):
            _add_sizes(item, found)
        elif isinstance(item, Guard):
            _add_sizes((item.left, item.right), found)
        elif isinstance(item, np.ndarray) and item.dtype == object:
            _add_sizes(item.flat, found)


def substituted(item: Any, values: Mapping[Symbol, Size]) -> Any:
    """A shape or an attribute, with these symbols replaced."""
    if isinstance(item, SymbolicSize):
        return sizes.substitute(item, values)
    if isinstance(item, Guard):
        return Guard(substituted(item.left, values), item.relation, substituted(item.right, values))
    if type(item) is tuple:
        return tuple(substituted(each, values) for each in item)
    if isinstance(item, np.ndarray) and item.dtype == object:
        return np.array(substituted(tuple(item.flat), values), object).reshape(item.shape)
    return item
