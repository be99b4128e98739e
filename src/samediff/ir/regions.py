"""Builds regions, the closed primitive graphs that are the bodies of branches and loops.

A branch or loop is one *control value*, which holds its regions. Each of its outputs is a `result`
value that reads it. Parameters, results and the control value's inputs are identified by labels
rather than positions, so unused ones can be dropped without renumbering the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from samediff.core.dtypes import FLOAT64, DType
from samediff.ir.size_statements import (
    BIND_SIZE,
    STATEMENT,
    bound_symbols,
    needed_statements,
    substituted,
    without_statements,
)
from samediff.ir.value import (
    PARAMETER,
    Label,
    Labelled,
    Primitive,
    Region,
    Value,
    next_serial,
    parameter,
    replay,
    toposort,
)
from samediff.shapes import shape_env, sizes
from samediff.shapes.sizes import Shape, Size, Symbol


def labelled(kind: str, values: Iterable[Value]) -> Labelled:
    return {(kind, number): value for number, value in enumerate(values)}


def of_kind(kind: str, values: Mapping[Label, Value]) -> Labelled:
    return {label: value for label, value in values.items() if label[0] == kind}


def with_statements(labels: Sequence[Label], outputs: Sequence[Value]) -> Labelled:
    """A region's results: these labels for the first outputs, and then the size statements."""
    return dict(zip(labels, outputs, strict=False)) | labelled(STATEMENT, outputs[len(labels) :])


def values_between(sources: Sequence[Value], results: Iterable[Value]) -> dict[Value, None]:
    """The sources, and the values on any path from them to the results, in topological order."""
    found = dict.fromkeys(sources)
    for value in toposort(results, since=min((x.serial for x in sources), default=0)):
        if any(x in found for x in value.inputs):
            found[value] = None
    return found


def substitute(results: Labelled, replaced: Mapping[Value, Value]) -> Labelled:
    """The results, rebuilt with each key of `replaced` swapped for its value."""
    return replay(results, list(values_between(list(replaced), results.values())), dict(replaced))


class Tracer:
    """Traces the regions of one control value. Captured values become its "outer" inputs."""

    def __init__(self) -> None:
        self._labels: dict[Value, Label] = {}

    @property
    def outer(self) -> Labelled:
        return {label: value for value, label in self._labels.items()}

    def trace(
        self, types: Mapping[Label, tuple[DType, Shape]], build: Callable[[Labelled], Labelled]
    ) -> Region:
        """`build` may put other parameters, of other shapes, into the dict that it is given."""
        start = next_serial()
        parameters = {label: parameter(*each) for label, each in types.items()}
        results = _with_statements(lambda: build(parameters), parameters, start)
        own_parameters = set(parameters.values())
        # Values created by `build` stay in the region, so a branch not taken costs nothing and
        # cannot fail.
        created = toposort(results.values(), since=start)
        inside = [x for x in created if x.primitive is not PARAMETER or x in own_parameters]
        # The exception is a new result of an outer loop, which a VJP rule may create.
        inside = [x for x in inside if x.primitive is not RESULT or x.inputs[0].serial >= start]
        replaced = {x: x for x in own_parameters}
        known = set(inside)
        for x in (*(x for value in inside for x in value.inputs), *results.values()):
            is_literal = x.primitive.role == "source" and x.primitive is not PARAMETER
            if x not in known and x not in replaced and not is_literal:
                label = self._labels.setdefault(x, ("outer", len(self._labels)))
                replaced[x] = parameters[label] = parameter(x.dtype, x.shape)
        return Region(parameters, replay(results, inside, replaced))


def with_results(region: Region, build: Callable[[], Labelled]) -> Region:
    """The region with other results, which `build` makes from its parameters.

    They may include size statements, which are followed by any that `build` adds.
    """

    def outputs() -> Labelled:
        statements = shape_env.current().statements
        first, results = len(statements), build()
        statements[first:first] = of_kind(STATEMENT, results).values()
        return without_statements(results)

    return Region(region.parameters, _with_statements(outputs, region.parameters, 0))


