"""Builds kernels that store values into parts of one fusion root's buffer."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samediff import primitives as p
from samediff.compiler.fusion.roots import is_program_input
from samediff.compiler.loop_ir.expr import Access, Expr
from samediff.compiler.loop_ir.indexing import (
    Position,
    flatten,
    loop_sizes,
    position_in,
    strided_position,
    under_prefixes,
)
from samediff.compiler.loop_ir.steps import (
    Axis,
    LoopKernel,
    Provenance,
    Step,
    Store,
    current,
    indices,
    map_kernel,
    merge_axes,
    provenance_of,
)
from samediff.compiler.lowering.buffers import Storage
from samediff.compiler.lowering.copies import Copy
from samediff.compiler.lowering.elements import Lowering
from samediff.primitives import Value
from samediff.shapes.sizes import Shape

# Computes an element's new value from its current value and an update.
Combine = Callable[[Expr, Expr], Expr]


def loop_axes(shape: Shape) -> list[Axis]:
    return [Axis(number, size) for number, size in enumerate(loop_sizes(shape))]


class StoreBuilder:
    def __init__(self, root: Value, storage: Storage) -> None:
        self.root, self.storage = root, storage

    def lowering(self) -> Lowering:
        return Lowering(self.storage.roots, self.storage.load)

    def access(self, position: Position) -> Access:
        return Access(self.storage.buffer(self.root), flatten(position, self.root.shape))

    def ops(self, lowering: Lowering) -> Provenance:
        return provenance_of([*lowering.inlined, self.root])

    def store_part(
        self,
        part: Value,
        where: Callable[[Lowering, Position], Position],
        combine: Combine | None = None,
        independent: int = 0,
    ) -> Step:
        """Write each element of `part` at the position in the root that `where` gives.

        With `combine`, positions may repeat, and are written in row-major order. They do not
        repeat along the first `independent` axes, so threads can share those.
        """
        lowering = self.lowering()
        position = position_in(part.shape, range(part.ndim))
        access = self.access(where(lowering, position))
        value = lowering.element(part, position)
        if combine is None:
            store = Store(access, value)
        else:
            store = Store(access, combine(current(access), value), in_order=True)
        axes, split = loop_axes(part.shape), len(loop_sizes(part.shape[:independent]))
        if combine is None or not split:
            return map_kernel(self.ops(lowering), axes, [store])
        outer, rest = (merge_axes(x, indices([store])) for x in (axes[:split], axes[split:]))
        return LoopKernel(self.ops(lowering), outer + rest, (), (), [store], independent=len(outer))

    def store_parts(self, parts: Sequence[tuple[Value, Shape]], steps: Sequence[int]) -> Step:
        """Write parts of one shape, each from its own start."""
        lowering, shape = self.lowering(), parts[0][0].shape
        position = position_in(shape, range(len(shape)))
        stores = [
            Store(
                self.access(strided_position(position, starts, steps)),
                lowering.element(part, position),
            )
            for part, starts in parts
        ]
        return map_kernel(self.ops(lowering), loop_axes(shape), stores)

    def fill(self, whole: Value) -> Step:
        return self.store_part(whole, lambda _, position: position)

    def start_from(self, base: Value) -> list[Step]:
        """Put `base` at the root's start: if it is in memory, by a copy that aliasing may drop."""
        if under_prefixes(base).primitive is p.UNDEFINED:
            return []
        source = under_prefixes(base.inputs[0] if base is self.root else base, self.storage.roots)
        if source not in self.storage.roots and not is_program_input(source):
            return [self.fill(base)]
        buffer = self.storage.buffer
        return [Copy(provenance_of([self.root]), buffer(self.root), buffer(source), base.size)]


CustomLowering = Callable[[Value, StoreBuilder], list[Step]]
