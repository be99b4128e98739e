"""Type inference while a graph is built: the op's definition is traced on abstract values."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import BOOL, INTEGERS
from samediff.core.errors import SameDiffError, ShapeError
from samediff.core.limits import get_limits
from samediff.core.origin import Origin
from samediff.graph.graph import Definition, StaticType, Tensor, toposort_nodes
from samediff.ir.value import Value, is_foldable
from samediff.shapes import sizes
from samediff.shapes.shape_env import ShapeEnv
from samediff.shapes.sizes import Size, Symbol, SymbolicSize
from samediff.tracing.call_keys import call_key, contents_key
from samediff.tracing.decompose import Results, as_tuple, run_definition
from samediff.transforms.autodiff import underivable_primitive

_HIGHEST_TRIAL_RANK = 6
_MAX_TRIALS = 6**4
_MAX_REMEMBERED = 4096
_DISCRETE = INTEGERS | {BOOL}


@dataclass(frozen=True)
class Inferred:
    types: tuple[StaticType, ...]
    returns_tuple: bool
    underivable: str | None


def infer(
    definition: Definition, arguments: Mapping[str, Any], inputs: Sequence[Tensor], origin: Origin
) -> Inferred:
    """Check the inputs of an op as far as they are known, and give its result types."""
    if not inputs or (call := call_key(definition, arguments, origin)) is None:
        return _infer(definition, arguments, inputs, origin)
    numbers: dict[Symbol, int] = {}
    unranked = {x: number for number, x in enumerate(inputs) if x.type.shape is None}
    key = call, get_limits(), *[(_type_key(x, numbers), unranked.get(x)) for x in inputs]
    # Each entry also has the symbols of its own inputs, in the key's order.
    memo: dict[Hashable, tuple[Inferred, tuple[Symbol, ...]]] = inputs[0].graph.inferred
    if remembered := memo.get(key):
        return _renamed(remembered[0], dict(zip(remembered[1], numbers, strict=True)))
    inferred = _infer(definition, arguments, inputs, origin)
    if len(memo) >= _MAX_REMEMBERED:
        memo.clear()
    memo[key] = inferred, tuple(numbers)
    return inferred


def _type_key(tensor: Tensor, numbers: dict[Symbol, int]) -> Hashable:
    """What `_abstract_value` reads. Symbols are numbered, since each layer may have its own."""
    static = tensor.type
    if static.shape is None:
        return (static.dtype,)
    if tensor.kind == "constant" and is_foldable(static.shape) and tensor.array is not None:
        return static.dtype, static.shape, contents_key(tensor.array), "constant"
    shape, known = static.shape, static.known_value
    return static.dtype, _sizes_key(shape, numbers), known and _sizes_key(known, numbers)


def _sizes_key(listed: Sequence[Size], numbers: dict[Symbol, int]) -> Hashable:
    def atom_key(atom: sizes.Atom) -> Hashable:
        if isinstance(atom, Symbol):
            return numbers.setdefault(atom, len(numbers)), atom.known, atom.bounds
        return atom.kind, _sizes_key((atom.left, atom.right), numbers)

    return tuple(
        [
            tuple([(factor, *map(atom_key, atoms)) for atoms, factor in size.terms])
            if isinstance(size, SymbolicSize)
            else size
            for size in listed
        ]
    )


def _renamed(inferred: Inferred, names: dict[Symbol, Symbol]) -> Inferred:
    """The types over other symbols. An unknown size that the op brought in is a new one."""

    def rename(size: Size) -> Size:
        if not isinstance(size, SymbolicSize):
            return size
        used = sizes.symbols_in(size)
        for symbol in sorted(used - names.keys(), key=lambda x: x.key):
            names[symbol] = symbol.fresh_copy()
        changed = {x: names[x].size for x in used if names[x] is not x}
        return sizes.substitute(size, changed) if changed else size

    types = [
        StaticType(
            x.dtype,
            x.shape and tuple(map(rename, x.shape)),
            x.known_value and tuple(map(rename, x.known_value)),
        )
        for x in inferred.types
    ]
    return Inferred(tuple(types), inferred.returns_tuple, inferred.underivable)


def _infer(
    definition: Definition, arguments: Mapping[str, Any], inputs: Sequence[Tensor], origin: Origin
) -> Inferred:
    unranked = list(dict.fromkeys(x for x in inputs if x.type.shape is None))
    errors: list[SameDiffError] = []

    def trials(choices: Iterable[Sequence[int]]) -> Iterator[Inferred]:
        for ranks in choices:
            rank_of = dict(zip(unranked, ranks, strict=True))
            abstract = [_abstract_value(x, rank_of.get(x, 0)) for x in inputs]
            try:
                yield _trial(definition, arguments, abstract, origin)
            except SameDiffError as error:
                errors.append(error)

    # Definitions need ranks, so where one is unknown several are tried, up to one that is higher
    # than any other input's. What all the trials agree on is known.
    highest = max([_HIGHEST_TRIAL_RANK, *(len(x.type.shape or ()) + 1 for x in inputs)])
    found = list(trials([rank] * len(unranked) for rank in range(highest + 1 if unranked else 1)))
    if len(unranked) > 1:
        # Equal ranks can hide a result whose rank is a difference of theirs.
        found += trials([1 + (x is higher) for x in unranked] for higher in unranked[:4])
    if len(unranked) > 1 and errors:
        # The ranks may have to differ. Any that fit give the dtypes, but say nothing of shapes.
        mixed = itertools.islice(itertools.product(range(6), repeat=len(unranked)), _MAX_TRIALS)
        for fit in itertools.chain(found, trials(mixed)):
            return replace(fit, types=tuple(StaticType(x.dtype, None) for x in fit.types))
    if not found:
        raise errors[min(2, len(errors) - 1)]
    if not unranked:
        return found[0]
    columns = zip(*(trial.types for trial in found), strict=False)
    return replace(found[0], types=tuple(map(_join_types, columns)))


def reinfer_consumers(constant: Tensor) -> None:
    """Re-infer the types that depend on a small constant, such as a shape, after it changed."""
    if constant.kind != "constant" or not is_foldable(constant.type.shape or ()):
        return
    changed = {constant}
    for node in toposort_nodes(list(constant.graph.tensors.values())):
        if changed.isdisjoint(node.inputs):
            continue
        try:
            types = infer(node.definition, node.arguments, node.inputs, node.origin).types
        except SameDiffError:
            # Another assignment may yet make it fit. If none does, running it will say why.
            types = ()
        if len(types) != len(node.outputs):
            types = tuple(StaticType(x.type.dtype, None) for x in node.outputs)
        for tensor, static in zip(node.outputs, types, strict=True):
            if tensor.type != static:
                tensor.type = static
                changed.add(tensor)


def _trial(
    definition: Definition, arguments: Mapping[str, Any], inputs: Sequence[Value], origin: Origin
) -> Inferred:
    env, results = _run_with_guesses(definition, arguments, inputs, origin)
    values = as_tuple(results)
    types = tuple(StaticType(x.dtype, None) if env.guessed else _type_of(x) for x in values)
    return Inferred(types, isinstance(results, tuple), underivable_primitive(values))


def _run_with_guesses(
    definition: Definition, arguments: Mapping[str, Any], inputs: Sequence[Value], origin: Origin
) -> tuple[ShapeEnv, Results]:
    """Traces the op. If its axis is a tensor of unknown value, tries each axis until one fits."""
    errors = []
    for axis in range(max([1, *(x.ndim for x in inputs)])):
        env = ShapeEnv(likely_axis=axis)
        try:
            with env.active():
                return env, run_definition(definition, arguments, inputs, origin)
        except ShapeError as error:
            if not env.guessed:
                raise
            errors.append(error)
    raise errors[0]


def _abstract_value(tensor: Tensor, rank: int) -> Value:
    """A value of the tensor's type, with its elements if known. `rank` is for an unranked one."""
    static = tensor.type
    if static.shape is None:
        return p.parameter(static.dtype, tuple(sizes.unknown() for _ in range(rank)))
    if tensor.kind == "constant" and is_foldable(static.shape) and tensor.array is not None:
        return p.constant(tensor.array)
    if static.known_value is not None:
        shape = [sizes.evaluate(size, {}) for size in static.shape]
        contents = np.array(static.known_value, object).reshape(shape)
        return p.from_sizes(contents, static.dtype)
    return p.parameter(static.dtype, static.shape)


def _type_of(value: Value) -> StaticType:
    if value.known_value is None or value.dtype not in _DISCRETE or not is_foldable(value.shape):
        return StaticType(value.dtype, value.shape)
    return StaticType(value.dtype, value.shape, tuple(value.known_value.ravel().tolist()))


def _join_types(types: Sequence[StaticType]) -> StaticType:
    """The most specific type that covers all of `types`."""
    first = types[0]
    shapes = [each.shape for each in types if each.shape is not None]
    if len(shapes) < len(types) or len(set(map(len, shapes))) > 1:
        return StaticType(first.dtype, None)
    shape = tuple(
        column[0] if len(set(column)) == 1 else sizes.unknown()
        for column in zip(*shapes, strict=True)
    )
    return StaticType(first.dtype, shape)
