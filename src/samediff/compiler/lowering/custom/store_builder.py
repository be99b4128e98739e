"""Builds kernels that store values into parts of one fusion root's buffer."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samediff import primitives as p
from samediff.compiler.fusion.roots import is_program_input
from samediff.compiler.loop_ir.expr import Access, Expr, Index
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
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size

# Computes an element's new value from its current value and an update.
Combine = Callable[[Expr, Expr], Expr]

_MIN_BLOCK, _MAX_BLOCKS = 1 << 15, 128


def loop_axes(shape: Shape) -> list[Axis]:
    return [Axis(number, size) for number, size in enumerate(loop_sizes(shape))]


def moved(position: Position, axis: int, distance: Index) -> Position:
    return (*position[:axis], position[axis] + distance, *position[axis + 1 :])


def combining(access: Access, combine: Combine, update: Expr) -> Store:
    return Store(access, combine(current(access), update), in_order=True)


def ordered_kernel(ops: Provenance, loops: Shape, stores: list[Store], partition: Index) -> Step:
    """A kernel whose stores may repeat an address, but only at one value of `partition`."""
    axes = merge_axes(loop_axes(loops), [*indices(stores), partition])
    return LoopKernel(ops, axes, (), (), stores, partition=partition)


def block_count(length: Size, elements: Size, least: Size = 0) -> Size:
    """How many blocks, of at least `least` elements, to cut an axis into: none, or an even number.

    This depends on the shape alone, so results do not depend on the number of threads.
    """
    if sizes.when_known(elements, least) == "per iteration":
        return 0
    worthwhile = sizes.minimum(elements // sizes.maximum(least, _MIN_BLOCK), length)
    count = sizes.minimum(worthwhile, _MAX_BLOCKS) // 2 * 2
    return count if sizes.bounds(count)[1] else 0


class StoreBuilder:
    def __init__(self, root: Value, storage: Storage) -> None:
        self.root, self.storage = root, storage

    def lowering(self) -> Lowering:
        return Lowering(self.storage.roots, self.storage.load)

    def access(self, position: Position) -> Access:
        return Access(self.storage.buffer(self.root), flatten(position, self.root.shape))

    def ops(self, lowering: Lowering) -> Provenance:
        return provenance_of([*lowering.inlined, self.root])

    def store_part(self, part: Value, where: Callable[[Position], Position]) -> Step:
        """Write each element of `part` at the position in the root that `where` gives."""
        lowering, position = self.lowering(), position_in(part.shape, range(part.ndim))
        store = Store(self.access(where(position)), lowering.element(part, position))
        return map_kernel(self.ops(lowering), loop_axes(part.shape), [store])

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
        return self.store_part(whole, lambda position: position)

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
