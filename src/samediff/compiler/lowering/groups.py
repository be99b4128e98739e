"""Lowers one fusion group to kernels.

A group usually becomes one kernel. A split reduction or a split-K matmul becomes two: the first
stores partial results, and the second combines them.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from samediff.compiler.capabilities import Capabilities
from samediff.compiler.fusion.grouping import Group, Statement, reduction_blocks
from samediff.compiler.fusion.roots import is_looped_reduction
from samediff.compiler.fusion.split_k import split_k_parts
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Access, Buffer, Expr, Index
from samediff.compiler.loop_ir.indexing import Position, loop_sizes, position_in
from samediff.compiler.loop_ir.steps import (
    BLOCK_AXIS,
    K_AXIS,
    Axis,
    LoopKernel,
    MatmulKernel,
    Provenance,
    Stage,
    Step,
    Store,
    indices,
    map_kernel,
    merge_axes,
    provenance_of,
)
from samediff.compiler.lowering import maths
from samediff.compiler.lowering.buffers import Storage
from samediff.compiler.lowering.elements import Lowering
from samediff.compiler.lowering.windows import window_kernel, window_total
from samediff.primitives import Value
from samediff.primitives.compiler_only import CONTRACT
from samediff.primitives.reductions import accumulator_type
from samediff.primitives.windows import REDUCE_WINDOWS
from samediff.shapes.sizes import Shape

# A value that costs more than this is spilled for later passes. A cheaper one is recomputed.
_SPILL_COST = 14


def _own_axes(shape: Shape, numbers: Iterator[int]) -> tuple[list[Axis], Position]:
    axes = [Axis(next(numbers), size) for size in loop_sizes(shape)]
    return axes, position_in(shape, tuple(axis.number for axis in axes))


class GroupBuilder:
    def __init__(
        self, group: Group, storage: Storage, in_tiled_region: bool, capabilities: Capabilities
    ) -> None:
        self._group, self._storage = group, storage
        self._in_tiled_region, self._has_epilogue = in_tiled_region, capabilities.matmul_epilogues
        self._statements = {
            s.root: s for s in sorted(group.statements, key=lambda s: s.root.serial)
        }
        self._axes = [Axis(number, size) for number, size in enumerate(group.domain)]
        self._blocks = reduction_blocks(group.domain, group.reduced) if group.reduced else 1
        self._values: dict[Value, Expr] = {}
        self._accesses = {
            root: Access(storage.buffer(root), statement.index)
            for root, statement in self._statements.items()
            if root in storage.written
        }
        self._spill_slots: set[Access] = set()
        self._lowerings: dict[int, Lowering] = {}
        self._reductions: list[tuple[int, Expr]] = []
        # For each split reduction: the store of a block's partial result, and the total of those.
        self._partials: list[tuple[Store, Expr]] = []
        for statement in self._statements.values():
            self._values[statement.root] = self._compute(statement)

    def steps(self) -> list[Step]:
        inlined = [value for lowering in self._lowerings.values() for value in lowering.inlined]
        ops = provenance_of([*inlined, *self._statements])
        if self._group.kind == "matmul":
            return self._matmul_kernels(ops)
        if self._group.kind == "window":
            root, stores = self._group.statements[0].root, self._stores(lambda _: True)
            return [window_kernel(ops, root, self._total, stores, self._operand)]
        if not self._group.reduced:
            return [map_kernel(ops, self._axes, self._stores(lambda _: True))]
        return self._reduction_kernels(ops)

    def _compute(self, statement: Statement) -> Expr:
        root = statement.root
        if root.primitive is CONTRACT:
            return self._multiply(statement)
        if root.primitive is REDUCE_WINDOWS:
            self._total = window_total(root)
            return self._total.to(root.dtype)
        if is_looped_reduction(root):
            return self._reduce(statement)
        lowering = self._lowering(statement.stage)
        if statement.iterated is root:
            return lowering.compute(root, statement.position)
        return lowering.element(statement.iterated, statement.position)

    def _multiply(self, statement: Statement) -> Expr:
        root = statement.root
        product = Expr("product", root.dtype)
        if not self._has_epilogue:
            self._accesses.pop(root, None)
            return self._storage.load(root, statement.index)
        # A tiled region is already parallel over its tiles.
        self._blocks = 1 if self._in_tiled_region else split_k_parts(root)
        if self._blocks == 1:
            return product
        acc_type, index = (accumulator_type("sum", root.dtype), Index.along(BLOCK_AXIS) * root.size)
        access = Access(Buffer(root.dtype, root.size * self._blocks), statement.index + index)
        total = Expr("reduce", acc_type, (ir.load(access).to(acc_type),), "sum")
        self._partials.append((Store(access, product), total))
        return total.to(root.dtype)

    def _lowering(self, stage: int) -> Lowering:
        def read(value: Value, index: Index) -> Expr:
            source = self._statements.get(value)
            if source is None:
                return self._storage.load(value, index)
            earlier = not source.per_result and source.stage < stage
            if earlier and (
                value in self._accesses or ir.cost([self._values[value]]) > _SPILL_COST
            ):
                return ir.load(self._spill(source))
            return self._values[value]

        if stage not in self._lowerings:
            self._lowerings[stage] = Lowering(self._storage.roots, read)
        return self._lowerings[stage]

    def _spill(self, statement: Statement) -> Access:
        """Where to spill a value for a later pass: if possible, in an output of the last pass."""
        root = statement.root
        if root not in self._accesses:
            last = max(s.stage - s.per_result for s in self._statements.values())
            free = [
                access
                for other, access in self._accesses.items()
                if other.dtype == root.dtype
                and access not in self._spill_slots
                and not self._statements[other].per_result
                and self._statements[other].stage == last
            ]
            self._accesses[root] = (
                free[0] if free else Access(self._storage.buffer(root), statement.index)
            )
            self._spill_slots.add(self._accesses[root])
        return self._accesses[root]

    def _reduce(self, statement: Statement) -> Expr:
        root, stage = statement.root, statement.stage - 1
        kind = root.attributes["kind"]
        acc_type = accumulator_type(kind, root.dtype)
        element = self._lowering(stage).element(statement.iterated, statement.position)
        total = Expr("reduce", acc_type, (maths.cast(element, root.dtype, acc_type),), kind)
        self._reductions.append((stage, total))
        if self._blocks != 1:
            block = Index.along(BLOCK_AXIS)
            if self._along_reduced:
                index = statement.index * self._blocks + block
            else:
                index = statement.index + block * root.size
            access = Access(Buffer(acc_type, root.size * self._blocks), index)
            partial, total = total, Expr("reduce", acc_type, (ir.load(access),), kind)
            self._partials.append((Store(access, partial), total))
        return maths.cast(total, acc_type, root.dtype)

    @property
    def _along_reduced(self) -> bool:
        return len(self._axes) - 1 in self._group.reduced

    def _stores(self, wanted: Callable[[Statement], bool]) -> list[Store]:
        return [
            Store(self._accesses[root], self._values[root])
            for root, statement in self._statements.items()
            if root in self._accesses and wanted(statement)
        ]

    def _stage(self, number: int) -> Stage:
        stores = self._stores(lambda s: not s.per_result and s.stage == number)
        return Stage(stores, [total for stage, total in self._reductions if stage == number])

    def _reduction_kernels(self, ops: Provenance) -> list[Step]:
        count = max(s.stage + (not s.per_result) for s in self._statements.values())
        stages = [self._stage(number) for number in range(count)]
        results = self._stores(lambda s: s.per_result)
        partials = [store for store, _ in self._partials]
        stores = [*results, *partials, *(store for stage in stages for store in stage.stores)]
        used = indices(stores, [total for _, total in self._reductions])
        kept = merge_axes([self._axes[axis] for axis in self._group.kept], used)
        reduced = merge_axes([self._axes[axis] for axis in self._group.reduced], used)
        if self._blocks == 1:
            return [LoopKernel(ops, kept, reduced, stages, results, self._along_reduced)]
        blocks = [Axis(BLOCK_AXIS, self._blocks)]
        totals = [Stage([], [total for _, total in self._partials])]
        return [
            LoopKernel(ops, kept, reduced, stages, partials, self._along_reduced, self._blocks),
            LoopKernel(ops, kept, blocks, totals, results, self._along_reduced),
        ]

    def _matmul_kernels(self, ops: Provenance) -> list[Step]:
        stores, root = self._stores(lambda _: True), self._group.statements[0].root
        if not self._has_epilogue:
            product, access = Expr("product", root.dtype), self._values[root].detail
            after = [map_kernel(ops, self._axes, stores)] if stores else []
            return [self._matmul(provenance_of([root]), product, [Store(access, product)]), *after]
        if self._blocks == 1:
            return [self._matmul(ops, self._values[root], stores)]
        ((partial, total),), blocks = self._partials, [Axis(BLOCK_AXIS, self._blocks)]
        kept = merge_axes(self._axes, indices(stores, [total]))
        return [
            replace(self._matmul(ops, partial.value, [partial]), batch=blocks, is_split_k=True),
            LoopKernel(ops, kept, blocks, [Stage([], [total])], stores),
        ]

    def _matmul(self, ops: Provenance, product: Expr, stores: list[Store]) -> MatmulKernel:
        statement = self._group.statements[0]
        a, b, *planes = statement.root.inputs
        blocks = statement.root.attributes.get("blocks")
        batch, k_rank = (statement.root.attributes[name] for name in ("batch", "depth"))
        leading, column = statement.position[:batch], statement.position[-1]
        # The operands have axes of their own, which the result lacks or has merged.
        numbers = itertools.count(K_AXIS, -1)
        k_axes, k_position = _own_axes(a.shape[-k_rank:], numbers)
        a_m_axes, m_position = _own_axes(a.shape[batch:-k_rank], numbers)
        left = self._operand(a, (*leading, *m_position, *k_position))
        right, *others = (
            [Access(self._storage.buffer(x), Index()) for x in (b, *planes)]
            if blocks
            else [self._operand(b, (*leading, *k_position, column))]
        )
        split = len(loop_sizes(a.shape[:batch]))
        outer, rows, columns = self._axes[:split], self._axes[split:-1], self._axes[-1]
        while outer and right.index.stride(outer[-1].number) == 0:
            shared = outer.pop()
            rows, a_m_axes = [shared, *rows], [shared, *a_m_axes]
        return MatmulKernel(
            ops,
            merge_axes(outer, [left.index, right.index, *indices(stores)]),
            merge_axes(rows, indices(stores)),
            columns,
            merge_axes(a_m_axes, [left.index]),
            merge_axes(k_axes, [left.index]),
            merge_axes(k_axes, [right.index]),
            left,
            right,
            product,
            stores,
            is_packed=blocks is not None,
            blocks=blocks,
            planes=others,
        )

    def _operand(self, value: Value, position: Position) -> Access:
        source, index = self._lowering(0).locate(value, position)
        assert isinstance(index, Index), "the operands of such a kernel are in memory"
        return Access(self._storage.buffer(source), index)