def _with_statements(build: Callable[[], Labelled], parameters: Labelled, start: int) -> Labelled:
    """The results of a region, and the size statements that belong to it."""
    env = shape_env.current()
    first, variables, known = len(env.statements), env.loop_variables, env.shape_values
    # What is found here may rest on a check that only this region makes.
    env.loop_variables, env.shape_values = [*variables, *parameters.values()], dict(known)
    try:
        results = build()
    finally:
        env.loop_variables, env.shape_values = variables, known
        own = [x for x in env.statements[first:] if x not in env.outermost]
        own = [x for x in own if not _binds_outer_value(x, start)]
        env.statements[first:] = [x for x in env.statements[first:] if x not in own]
    return results | labelled(STATEMENT, needed_statements(own, list(results.values())))


def _binds_outer_value(statement: Value, start: int) -> bool:
    """Such a binding stays outside, where its symbol serves all regions."""
    if statement.primitive is not BIND_SIZE:
        return False
    (source,) = statement.inputs
    while source.primitive.name == "cast" or source.primitive is RESULT:
        (source,) = source.inputs
    return source.serial < start


def instantiate(region: Region, arguments: Mapping[Label, Value]) -> Labelled:
    """Like `Region.inline`, but into the current trace, which takes over the size statements.

    Each symbol that the region binds is renamed, since a trace may hold several copies of it. One
    that is a size of a parameter becomes that size of the argument.
    """
    own = bound_symbols(region.results.values())
    if not of_kind(STATEMENT, region.results):
        return region.inline(arguments)
    given: dict[Symbol, Size] = {
        symbol: size
        for label, x in region.parameters.items()
        for declared, size in zip(x.shape, arguments[label].shape, strict=True)
        if isinstance(symbol := sizes.as_atom(declared), Symbol) and symbol in own
    }
    copies = {x: arguments[label] for label, x in region.parameters.items()}
    renamed = given | {symbol: symbol.fresh_copy().size for symbol in own - given.keys()}
    results = _renamed(region.results, copies, renamed)
    for label, statement in of_kind(STATEMENT, region.results).items():
        if statement.attributes.get("symbol") not in given:
            shape_env.current().statements.append(results[label])
    return without_statements(results)


def _renamed(
    results: Labelled, copies: dict[Value, Value], names: Mapping[Symbol, Size]
) -> Labelled:
    """Copies of the results, with other symbols. `copies` holds those of the parameters."""
    for value in toposort(results.values()):
        if value not in copies:
            copy = copies[value] = value.with_inputs([copies[x] for x in value.inputs])
            copy.shape = substituted(value.shape, names)
            copy.attributes = {key: substituted(x, names) for key, x in value.attributes.items()}
            if value.primitive is BIND_SIZE and (symbol := value.attributes["symbol"]) in names:
                copy.attributes["symbol"] = sizes.as_atom(names[symbol])
            if value.regions:
                copy.attributes["regions"] = tuple(_renamed_region(x, names) for x in value.regions)
    return {label: copies[x] for label, x in results.items()}


def with_own_symbols(region: Region) -> Region:
    """The region with new symbols in place of those that it binds, which its copies share."""
    names = {x: x.fresh_copy().size for x in bound_symbols(region.results.values())}
    return _renamed_region(region, names) if names else region


def _renamed_region(region: Region, names: Mapping[Symbol, Size]) -> Region:
    copies = {
        x: parameter(x.dtype, substituted(x.shape, names)) for x in region.parameters.values()
    }
    parameters = {label: copies[x] for label, x in region.parameters.items()}
    return Region(parameters, _renamed(region.results, copies, names))


def _no_reference(*arrays: Any, **attributes: Any) -> NoReturn:
    raise AssertionError("control flow is run by the back ends")


def control_primitive(name: str) -> Primitive:
    """A primitive with regions. Its VJP rule, if any, is in `transforms/autodiff`."""
    return Primitive(name, "control", _no_reference, None)


# One result of a control value, which has no elements of its own.
RESULT = control_primitive("result")


def control(
    primitive: Primitive, inputs: Labelled, regions: Sequence[Region], **extra: Any
) -> Value:
    """A control value, with its labelled inputs and its regions."""
    attributes = {"labels": tuple(inputs), "regions": tuple(regions), **extra}
    # Typed as a float, so that autodiff treats it as differentiable.
    return Value(primitive, tuple(inputs.values()), FLOAT64, (), attributes)


def inputs_of(control: Value) -> Labelled:
    return dict(zip(control.attributes["labels"], control.inputs, strict=True))


def result(control: Value, label: Label, dtype: DType, shape: Shape) -> Value:
    return Value(RESULT, (control,), dtype, shape, {"label": label})
