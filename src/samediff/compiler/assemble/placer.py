"""Makes the kernels that copy values into parts of one buffer."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samediff.compiler.kernels import Axis, Step, Store, map_kernel, op_names
from samediff.compiler.loop_ir import Access
from samediff.compiler.lower import Lowering
from samediff.compiler.storage import Storage
from samediff.compiler.views import Position, flatten, loop_sizes, position_in, spread
from samediff.core.sizes import Size
from samediff.primitives import Value


class Placer:
    def __init__(self, root: Value, storage: Storage) -> None:
        self.root, self.storage = root, storage

    def place(
        self, part: Value, where: Callable[[Lowering, Position], Position], *, add: bool = False
    ) -> Step:
        """Write, or add, each element of `part` at the position in the root that `where` gives."""
        root, storage = self.root, self.storage
        lowering = Lowering(storage.roots, storage.load)
        position = position_in(part.shape, range(part.ndim))
        access = Access(storage.buffer(root), flatten(where(lowering, position), root.shape))
        store = Store(access, lowering.element(part, position), add)
        axes = [Axis(number, size) for number, size in enumerate(loop_sizes(part.shape))]
        return map_kernel(op_names([*lowering.inlined, root]), axes, [store])

    def place_at(self, part: Value, starts: Sequence[Size], steps: Sequence[int]) -> Step:
        return self.place(part, lambda _, position: spread(position, starts, steps))

    def fill(self, whole: Value) -> Step:
        return self.place(whole, lambda _, position: position)


Builder = Callable[[Value, Placer], list[Step]]
