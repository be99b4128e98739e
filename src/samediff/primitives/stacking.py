"""The results that a loop stacks: one value from each iteration.

If a value has the same shape in every iteration, the result has a row for each. Otherwise it is
*ragged*: a flat vector of all their elements, in the order in which the iterations ran. A second
result then has each iteration's shape.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from samediff import primitives as p
from samediff.core.dtypes import INT64
from samediff.core.errors import ExecutionError, Failure
from samediff.ir.regions import result
from samediff.ir.size_statements import STATEMENT, bound_symbols
from samediff.ir.value import Label, Region, Value
from samediff.primitives.cumulative import cumulate
from samediff.primitives.shape_values import sizes_from_data
from samediff.shapes import sizes
from samediff.shapes.sizes import Size

_UNEQUAL = Failure(ExecutionError, "the iterations of a loop give outputs of different shapes")


def local_axes(x: Value, region: Region) -> list[int]:
    """The axes of x whose sizes the region itself binds."""
    own = bound_symbols(region.results.values())
    return [axis for axis, size in enumerate(x.shape) if own & sizes.symbols_in(size)]


def with_ragged_shapes(region: Region) -> tuple[Region, tuple[Label, ...]]:
    """The step with a result for the shape of each ragged one, and the ragged ones' labels."""
    if not bound_symbols(region.results.values()):
        return region, ()
    stacked = (x for x in region.results if x[0] not in ("carry", STATEMENT))
    ragged = tuple(x for x in stacked if local_axes(region.results[x], region))
    shapes = {_shape_label(x): p.from_sizes(list(region.results[x].shape)) for x in ragged}
    return Region(region.parameters, region.results | shapes), ragged


def _shape_label(label: Label) -> Label:
    return f"{label[0]}_shape", label[1]


@dataclass(frozen=True)
class Stack:
    """One stacked result of a loop that makes `length` iterations."""

    loop: Value
    label: Label
    length: Size

    @property
    def _element(self) -> Value:
        return self.loop.regions[-1].results[self.label]

    @property
    def _local_axes(self) -> list[int]:
        is_ragged = self.label in self.loop.attributes.get("ragged", ())
        return local_axes(self._element, self.loop.regions[-1]) if is_ragged else []

    def _shapes(self) -> Value:
        return result(self.loop, _shape_label(self.label), INT64, (self.length, self._element.ndim))

    def _counts(self) -> Value:
        return p.reshape(p.reduce("prod", self._shapes(), [1]), (self.length,))

    def contents(self) -> Value:
        """The result as the loop gives it, which is flat if it is ragged."""
        x = self._element
        if not self._local_axes:
            return result(self.loop, self.label, x.dtype, (self.length, *x.shape))
        (total,) = sizes_from_data(p.reduce("sum", self._counts(), [0]))
        return result(self.loop, self.label, x.dtype, (total,))

    def _shape_with(self, found: Value) -> list[Size]:
        """The element's shape, with its local sizes read from this vector."""
        pairs = enumerate(zip(self._element.shape, sizes_from_data(found), strict=True))
        return [read if axis in self._local_axes else own for axis, (own, read) in pairs]

    def rows(self) -> Value:
        """With a row for each iteration. The shapes of a ragged result must turn out equal."""
        if not self._local_axes:
            return self.contents()
        shapes = self._shapes()
        largest = p.maximum(p.reduce("max", shapes, [0]), 0)
        common = p.checked(largest, largest <= p.reduce("min", shapes, [0]), _UNEQUAL)
        rows = p.respell(self.contents(), (self.length, *self._shape_with(common)))
        if self.loop.attributes.get("reverse"):
            return p.narrow(rows, 0, self.length - 1, self.length, -1)
        return rows

    def scanned(
        self, contents: Value | None = None
    ) -> tuple[list[Value], Callable[[Iterator[Value]], Value]]:
        """Slices for another scan, and a function from their rows to that iteration's element.

        `contents`, such as a cotangent, is laid out like the result and is read in its place.
        """
        flat = self.contents() if contents is None else contents
        if not self._local_axes:
            return [flat], next

        def element(rows: Iterator[Value]) -> Value:
            shape, (start,) = self._shape_with(next(rows)), sizes_from_data(next(rows))
            return p.respell(p.narrow(flat, 0, start, sizes.product(shape)), shape)

        reverse = bool(self.loop.attributes.get("reverse"))
        starts = cumulate("sum", self._counts(), 0, exclusive=True, reverse=reverse)
        return [self._shapes(), starts], element
