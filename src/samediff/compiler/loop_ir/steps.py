"""The steps that a program is scheduled into: loop, scan, matmul, window and host steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from samediff.compiler.loop_ir.expr import Access, Buffer, Expr, Index, postorder, storage_type
from samediff.core.dtypes import Array, Scalar
from samediff.ir.value import Blame, Value
from samediff.primitives.blocks.interleaving import Units
from samediff.primitives.compiler_only import BlockMatrix
from samediff.primitives.reductions import Reduction
from samediff.shapes import sizes
from samediff.shapes.sizes import Size

# A step's provenance: the user's ops that it came from, weighted by their primitives in the step.
Provenance: TypeAlias = Mapping[Blame | None, int]
_MATMUL_WEIGHT = 100

# Loop axes are numbered from 0. Negative numbers are for axes that are in no result's shape. A
# matmul's operands number their own axes from K_AXIS down.
BLOCK_AXIS, ABSENT_AXIS, K_AXIS = -1, -2, -3
# Threads share a scatter of rows this long by columns. Skipping part of a shorter row saves
# nothing, since the processor prefetches it anyway.
WIDE_ROW = 128


@dataclass(frozen=True)
class Axis:
    """One loop of a kernel. An index's stride for an axis that the kernel lacks is ignored."""

    number: int
    size: Size


NO_AXIS = Axis(ABSENT_AXIS, 1)


@dataclass(frozen=True)
class Store:
    access: Access
    value: Expr
    # If set, addresses may repeat, so the kernel runs in order. Only then may `current` read here.
    in_order: bool = False


def current(access: Access) -> Expr:
    """The value in memory just before the store to `access`. Unlike a load, it is never hoisted."""
    return Expr("current", storage_type(access.buffer.dtype), access.index.positions, access)


@dataclass(frozen=True)
class Stage:
    """One pass over the reduced axes. Later stages may use its `reduce` expressions."""

    stores: Sequence[Store]
    reductions: Sequence[Expr] = ()


@dataclass(frozen=True, eq=False)
class Step:
    """One entry of a schedule. `ops` is its provenance, for errors and profiles."""

    ops: Provenance

    def accesses(self) -> list[Access]:
        """Every load and store of the step."""
        raise NotImplementedError

    def written(self) -> list[Buffer]:
        raise NotImplementedError

    def describe(self) -> str:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class LoopKernel(Step):
    """For each position of the kept axes: run the stages over the reduced axes, then `results`.

    Within a pass, all values of one position are computed before any of them is stored.
    """

    kept: Sequence[Axis]
    reduced: Sequence[Axis]
    stages: Sequence[Stage]
    results: Sequence[Store]
    # Whether memory is contiguous along the last reduced axis, rather than the last kept one.
    along_reduced: bool = False
    # If set, the reduction is split: its positions are divided, in any way, among this many
    # positions of BLOCK_AXIS.
    blocks: Size | None = None
    # With in-order stores: positions at which this differs never store to the same address, and so
    # are parallel. Its strides are not negative.
    partition: Index = Index()  # noqa: RUF009
    # How many of the stores are copies that aliasing could not remove.
    copies: int = field(default=0, compare=False)

    @property
    def stores(self) -> list[Store]:
        return [*(store for stage in self.stages for store in stage.stores), *self.results]

    def expressions(self) -> list[Expr]:
        reductions = (each for stage in self.stages for each in stage.reductions)
        return [*reductions, *store_expressions(self.stores)]

    def accesses(self) -> list[Access]:
        return [*loads(self.expressions()), *(store.access for store in self.stores)]

    def written(self) -> list[Buffer]:
        return _buffers_of(self.stores)

    def describe(self) -> str:
        text = f"{'copy' if self.copies else 'loop'} {_extents(self.kept)}"
        if self.stages:
            passes = "" if len(self.stages) == 1 else f" in {len(self.stages)} passes"
            text += f" reducing {_extents(self.reduced)}{passes}"
        return text


