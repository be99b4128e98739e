"""Whole Jacobians, and a gradient for each example: a derivative for many seeds at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from samediff import primitives as p
from samediff.core.dtypes import FLOATS
from samediff.ir.regions import values_between
from samediff.ir.traversal import walk
from samediff.ir.value import Value
from samediff.primitives.markers import UsersRule
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.sizes import Size
from samediff.transforms.autodiff import gradients
from samediff.transforms.autodiff.forward import tangents
from samediff.transforms.batching.examples import example_terms
from samediff.transforms.batching.mapping import vmap

# A VJP or a JVP, as a function of its seed.
LinearMap: TypeAlias = Callable[[Value], list[Value]]

_MANY_ROWS, _FEW_COLUMNS = 1024, 16


def per_example_gradients(losses: Value, wrt: Sequence[Value]) -> list[Value]:
    """The gradient of the sum of each row of `losses`."""
    ones = p.full(losses.shape, 1, losses.dtype)
    return _for_each_row(lambda seed: gradients([(losses, seed)], wrt), ones)


def jacobian(target: Value, wrt: Sequence[Value]) -> list[Value]:
    """For each x, an array of the shape `target.shape + x.shape`."""
    if not _is_tall(target, wrt):
        return _for_each_element(lambda seed: gradients([(target, seed)], wrt), target)

    def by_columns(x: Value) -> Value:
        _specialise_if_narrow(target.size, x.size)
        (columns,) = _for_each_element(lambda seed: tangents([(x, seed)], [target]), x)
        return p.transpose(columns, [*range(x.ndim, columns.ndim), *range(x.ndim)])

    return list(map(by_columns, wrt))


def _is_tall(target: Value, wrt: Sequence[Value]) -> bool:
    """Whether forward mode needs fewer seeds than reverse mode, and gives the same."""
    excess = target.size - sum(x.size for x in wrt)
    can_guard = shape_env.compiling_env() and sizes.when_known(excess) == "before"
    if not (can_guard or isinstance(excess, int)) or any(x.dtype not in FLOATS for x in wrt):
        return False
    path = list(values_between(wrt, [target]))
    inside = walk(x for value in path for region in value.regions for x in region.results.values())
    if any(isinstance(x.attributes.get("rule"), UsersRule) for x in (*path, *inside)):
        return False
    return guards.at_most(1, excess)


def _specialise_if_narrow(rows: Size, columns: Size) -> None:
    """Rows of a few elements are written twice as fast by a kernel that knows their length."""
    can_guard = shape_env.compiling_env() and sizes.when_known(rows, columns) == "before"
    if (
        can_guard
        and not isinstance(columns, int)
        and guards.at_most(_MANY_ROWS, rows)
        and guards.at_most(columns, _FEW_COLUMNS)
    ):
        guards.concrete(columns, guess=0)


def _for_each_row(derivative: LinearMap, seed: Value) -> list[Value]:
    """The derivative for each row of the seed alone, stacked."""
    seed = p.identity(seed)
    sums = derivative(seed)
    return vmap(lambda i, _: example_terms(sums, seed, i), [], seed.shape[0], in_chunks=True)


def _for_each_element(derivative: LinearMap, like: Value) -> list[Value]:
    """The derivative for each one-hot seed of this shape, which the results' shapes start with."""
    if like.ndim == 0:
        return derivative(p.constant(1, like.dtype))
    rest = like.shape[1:]
    columns = sizes.product(rest)

    def of_column(index: Value, _: list[Value]) -> list[Value]:
        one_hot = p.cast(p.respell(p.equal(p.iota(columns), index), (1, *rest)), like.dtype)
        return _for_each_row(derivative, p.broadcast_to(one_hot, like.shape))

    if columns == 1:
        stacks = _for_each_row(derivative, p.full(like.shape, 1, like.dtype))
        return [p.respell(x, like.shape + x.shape[1:]) for x in stacks]
    stacks = vmap(of_column, [], columns, in_chunks=True)
    return [p.respell(p.move_axis(x, 0, 1), like.shape + x.shape[2:]) for x in stacks]
