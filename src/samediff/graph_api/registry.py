"""Finds an op by its own name, a Python name, or its name in TensorFlow or ONNX."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from samediff.core.errors import ArgumentError, GraphError, UnknownNameError, suggestion
from samediff.graph.graph import Definition
from samediff.graph_api.custom.definition import user_definition
from samediff.graph_api.dispatch import dispatch
from samediff.graph_api.docstrings import complete_docstring
from samediff.graph_api.op import Op

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

_BY_SOURCE: dict[str, dict[str, Op[Any]]] = {"samediff": {}, "TensorFlow": {}, "ONNX": {}}
# User-defined ops, each with a function that declares it again in another process.
USERS: dict[Op[Any], Callable[[], object]] = {}


def op(
    name: str,
    *aliases: str,
    tensorflow: str | Sequence[str] = (),
    onnx: str | Sequence[str] = (),
    gradient: Callable[..., Any] | None = None,
    result_type: Callable[..., Any] | None = None,
) -> Callable[[Callable[..., Result]], Op[Result]]:
    """Declare an op, which then runs on arrays and on Variables, and by name through `execute`.

    The decorated function composes other ops or, given `result_type`, computes on NumPy arrays. Its
    tensor inputs are the positional parameters with neither annotation nor default, and those
    annotated as tensors. The other parameters are settings. Declaring a name again replaces your
    earlier op of that name.

    Args:
        name: The op's name, which saved files record.
        *aliases: Further names by which `get_op` and `execute` find the op.
        tensorflow: The name or names of TensorFlow's op with the same meaning.
        onnx: The name or names of ONNX's op with the same meaning.
        gradient: `gradient(grad, out, *arguments)` returns one gradient for each tensor input,
            written in ops. Without it, a composition of ops is differentiated automatically.
        result_type: `result_type(*arguments)` returns the result's `(dtype, shape)`, or a list of
            them for several results.

    Returns:
        A decorator that turns the function into an `Op`.

    Raises:
        GraphError: If one of the names belongs to another op.

    Examples:
        ```python
        @samediff.op("squared_error")
        def squared_error(x, y):
            return (x - y) ** 2
        ```
    """
    for each in (name, *aliases):
        if not isinstance(each, str) or not each:
            raise ArgumentError(f'an op needs a name, as in @op("name"), got {each!r}')

    def declare(function: Callable[..., Result]) -> Op[Result]:
        builtin = inspect.isfunction(function) and str(function.__module__).startswith("samediff.")
        if builtin and function.__doc__:
            function.__doc__ = complete_docstring(function)
        if not builtin:
            dispatch.import_catalogue()
        body = function if builtin else user_definition(name, function, gradient, result_type)
        is_marked = not builtin or hasattr(function, "takes_complex")
        definition = Definition(name, body, takes_complex=is_marked)
        entry: Op[Result] = Op(definition, aliases, _listed(tensorflow), _listed(onnx))
        _register(entry, builtin)
        if not builtin:
            options = {"tensorflow": tensorflow, "onnx": onnx}
            rules = {"gradient": gradient, "result_type": result_type}
            USERS[entry] = functools.partial(_declare, function, name, *aliases, **options, **rules)
        return entry

    return declare


def takes_complex(function: Function) -> Function:
    """Below `@op`, marks a catalogue op as right for complex tensors. Others refuse them."""
    vars(function)["takes_complex"] = True
    return function


def _declare(function: Callable[..., Any], *names: str, **options: Any) -> Op[Any]:
    return op(*names, **options)(function)


def _names(entry: Op[Any]) -> list[tuple[dict[str, Op[Any]], str]]:
    """Each of an op's names, with the table that it belongs in."""
    listed = (entry.name, *entry.aliases), entry.tensorflow_names, entry.onnx_names
    tables = zip(_BY_SOURCE.values(), listed, strict=True)
    return [(table, name) for table, names in tables for name in names]


def _register(entry: Op[Any], builtin: bool) -> None:
    """Add an op. It replaces a user's op of the same name, so a notebook's cell can run again."""
    earlier = _BY_SOURCE["samediff"].get(entry.name)
    # A module of the catalogue also runs again, if Ctrl-C stopped its import.
    is_again = earlier in USERS or (builtin and earlier and earlier.__module__ == entry.__module__)
    replaced = earlier if is_again and earlier and earlier.name == entry.name else None
    for table, name in _names(entry):
        if name in table and table[name] is not replaced:
            raise GraphError(f"duplicate op name {name!r}: it belongs to {table[name]!r}")
    if replaced is not None:
        USERS.pop(replaced, None)
        for table, name in _names(replaced):
            table.pop(name, None)
    for table, name in _names(entry):
        table[name] = entry


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def get_op(
    name: str | None = None, *, tensorflow: str | None = None, onnx: str | None = None
) -> Op[Any]:
    """Find an op by exactly one name.

    Args:
        name: The op's own name, or an alias.
        tensorflow: The op's name in TensorFlow.
        onnx: The op's name in ONNX.

    Returns:
        The op.

    Raises:
        UnknownNameError: If no op has that name.

    Examples:
        >>> samediff.get_op(tensorflow="DivNoNan").name
        'divide_no_nan'
    """
    asked = [
        (s, n) for s, n in zip(_BY_SOURCE, (name, tensorflow, onnx), strict=True) if n is not None
    ]
    if len(asked) != 1 or not isinstance(asked[0][1], str):
        raise ArgumentError("give exactly one name: the op's own, tensorflow= or onnx=")
    ((source, wanted),) = asked
    if wanted not in _BY_SOURCE[source]:
        dispatch.import_catalogue()
    if wanted in _BY_SOURCE[source]:
        return _BY_SOURCE[source][wanted]
    hint = suggestion(wanted, list(_BY_SOURCE[source]))
    for other, table in _BY_SOURCE.items():
        if wanted in table:
            hint = f"; that is the {other} name of {table[wanted].name!r}"
    label = "name" if source == "samediff" else f"{source} name"
    raise UnknownNameError(f"no op has the {label} {wanted!r}{hint}")


def list_ops() -> list[Op[Any]]:
    """List the built-in ops. User-defined ops are left out.

    Returns:
        Each op once, sorted by name.
    """
    dispatch.import_catalogue()
    return sorted(set(_BY_SOURCE["samediff"].values()) - set(USERS), key=lambda each: each.name)


def execute(op_name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call an op by name: at once on arrays, or as a new node on Variables.

    Args:
        op_name: The op's own name, or an alias.
        *args: The op's arguments. An op that takes a list of tensors, such as `concat`, also takes
            them one by one.
        **kwargs: The op's keyword arguments, and `name`, `out` or `backend` (see `Op`).

    Returns:
        What the op returns.

    Examples:
        >>> samediff.execute("divide_no_nan", np.array([1.0, 2.0]), np.array([0.0, 4.0]))
        array([0. , 0.5])
    """
    found = get_op(op_name)
    return found(*found.parameters.gathered(args), **kwargs)