@dataclass(frozen=True, eq=False)
class ScanKernel(Step):
    """For each position of `outer` and `across`: walk `along` in order, carrying one number.

    `state` is `start` at the first position, and then the `next_state` of the position before.
    """

    outer: Sequence[Axis]
    along: Axis
    # The contiguous axis, unless that is `along`.
    across: Axis
    state: Expr
    start: Scalar
    next_state: Expr
    store: Store
    # If set, `next_state` is this reduction of the state and an element, and `start` is neutral.
    reduction: Reduction | None = None

    def expressions(self) -> list[Expr]:
        return [self.next_state, *store_expressions([self.store])]

    def accesses(self) -> list[Access]:
        return [*loads(self.expressions()), self.store.access]

    def written(self) -> list[Buffer]:
        return [self.store.access.buffer]

    def describe(self) -> str:
        kept = [axis for axis in (*self.outer, self.across) if axis != NO_AXIS]
        return f"loop {_extents(kept)} scanning {self.along.size}"


@dataclass(frozen=True, eq=False)
class MatmulKernel(Step):
    """A matmul with an epilogue: `product` is the sum over K of a * b, and `stores` use it.

    `rows` is M and `columns` is N. M and K may each be several axes, walked in row-major order.
    Each operand has its own list of them, merged as far as its strides allow. All rows share b.
    """

    batch: Sequence[Axis]
    rows: Sequence[Axis]
    columns: Axis
    a_m_axes: Sequence[Axis]
    a_k_axes: Sequence[Axis]
    b_k_axes: Sequence[Axis]
    a: Access
    b: Access
    product: Expr
    stores: Sequence[Store]
    # Split-K: the only batch axis is BLOCK_AXIS, and each of its positions sums a part of K.
    is_split_k: bool = False
    # Whether a back end has packed b into a layout of its own.
    is_packed: bool = False
    # If b is the first plane of a matrix in blocks: that matrix, and its other planes.
    blocks: BlockMatrix | None = None
    planes: Sequence[Access] = ()

    @property
    def is_in_bytes(self) -> bool:
        """Whether it sums products of bytes in int32. See `CONTRACT`."""
        return self.a.buffer.dtype != self.product.dtype

    def accesses(self) -> list[Access]:
        written = (store.access for store in self.stores)
        return [self.a, self.b, *self.planes, *loads(store_expressions(self.stores)), *written]

    def written(self) -> list[Buffer]:
        return _buffers_of(self.stores)

    def describe(self) -> str:
        depth = sizes.product(axis.size for axis in self.a_k_axes)
        batch, parts = ([], " in parts") if self.is_split_k else (self.batch, "")
        text = f"matmul {_extents([*batch, *self.rows, self.columns])} over {depth}{parts}"
        if self.is_in_bytes:
            return f"{text} in integers"
        is_narrow = self.b.buffer.dtype != self.product.dtype
        stored = self.blocks.format if self.blocks else self.b.buffer.dtype
        return f"{text} by {stored}" if is_narrow else text


@dataclass(frozen=True, eq=False)
class InterleaveKernel(Step):
    """Reorders a plane of blocks for the kernels. See `primitives/blocks/interleaving.py`."""

    source: Access
    packed: Access
    rows: int
    blocks: int
    units: Units

    def accesses(self) -> list[Access]:
        return [self.source, self.packed]

    def written(self) -> list[Buffer]:
        return [self.packed.buffer]

    def describe(self) -> str:
        return f"pack [{self.rows}, {self.blocks}] blocks"


@dataclass(frozen=True)
class Bound:
    """One axis of a padded array: an element exists if 0 <= position - before < length."""

    position: Index
    before: Size
    length: Size


@dataclass(frozen=True, eq=False)
class WindowKernel(Step):
    """A window reduction with an epilogue, as for depthwise convolution and pooling.

    `total` reduces `source`, times any `weights`, over the taps, and `stores` use it. Outside any
    of its `bounds` the source is not read, and counts as `fill`.
    """

    kept: Sequence[Axis]
    taps: Sequence[Axis]
    source: Access
    bounds: Sequence[Bound]
    fill: Scalar
    weights: Access | None
    total: Expr
    stores: Sequence[Store]

    def accesses(self) -> list[Access]:
        operands = filter(None, (self.source, self.weights))
        written = (store.access for store in self.stores)
        return [*operands, *loads(store_expressions(self.stores)), *written]

    def written(self) -> list[Buffer]:
        return _buffers_of(self.stores)

    def describe(self) -> str:
        return f"window {_extents(self.kept)} over {_extents(self.taps)}"


