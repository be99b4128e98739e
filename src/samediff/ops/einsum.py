"""Sums of products over labelled axes, as a chain of matrix products."""

from __future__ import annotations

import inspect
import itertools
import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import BOOL, INT64
from samediff.core.errors import ArgumentError, ShapeError
from samediff.graph_api.promotion import promote, widen
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import Sizes, read_axes, read_size
from samediff.ops.diagonals import diagonal_of
from samediff.primitives import Value
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.sizes import Size

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
# The size assumed for a dynamic axis when ordering products, so that the order needs no guard.
_TYPICAL_SIZE = 64


@dataclass(frozen=True, eq=False)
class _Factor:
    """A tensor with a label for each axis."""

    value: Value
    labels: Sequence[str]

    def sizes_of(self, labels: Sequence[str]) -> list[Size]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: Sequence[str]) -> Value:
        return p.transpose(self.value, [self.labels.index(label) for label in labels])

    def summed_to(self, needed: Collection[str]) -> _Factor:
        kept = [label for label in self.labels if label in needed]
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        return _Factor(p.reshape(p.reduce("sum", self.value, axes), self.sizes_of(kept)), kept)


def _ellipsis_labels(count: int) -> list[str]:
    """Labels that count from the last axis, as broadcasting does."""
    return [f"...[{axis}]" for axis in range(-count, 0)]


def _split(subscripts: str) -> tuple[str, bool, str]:
    """The letters before an ellipsis, whether there is one, and the letters after it."""
    match = _SUBSCRIPTS.fullmatch(subscripts)
    if match is None:
        raise ArgumentError(f"{subscripts!r} must be letters, with at most one ellipsis")
    return match[1], bool(match[2]), match[3]


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand, and those of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise ArgumentError(f"{equation!r} is for {len(terms)} operands, but got {len(ranks)}")
    inputs, max_ellipsis_rank = [], 0
    for term, rank in zip(terms, ranks, strict=True):
        before, has_ellipsis, after = _split(term)
        ellipsis_rank = rank - len(before + after)
        if ellipsis_rank < 0 or (ellipsis_rank and not has_ellipsis):
            raise ShapeError(f"the subscripts {term!r} do not fit an operand of rank {rank}")
        inputs.append([*before, *_ellipsis_labels(ellipsis_rank), *after])
        max_ellipsis_rank = max(max_ellipsis_rank, ellipsis_rank)
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    before, has_ellipsis, after = _split(right)
    if max_ellipsis_rank and not has_ellipsis:
        raise ShapeError(f"the result of {equation!r} needs an ellipsis too")
    for label in before + after:
        if label not in left or right.count(label) > 1:
            raise ArgumentError(f"the result's label {label!r} is repeated, or in no operand")
    return inputs, [*before, *_ellipsis_labels(max_ellipsis_rank), *after]


def _size_mismatch(label: str, a: Size, b: Size) -> ShapeError:
    return ShapeError(f"the label {label!r} has sizes {guards.show(a)} and {guards.show(b)}")


def _without_repeats(x: Value, labels: Sequence[str]) -> _Factor:
    """The diagonal over each label that appears twice."""
    for i, j in itertools.combinations(range(x.ndim), 2):
        if labels[i] == labels[j]:
            if not guards.equal(x.shape[i], x.shape[j], assume=True):
                raise _size_mismatch(labels[i], x.shape[i], x.shape[j])
            others = [axis for axis in range(x.ndim) if axis not in (i, j)]
            diagonal = diagonal_of(p.transpose(x, [*others, i, j]))
            return _without_repeats(diagonal, [labels[axis] for axis in (*others, i)])
    return _Factor(x, labels)


def _broadcast(factors: Sequence[_Factor]) -> tuple[list[_Factor], dict[str, Size]]:
    """Make the factors agree on each label's size, by dropping the axes that would broadcast."""
    size_of: dict[str, Size] = {}
    for factor in factors:
        for label, size in zip(factor.labels, factor.value.shape, strict=True):
            try:
                (size_of[label],) = guards.broadcast_shapes((size_of.get(label, 1),), (size,))
            except ShapeError:
                raise _size_mismatch(label, size_of[label], size) from None
    fitted = []
    for factor in factors:
        kept = [
            label
            for label, size in zip(factor.labels, factor.value.shape, strict=True)
            if guards.equal(size, size_of[label], assume=size != 1)
        ]
        value = factor.value
        if shape_env.current().has_no_guards(*value.shape):
            # A size that is not fixed may turn out to be 1.
            pairs = zip(factor.labels, value.shape, strict=True)
            value = p.broadcast_to(value, [size_of[x] if x in kept else n for x, n in pairs])
        fitted.append(_Factor(p.reshape(value, [size_of[label] for label in kept]), kept))
    return fitted, size_of


