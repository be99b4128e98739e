"""Finds an op by its own name, a Python name, or its name in TensorFlow or ONNX."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from samediff.core.errors import ArgumentError, GraphError, UnknownNameError, suggestion
from samediff.core.graph import Definition
from samediff.ops.op import Op

Result = TypeVar("Result")

_BY_SOURCE: dict[str, dict[str, Op[Any]]] = {"samediff": {}, "TensorFlow": {}, "ONNX": {}}


def op(
    name: str,
    *aliases: str,
    tensorflow: str | Sequence[str] = (),
    onnx: str | Sequence[str] = (),
) -> Callable[[Callable[..., Result]], Op[Result]]:
    """Declare an op. Parameters annotated `Value` or `Sequence[Value]` are its tensor inputs."""

    def declare(function: Callable[..., Result]) -> Op[Result]:
        made: Op[Result] = Op(
            Definition(name, function), aliases, _listed(tensorflow), _listed(onnx)
        )
        names = {
            "samediff": (name, *aliases),
            "TensorFlow": made.tensorflow_names,
            "ONNX": made.onnx_names,
        }
        for source, listed in names.items():
            if taken := [each for each in listed if each in _BY_SOURCE[source]]:
                raise GraphError(f"duplicate op name {taken[0]!r}")
        for source, listed in names.items():
            _BY_SOURCE[source].update(dict.fromkeys(listed, made))
        return made

    return declare


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def get_op(
    name: str | None = None, *, tensorflow: str | None = None, onnx: str | None = None
) -> Op[Any]:
    """The op with this name or alias, or with this name in TensorFlow or in ONNX."""
    asked = [
        (s, n) for s, n in zip(_BY_SOURCE, (name, tensorflow, onnx), strict=True) if n is not None
    ]
    if len(asked) != 1 or not isinstance(asked[0][1], str):
        raise ArgumentError("give exactly one name: the op's own, tensorflow= or onnx=")
    ((source, wanted),) = asked
    if wanted in _BY_SOURCE[source]:
        return _BY_SOURCE[source][wanted]
    hint = suggestion(wanted, list(_BY_SOURCE[source]))
    for other, table in _BY_SOURCE.items():
        if wanted in table:
            hint = f"; that is the {other} name of {table[wanted].name!r}"
    label = "name" if source == "samediff" else f"{source} name"
    raise UnknownNameError(f"no op has the {label} {wanted!r}{hint}")


def list_ops() -> list[Op[Any]]:
    """Every op, once, sorted by name."""
    return sorted(set(_BY_SOURCE["samediff"].values()), key=lambda each: each.name)


def execute(op_name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call an op by name: at once on arrays, or as a new node on Variables."""
    return get_op(op_name)(*args, **kwargs)