@dataclass(frozen=True, eq=False)
class HostStep(Step):
    """A primitive without a kernel: its NumPy reference runs on the buffers."""

    value: Value
    inputs: Sequence[Buffer]
    output: Buffer

    def accesses(self) -> list[Access]:
        return [Access(buffer, Index()) for buffer in (*self.inputs, self.output)]

    def written(self) -> list[Buffer]:
        return [self.output]

    def describe(self) -> str:
        return f"host {self.value.primitive.name}"


@dataclass(frozen=True)
class Schedule:
    """A whole program. A buffer that is named only by steps is temporary."""

    feeds: Sequence[Buffer]
    stored: Sequence[Buffer]
    constants: dict[Buffer, Array]
    outputs: Sequence[Buffer]
    steps: Sequence[Step]

    @property
    def donations(self) -> dict[int, int]:
        """For each output that is the buffer of a donated feed, the position of that feed."""
        fed = {x: position for position, x in enumerate(self.feeds)}
        return {position: fed[x] for position, x in enumerate(self.outputs) if x in fed}


def store_expressions(stores: Sequence[Store]) -> list[Expr]:
    return [expr for store in stores for expr in (store.value, *store.access.index.positions)]


def loads(expressions: Sequence[Expr]) -> list[Access]:
    found = []
    for expr in postorder(expressions):
        if expr.op == "load":
            found.append(expr.detail)
        elif expr.op == "loop":
            found += loads(expr.detail.next_state)
    return found


def indices(stores: Sequence[Store], others: Sequence[Expr] = ()) -> list[Index]:
    """Every index that these stores and expressions use."""
    found = [store.access.index for store in stores]
    for expr in postorder([*others, *store_expressions(stores)]):
        if expr.op in ("load", "index"):
            found.append(expr.detail.index if expr.op == "load" else expr.detail)
    return found


def merge_axes(axes: Sequence[Axis], used: Sequence[Index]) -> list[Axis]:
    """Coalesce neighbouring axes that every index walks as if they were one."""
    merged: list[Axis] = []
    for axis in axes:
        if merged and all(
            index.stride(merged[-1].number) == index.stride(axis.number) * axis.size
            for index in used
        ):
            merged[-1] = Axis(axis.number, merged[-1].size * axis.size)
        else:
            merged.append(axis)
    return merged


def map_kernel(ops: Provenance, axes: Sequence[Axis], stores: Sequence[Store]) -> LoopKernel:
    """A kernel with no reduction."""
    return LoopKernel(ops, merge_axes(axes, indices(stores)), (), (), stores)


def provenance_of(values: Iterable[Value]) -> Provenance:
    """The user's ops that these values came from, in program order."""
    weights: Counter[Blame | None] = Counter()
    for value in sorted(values, key=lambda x: x.serial):
        if value.primitive.name in ("contract", "reduce_windows"):
            weights[value.blame] += _MATMUL_WEIGHT
        elif value.primitive.role not in ("source", "view"):
            weights[value.blame] += 1
        elif value.blame:
            weights[value.blame] += 0
    return weights


def op_names(weights: Provenance) -> list[str]:
    """The types of the ops, with counts."""
    counts = Counter(blame.op for blame in dict.fromkeys(x.forward or x for x in weights if x))
    return [op if count == 1 else f"{count} {op}" for op, count in counts.items()] or ["copy"]


def _buffers_of(stores: Sequence[Store]) -> list[Buffer]:
    return list(dict.fromkeys(store.access.buffer for store in stores))


def _extents(axes: Sequence[Axis]) -> str:
    return f"[{', '.join(str(axis.size) for axis in axes)}]"