def _multiply(a: _Factor, b: _Factor, needed: Collection[str]) -> _Factor:
    """The product of two factors, summed over the labels that are not needed."""
    a, b = a.summed_to({*needed, *b.labels}), b.summed_to({*needed, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]

    def matrices(x: _Factor, down: list[str], across: list[str]) -> Value:
        shape = [sizes.product(x.sizes_of(group)) for group in (down, across)]
        return p.reshape(x.ordered(batch + down + across), x.sizes_of(batch) + shape)

    left, right = matrices(a, rows, inner), matrices(b, inner, columns)
    product = p.matmul(left, right) if inner else left * right
    shape = a.sizes_of(batch + rows) + b.sizes_of(columns)
    return _Factor(p.reshape(product, shape), batch + rows + columns)


def _contract(operands: Sequence[Value], labels: Sequence[list[str]], result: list[str]) -> Value:
    operands = promote(*operands)
    dtype = operands[0].dtype
    wide = [p.cast(x, INT64) if dtype == BOOL else widen(x) for x in operands]
    factors, size_of = _broadcast(list(map(_without_repeats, wide, labels)))

    def needed_after(pair: Sequence[_Factor]) -> set[str]:
        return set(result).union(*(each.labels for each in factors if each not in pair))

    def cost(pair: tuple[_Factor, _Factor]) -> int:
        kept = [size_of[label] for label in needed_after(pair) & {*pair[0].labels, *pair[1].labels}]
        return math.prod(size if isinstance(size, int) else _TYPICAL_SIZE for size in kept)

    while len(factors) > 1:
        a, b = pair = min(itertools.combinations(factors, 2), key=cost)
        # The result's last axis is best made as the columns, which then need no transposing.
        swaps = bool(result) and result[-1] in a.labels and result[-1] not in b.labels
        product = _multiply(*(pair[::-1] if swaps else pair), needed_after(pair))
        factors = [product if each is a else each for each in factors if each is not b]
    return p.cast(factors[0].summed_to(result).ordered(result), dtype)


def _variadic(function: Callable[..., Value]) -> Callable[..., Value]:
    """Let callers spread the last parameter, a list of tensors, over their arguments."""
    signature = inspect.signature(function)
    *first, last = signature.parameters.values()
    spread = inspect.Parameter(last.name, inspect.Parameter.VAR_POSITIONAL, annotation="Value")
    vars(function)["__signature__"] = signature.replace(parameters=[*first, spread])
    return function


@op("einsum", tensorflow="Einsum", onnx="Einsum")
@_variadic
@takes_complex
def einsum(equation: str, operands: Sequence[Value] = ()) -> Value:
    """A sum of products in NumPy's Einstein notation.

    Operands are multiplied in pairs, each time the pair with the smallest result.

    Args:
        equation: The subscripts, such as "...ij,jk->...ik".
        operands: One tensor for each term of the equation, passed one by one.

    Returns:
        A tensor with the axes that the equation's right side names.

    Examples:
        >>> samediff.einsum("ij,j->i", np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1.0, 10.0]))
        array([21., 43.])
    """
    if not isinstance(equation, str):
        raise ArgumentError("the first argument must be an equation, such as 'ij,jk->ik'")
    return _contract(operands, *_parse(equation, [x.ndim for x in operands]))


def _paired_axes(axes: Any, x: Value, y: Value) -> tuple[list[int], list[int]]:
    if isinstance(axes, list | tuple) and len(axes) == 2:
        return read_axes(axes[0], x.ndim), read_axes(axes[1], y.ndim)
    count = guards.concrete(read_size(axes, "axes, unless it is a pair,"), guess=0)
    if not 0 <= count <= min(x.ndim, y.ndim):
        raise ShapeError(f"cannot sum over {count} axes of ranks {x.ndim} and {y.ndim}")
    return list(range(x.ndim - count, x.ndim)), list(range(count))


@op("tensordot", "tensor_mmul")
@takes_complex
def tensor_mmul(x: Value, y: Value, axes: int | tuple[Sizes, Sizes] = 2) -> Value:
    """NumPy's `tensordot`: products of x and y, summed over pairs of axes.

    Args:
        x: The first tensor.
        y: The second tensor.
        axes: A pair (axes of x, axes of y), or a count of the last axes of x and the first of y.

    Returns:
        A tensor with the other axes of x, followed by the other axes of y.
    """
    of_x, of_y = _paired_axes(axes, x, y)
    summed = tuple(x.shape[axis] for axis in of_x), tuple(y.shape[axis] for axis in of_y)
    if not guards.same_shape(*summed):
        shown = " and ".join(map(guards.show_shape, summed))
        raise ShapeError(f"the axes to sum over must have the same sizes, got {shown}")
    left = [f"x{axis}" for axis in range(x.ndim)]
    right = [left[of_x[of_y.index(i)]] if i in of_y else f"y{i}" for i in range(y.ndim)]
    kept = [label for label in left + right if (label in left) != (label in right)]
    return _contract([x, y], [left, right], kept)
