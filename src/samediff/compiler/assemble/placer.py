"""Makes the kernels that copy values into parts of one buffer."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samediff.compiler.kernels import Axis, Step, Store, Work, current, map_kernel, work_of
from samediff.compiler.loop_ir import Access, Expr
from samediff.compiler.lower import Lowering
from samediff.compiler.storage import Storage
from samediff.compiler.views import Position, flatten, loop_sizes, position_in, spread
from samediff.core.sizes import Shape, Size
from samediff.primitives import Value

# What a place becomes, from what it holds and the element that is aimed at it.
Combine = Callable[[Expr, Expr], Expr]


def loop_axes(shape: Shape) -> list[Axis]:
    return [Axis(number, size) for number, size in enumerate(loop_sizes(shape))]


class Placer:
    def __init__(self, root: Value, storage: Storage) -> None:
        self.root, self.storage = root, storage

    def lowering(self) -> Lowering:
        return Lowering(self.storage.roots, self.storage.load)

    def access(self, position: Position) -> Access:
        return Access(self.storage.buffer(self.root), flatten(position, self.root.shape))

    def ops(self, lowering: Lowering) -> Work:
        return work_of([*lowering.inlined, self.root])

    def place(
        self,
        part: Value,
        where: Callable[[Lowering, Position], Position],
        combine: Combine | None = None,
    ) -> Step:
        """Write each element of `part` at the position in the root that `where` gives.

        With `combine`, positions may repeat, and are written in row-major order.
        """
        lowering = self.lowering()
        position = position_in(part.shape, range(part.ndim))
        access = self.access(where(lowering, position))
        value = lowering.element(part, position)
        if combine is None:
            store = Store(access, value)
        else:
            store = Store(access, combine(current(access), value), in_order=True)
        return map_kernel(self.ops(lowering), loop_axes(part.shape), [store])

    def place_at(self, part: Value, starts: Sequence[Size], steps: Sequence[int]) -> Step:
        return self.place(part, lambda _, position: spread(position, starts, steps))

    def fill(self, whole: Value) -> Step:
        return self.place(whole, lambda _, position: position)


Builder = Callable[[Value, Placer], list[Step]]
