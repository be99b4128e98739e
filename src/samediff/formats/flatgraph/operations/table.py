"""The tables of readers and writers, and `OpMapping`, which declares both for an op."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from samediff.core.dtypes import BOOL, FLOAT64, INT64, DType
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.flatgraph.arrays import write_array
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call, as_vector, chosen
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.native.operations import defaults_of
from samediff.formats.node import ConverterTable
from samediff.graph_api.registry import get_op

Writer: TypeAlias = Callable[[BoundNode], Ref | Sequence[Ref]]

# By ND4J's name.
READERS: ConverterTable[Call] = ConverterTable()
reads = READERS.register
# Why some are not read.
REFUSED: dict[str, str] = {}
# By the catalogue's name. An op without one is written as its primitives.
WRITERS: dict[str, Writer] = {}


def refuses(name: str, cause: str) -> None:
    """Refuses to read an ND4J op. `cause` follows its name in the error and in the manual."""

    def refuse(call: Call) -> Any:
        raise UnsupportedError(cause)

    READERS[name], REFUSED[name] = refuse, cause


def reads_backward(name: str, forward: str, wrt: Sequence[int] | None = None) -> None:
    """Reads a backward op as the derivative of the op that `forward` names.

    It has that op's arguments and inputs, and then the gradient of its result. It gives the
    gradients of the inputs at the positions `wrt`, by default as many as it has outputs.
    """

    def read(call: Call) -> Any:
        if len(call.inputs) < 2:
            raise FormatError(f"{len(call.inputs)} inputs are too few")
        *inputs, grad = call.inputs
        return call.backward(READERS[forward], forward, inputs, grad, wrt)

    READERS[name] = read


def writes(*names: str) -> Callable[[Writer], Writer]:
    def register(writer: Writer) -> Writer:
        WRITERS.update({get_op(name).name: writer for name in names})
        return writer

    return register


@dataclass(frozen=True)
class OpMapping:
    """Maps an ND4J op to one of ours that differs only in where its arguments are stored.

    `inputs`, `ints`, `floats` and `bools` list our parameters in ND4J's order. `*name` takes
    all that are left, `name:2` takes two, and `name?` may be missing. `#name` is an input that
    keeps its dtype, where the others are cast to one. `0` must be 0, and `_` does not matter. A
    parameter that is listed twice is an input only if it is not fixed.
    """

    name: str
    ours: str
    inputs: str = "x"
    ints: str = ""
    floats: str = ""
    bools: str = ""
    scalar: str | None = None
    # An input that is a vector, which Java may give as a matrix of one row.
    vector: str = ""
    # For an enum: our setting for each of ND4J's values.
    codes: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    # Our settings that ND4J's op always has.
    always: Mapping[str, Any] = field(default_factory=dict)
    # ND4J's defaults, where they are not ours.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # Java's field for a parameter, from which it builds the gradient.
    fields: Mapping[str, str] = field(default_factory=dict)
    operand_type: DType | None = None
    # Whether ND4J takes a parameter from the integers where an input gives it too.
    prefers_ints: bool = False
    # What must be true of a node for ND4J's op to mean the same.
    when: Callable[[BoundNode], object] = lambda node: True

    def read(self, call: Call) -> Any:
        node, defaults = call.node, defaults_of(get_op(self.ours).definition)
        given = _parse_arguments(self.ints, node.ints, "integer arguments")
        # A legacy op's float arguments repeat its scalar, or are scratch space.
        if call.is_custom or self.floats:
            given |= _parse_arguments(self.floats, node.floats, "float arguments")
        given |= _parse_arguments(self.bools, node.bools, "boolean arguments")
        for name, value in given.items():
            if name in self.codes:
                given[name] = chosen(self.codes[name], value, name)
            elif isinstance(defaults.get(name), bool):
                given[name] = bool(value)
        if self.scalar and node.scalar is not None:
            given[self.scalar] = call.scalar()
        if "dtype" in get_op(self.ours).parameters.roles and call.dtype is not None:
            given["dtype"] = call.dtype
        inputs = _parse_arguments(self.inputs, call.inputs, "inputs")
        if self.vector in inputs and inputs[self.vector].ndim == 2:
            inputs[self.vector] = as_vector(inputs[self.vector])
        given = inputs | given if self.prefers_ints else given | inputs
        return call.add(self.ours, **{**self.defaults, **self.always, **given})

    def write(self, node: BoundNode) -> list[Ref]:
        require(self.when(node) and all(node.fixed(k) == x for k, x in self.always.items()))
        inputs, placed = self._inputs(node)
        arguments: dict[str, Any] = {
            place: list(map(kind, self._settings(node, getattr(self, place), placed)))
            for place, kind in (("ints", int), ("floats", float), ("bools", bool))
        }
        if self.scalar:
            value = node.fixed(self.scalar) or 0
            require(isinstance(value, int | float))
            array = node.out.constant(value, inputs[0].dtype).array
            assert array is not None
            require(isinstance(value, int) or array.dtype.kind not in "iub")
            arguments["scalar"] = write_array(array)
        fields = {java: node.fixed(ours) for ours, java in self.fields.items()}
        return node.out.ops(self.name, inputs, node.dtypes, properties=fields, **arguments)

    def _inputs(self, node: BoundNode) -> tuple[list[Ref], set[str]]:
        elsewhere = set(map(_parameter, f"{self.ints} {self.floats}".split()))
        roles, placed = get_op(self.ours).parameters.roles, set()
        items: list[tuple[Any, bool]] = []
        for token in self.inputs.split():
            name = _parameter(token)
            if name in elsewhere and node.is_fixed(name):
                continue
            placed.add(name)
            value = node[name]
            if roles[name] == "sizes" and value is not None:
                is_single = isinstance(value, int) or getattr(value, "shape", None) == ()
                items.append(((node.out.scalar if is_single else node.out.vector)(value), True))
            elif value is not None or not token.endswith("?"):
                require(value is not None)
                items += [(x, "#" in token) for x in (value if "*" in token else [value])]
        common = self.operand_type or node.common_type([x for x, keeps in items if not keeps])
        inputs = [node.out.cast(x, _own_type(x) if keeps else common) for x, keeps in items]
        return inputs, placed

    def _settings(self, node: BoundNode, tokens: str, placed: set[str]) -> list[Any]:
        values: list[Any] = []
        for token in tokens.split():
            name = _parameter(token)
            if name in ("0", "_"):
                values += [] if token.endswith("?") else [0]
            elif name in placed:
                continue
            elif name in self.codes:
                require(node.fixed(name) in self.codes[name])
                values.append(self.codes[name].index(node.fixed(name)))
            elif "*" in token or ":" in token:
                count = int(token.rstrip("?").partition(":")[2] or 0) or None
                values += node.integers(name, count)
                require(node.integers(name))
            else:
                value = node.fixed(name)
                value = value[0] if isinstance(value, tuple) and len(value) == 1 else value
                require(isinstance(value, int | float))
                values.append(value)
        return values


def _own_type(x: Any) -> DType:
    return x.dtype if isinstance(x, Ref) else {bool: BOOL, int: INT64}.get(type(x), FLOAT64)


def _parameter(token: str) -> str:
    return token.strip("*#?").partition(":")[0]


def _parse_arguments(tokens: str, values: Sequence[Any], what: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    rest = list(values)
    for token in tokens.split():
        name, width = _parameter(token), token.rstrip("?").partition(":")[2]
        count = len(rest) if "*" in token else int(width or 1)
        if not rest and (token.endswith("?") or "*" in token):
            continue
        if len(rest) < count:
            raise FormatError(f"{len(values)} {what} are too few")
        taken, rest = rest[:count], rest[count:]
        if name == "0" and any(taken):
            raise UnsupportedError(f"with the {what} {list(values)}")
        if name not in ("0", "_"):
            found[name] = taken if "*" in token or width else taken[0]
    if rest:
        raise UnsupportedError(f"with {len(values)} {what}")
    return found


def map_op(
    names: str, ours: str | None = None, *, written: bool = True, **layout: Any
) -> OpMapping:
    """Registers a mapping, which is read under each of `names` and written under the first."""
    first, *_ = listed = names.split()
    result = OpMapping(first, ours or first, **layout)
    reads(*listed)(result.read)
    if written:
        writes(result.ours)(result.write)
    return result


def map_ops(names: str, **layout: Any) -> None:
    """Registers mappings for ops that have our names, and all the same argument layout."""
    for name in names.split():
        map_op(name, **layout)
