"""Groups fusion roots into kernels.

In `e = exp(x); y = e / sum(e, axis=1)`, all three roots form one group. Its kernel makes two passes
over each row: the first computes `e` and the sum, and the second divides.

Roots can share a kernel when they have the same loops, and each reads the others only at the
element that those are writing. All groups number their loops alike, so the test is a comparison of
two indices.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from samediff import primitives as p
from samediff.compiler.fusion.overwrites import Overwrites
from samediff.compiler.fusion.roots import (
    is_inlinable,
    is_looped_reduction,
    is_padding,
    is_plain_copy,
    is_program_input,
)
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Expr, Index
from samediff.compiler.loop_ir.indexing import (
    Position,
    flatten,
    loop_sizes,
    position_in,
    strided_position,
    under_prefixes,
)
from samediff.compiler.lowering.elements import Lowering
from samediff.ir.value import Primitive
from samediff.primitives import Value
from samediff.primitives.compiler_only import CONTRACT
from samediff.primitives.windows import REDUCE_WINDOWS
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size

# Larger kernels spill registers and compile slowly.
_MAX_OPERATIONS = 192
_MAX_REDUCTIONS = 8
# Readers of up to this many slices of one array, such as an LSTM's gates, may fuse as siblings.
_MAX_SLICES = 4

Kind: TypeAlias = Literal["loop", "matmul", "window", "alone"]
_WITH_EPILOGUE: dict[Primitive, Kind] = {CONTRACT: "matmul", REDUCE_WINDOWS: "window"}


@dataclass(eq=False)
class Statement:
    """How a fusion root is computed: `iterated` at `position` gives element `index` of the root."""

    root: Value
    iterated: Value
    position: Position
    index: Index
    reads: list[tuple[Value, Index]]
    operations: int
    # Whether the root has one value for all the reduced positions, as a reduction's result does.
    per_result: bool
    # The pass that computes the root or, if it is per result, the first pass that can use it.
    stage: int = 0


@dataclass(eq=False)
class Group:
    """The fusion roots of one kernel, whose loops have the sizes in `domain`.

    A "loop" group has elementwise ops and reductions. A "matmul" group has a matmul and its
    epilogue, and a "window" group a window reduction and its epilogue. An "alone" group has one
    root that fuses with nothing: a custom lowering, control flow, a dense kernel or a host step.
    """

    kind: Kind
    domain: Shape
    statements: list[Statement] = field(default_factory=list)
    reduced: tuple[int, ...] = ()
    needs: set[Group] = field(default_factory=set)
    needed_by: set[Group] = field(default_factory=set)
    # Greater than the level of every group in `needs`, which rules out cycles.
    level: int = 0
    operations: int = 0

    @property
    def kept(self) -> list[int]:
        return [axis for axis in range(len(self.domain)) if axis not in self.reduced]


def reduction_blocks(domain: Shape, reduced: Sequence[int]) -> Size:
    """How many parts a reduction is split into, so that threads can share it.

    This depends on the shape alone, so results do not depend on the number of threads.
    """
    length = sizes.product(domain[axis] for axis in reduced)
    results = sizes.product(size for axis, size in enumerate(domain) if axis not in reduced)
    if len(domain) - 1 in reduced:
        if not isinstance(results, int) or results >= 16:
            return 1
        return sizes.maximum(1, sizes.minimum(length // 16384, 256))
    if sizes.bounds(length)[1] <= 256 or sizes.bounds(results)[0] >= 32768:
        return 1
    return sizes.maximum(
        1, sizes.minimum(sizes.minimum(length // 64, length * results // 32768), 64)
    )


def fuse(roots: Sequence[Value], in_memory: set[Value], overwrites: Overwrites) -> list[Group]:
    """Group the fusion roots, and return the groups in the order of their first roots.

    `in_memory` also has the roots that earlier groups have computed.
    """
    fuser = _Fuser(in_memory, overwrites)
    for root in roots:
        fuser.add_root(root)
    return [group for group in fuser.groups if group.statements]


class _Fuser:
    def __init__(self, roots: set[Value], overwrites: Overwrites) -> None:
        self.groups: list[Group] = []
        self._roots, self._overwrites = roots, overwrites
        # The group that may overwrite each array.
        self._writer: dict[Value, Group] = {}
        self._owner: dict[Value, tuple[Group, Statement]] = {}
        self._last_reader: dict[Value, Group] = {}

    def add_root(self, root: Value) -> None:
        is_loop = is_inlinable(root) or is_looped_reduction(root) or is_padding(root)
        if not is_loop or is_plain_copy(root):
            kind = _WITH_EPILOGUE.get(root.primitive, "alone")
            self._add(self._new_group(kind, loop_sizes(root.shape)), self._opaque_statement(root))
            return
        domain = loop_sizes(_iterated_value(root).shape)
        statement = self._statement(root, range(len(domain)))
        for group in self._candidates(statement):
            if self._join(group, statement, domain):
                return
        self._add(self._new_group("loop", domain), statement)

    def _candidates(self, statement: Statement) -> list[Group]:
        """The groups to try: the statement's latest producers, then users of the same arrays."""
        producers = sorted(self._needs(statement), key=lambda group: -group.level)
        latest = [group for group in producers if group.level == producers[0].level]
        # An epilogue that nothing reads yet can wait for the later producers.
        unread = [x for x in producers if x.kind in _WITH_EPILOGUE.values() and not x.needed_by]
        iterated = statement.iterated
        siblings = [
            self._last_reader[value]
            for value, _ in statement.reads
            if value in self._last_reader and _is_multiple(value.size, iterated.size)
        ]
        match statement.reads:
            # As when a loop saves a carry: each thread then copies what it wrote the turn before.
            case [(value, index)] if index == statement.index and value in self._writer:
                siblings.append(self._writer[value])
        return [group for group in dict.fromkeys(latest + unread + siblings) if group.statements]

    def _join(self, group: Group, statement: Statement, domain: Shape) -> bool:
        root = statement.root
        if group.kind == "alone" or group.operations + statement.operations > _MAX_OPERATIONS:
            return False
        if is_looped_reduction(root):
            reductions = sum(is_looped_reduction(each.root) for each in group.statements)
            fits = group.kind == "loop" and group.reduced in ((), _reduced_axes(root))
            if not fits or domain != group.domain or reductions >= _MAX_REDUCTIONS:
                return False
        elif domain != group.domain:
            if not group.reduced or domain != tuple(group.domain[axis] for axis in group.kept):
                return False
            statement = self._statement(root, tuple(group.kept), per_result=True)

        stage = self._stage_in(group, statement)
        others = [other for other in self._needs(statement) if other is not group]
        if stage is None or (group.needed_by and any(o.level >= group.level for o in others)):
            return False
        if self._writer and self._delays_a_read(group, statement, others):
            return False
        for other in others:
            if self._can_absorb(group, other, statement):
                self._absorb(group, other)
        statement.stage = stage
        self._add(group, statement)
        return True

    def _delays_a_read(self, group: Group, statement: Statement, others: Sequence[Group]) -> bool:
        """Whether joining would make one side wait for the writer of an array that it reads."""
        own_level = max((other.level + 1 for other in others), default=0)
        early = group.statements if group.level < own_level else [statement]
        lowest, highest = sorted((group.level, own_level))
        read = (under_prefixes(value) for each in early for value, _ in each.reads)
        writers = (self._writer[x] for x in read if x in self._writer)
        return any(x is not group and lowest <= x.level < highest for x in writers)

    def _stage_in(self, group: Group, statement: Statement) -> int | None:
        """The first pass of `group` that can compute the statement, or None if none can."""
        stage = 0
        for value, index in statement.reads:
            owner, source = self._owner.get(value, (None, statement))
            if owner is group:
                if index != source.index:
                    return None
                stage = max(stage, source.stage)
        runs_in_a_pass = is_looped_reduction(statement.root) or not statement.per_result
        if stage and runs_in_a_pass and reduction_blocks(group.domain, group.reduced) != 1:
            return None
        return stage

    def _can_absorb(self, group: Group, other: Group, statement: Statement) -> bool:
        return (
            (other.kind, other.domain, other.reduced) == ("loop", group.domain, ())
            and not other.needed_by
            and other.level <= group.level
            and group.operations + other.operations + statement.operations <= _MAX_OPERATIONS
            and self._stage_in(other, statement) is not None
        )

    def _absorb(self, group: Group, other: Group) -> None:
        for needed in other.needs:
            needed.needed_by.discard(other)
        statements, other.statements = other.statements, []
        for statement in statements:
            self._add(group, statement)

    def _new_group(self, kind: Kind, domain: Shape) -> Group:
        self.groups.append(Group(kind, domain))
        return self.groups[-1]

    def _add(self, group: Group, statement: Statement) -> None:
        if is_looped_reduction(statement.root):
            group.reduced = _reduced_axes(statement.root)
            statement.stage += 1
        for needed in self._needs(statement):
            if needed is not group:
                group.needs.add(needed)
                needed.needed_by.add(group)
                group.level = max(group.level, needed.level + 1)
        group.statements.append(statement)
        group.operations += statement.operations
        self._owner[statement.root] = group, statement
        self._writer.update((x, group) for x in self._overwrites.get(statement.root, ()))
        if group.kind == "loop":
            self._last_reader.update((value, group) for value, _ in statement.reads)

    def _needs(self, statement: Statement) -> list[Group]:
        owners = (self._owner[value][0] for value, _ in statement.reads if value in self._owner)
        return list(dict.fromkeys(owners))

    def _statement(
        self, root: Value, axes: Sequence[int], *, per_result: bool = False
    ) -> Statement:
        reads: list[tuple[Value, Index]] = []

        def read(value: Value, index: Index) -> Expr:
            reads.append((value, index))
            return Expr("argument", ir.storage_type(value.dtype))

        iterated = _iterated_value(root)
        position = written = position_in(iterated.shape, axes)
        lowering = Lowering(self._roots, read)
        if iterated is root:
            lowering.compute(root, position)
        else:
            lowering.element(iterated, position)
            if root.primitive is p.TRANSPOSE:
                written = tuple(position[axis] for axis in root.attributes["axes"])
            elif is_padding(root):
                written = strided_position(
                    position, root.attributes["starts"], root.attributes["steps"]
                )
            else:
                per_result = True
                written = tuple(
                    Index() if n == 1 else i for n, i in zip(root.shape, position, strict=True)
                )
        operations = len(lowering.inlined) + len(reads) + 1
        index = flatten(written, root.shape)
        return Statement(root, iterated, position, index, reads, operations, per_result)

    def _opaque_statement(self, root: Value) -> Statement:
        """The statement of a root that has loops of its own. Only its inputs matter to fusion."""
        reads = []
        seen = set(root.inputs)
        pending = list(root.inputs)
        while pending:
            value = pending.pop()
            if value in self._roots or is_program_input(value):
                reads.append((value, Index()))
            else:
                pending.extend(x for x in value.inputs if x not in seen)
                seen.update(value.inputs)
        position = position_in(root.shape, range(root.ndim))
        return Statement(root, root, position, flatten(position, root.shape), reads, 1, False)


def _is_multiple(whole: Size, part: Size) -> bool:
    return whole == part or (part not in (0, 1) and whole // part in range(2, _MAX_SLICES + 1))


def _iterated_value(root: Value) -> Value:
    """The value whose shape the loops have. The store does any padding or outer-axis transpose."""
    moves_rows = root.primitive is p.TRANSPOSE and root.attributes["axes"][-1] == root.ndim - 1
    return root.inputs[0] if moves_rows or is_looped_reduction(root) or is_padding(root) else root


def _reduced_axes(reduction: Value) -> tuple[int, ...]:
    looped = [axis for axis, size in enumerate(reduction.inputs[0].shape) if size != 1]
    return tuple(looped.index(axis) for axis in reduction.attributes["axes"])
