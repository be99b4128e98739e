"""Prints the loop IR: each step with its loops, and one operation to a line.

step 0: loop [n]
  for i0 < n
    %0: float32 = load feed0[i0]
    %1: float32 = mul %0 %0
    out0[i0] = %1
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from samediff.compiler.loop_ir.expr import Access, Buffer, Expr, Index, Routine, postorder
from samediff.compiler.loop_ir.steps import (
    Axis,
    LoopKernel,
    MatmulKernel,
    ScanKernel,
    Schedule,
    Step,
    Store,
    WindowKernel,
)


class BufferNames(dict[Buffer, str]):
    """Names a program's buffers by their roles. Any other is a temporary."""

    def __init__(self, schedule: Schedule) -> None:
        roles = {"feed": schedule.feeds, "stored": schedule.stored, "out": schedule.outputs}
        for role, buffers in (*roles.items(), ("constant", list(schedule.constants))):
            self.update({x: f"{role}{number}" for number, x in enumerate(buffers)})
        self._named = len(self)

    def __missing__(self, buffer: Buffer) -> str:
        return self.setdefault(buffer, f"temp{len(self) - self._named}")


def format_schedule(schedule: Schedule) -> str:
    return "\n".join(_step_lines(schedule.steps, BufferNames(schedule)))


def format_slots(schedule: Schedule, slot_of: Mapping[Buffer, int]) -> str:
    """Each temporary's slot in the arena. One that the schedule lacks is a back end's own."""
    buffers = BufferNames(schedule)
    list(_step_lines(schedule.steps, buffers))  # numbers the buffers as `format_schedule` does
    return "\n".join(f"{buffers[x]}: {x.dtype}[{x.count}] in slot {n}" for x, n in slot_of.items())


def _step_lines(steps: Sequence[Step], buffers: BufferNames) -> Iterator[str]:
    for number, step in enumerate(steps):
        yield f"step {number}: {step.describe()}"
        yield from _indented(_StepPrinter(buffers).lines(step))


class _StepPrinter:
    def __init__(self, buffers: BufferNames) -> None:
        self._buffers = buffers
        self._names: dict[Expr, str] = {}
        self._defined = 0
        # An index may hold a stride for an axis that the kernel has merged into another.
        self._axes: set[int] = set()

    def lines(self, step: Step) -> Iterator[str]:
        if isinstance(step, LoopKernel):
            yield from self._loop(step.kept, self._loop_body(step))
        elif isinstance(step, ScanKernel):
            yield from self._loop([*step.outer, step.across, step.along], self._scan_body(step))
        elif isinstance(step, MatmulKernel):
            yield from self._loop([*step.batch, *step.rows, step.columns], self._matmul_body(step))
        elif isinstance(step, WindowKernel):
            yield from self._loop(step.kept, self._window_body(step))
        else:
            written = step.written()
            read = dict.fromkeys(x.buffer for x in step.accesses() if x.buffer not in written)
            for verb, buffers in (("reads", read), ("writes", written)):
                if buffers:
                    yield " ".join([verb, *(self._buffers[x] for x in buffers)])
            # A tiled region holds steps of its own.
            yield from _step_lines(getattr(step, "steps", ()), self._buffers)

    def _loop(self, axes: Sequence[Axis], body: Iterable[str]) -> Iterator[str]:
        """`body` is a generator, so it runs only once the axes are known."""
        axes = [axis for axis in axes if axis.size != 1]
        self._axes.update(axis.number for axis in axes)
        if axes:
            yield "for " + ", ".join(f"{_axis_name(x.number)} < {x.size}" for x in axes)
        yield from _indented(body) if axes else body

    def _loop_body(self, kernel: LoopKernel) -> Iterator[str]:
        for stage in kernel.stages:
            outer = dict(self._names)
            yield from self._loop(kernel.reduced, self._statements(stage.stores, stage.reductions))
            self._names = outer | {x: self._names[x] for x in stage.reductions}
        yield from self._statements(kernel.results)

    def _scan_body(self, kernel: ScanKernel) -> Iterator[str]:
        self._names[kernel.state] = "state"
        yield from self._statements([kernel.store], [kernel.next_state])
        yield f"state = {self._names[kernel.next_state]}, from {kernel.start}"

    def _matmul_body(self, kernel: MatmulKernel) -> Iterator[str]:
        self._axes.update(x.number for x in (*kernel.a_m_axes, *kernel.a_k_axes, *kernel.b_k_axes))
        self._names[kernel.product] = "product"
        m, k = (
            " ".join(dict.fromkeys(_axis_name(x.number) for x in axes))
            for axes in (kernel.a_m_axes, [*kernel.a_k_axes, *kernel.b_k_axes])
        )
        terms = f"{self._access(kernel.a)} * {self._access(kernel.b)}"
        yield f"product = sum of {terms} with M: {m}; K: {k}"
        yield from self._statements(kernel.stores)

    def _window_body(self, kernel: WindowKernel) -> Iterator[str]:
        self._axes.update(x.number for x in kernel.taps)
        self._names[kernel.total] = "total"
        terms = " * ".join(self._access(x) for x in (kernel.source, kernel.weights) if x)
        taps = ", ".join(f"{_axis_name(x.number)} < {x.size}" for x in kernel.taps)
        yield f"total = {kernel.total.detail} of {terms} for {taps}"
        for x in kernel.bounds:
            inside = f"0 <= {self._index(x.position)} - {_factor(x.before)} < {x.length}"
            yield f"  with {kernel.fill} unless {inside}"
        yield from self._statements(kernel.stores)

    def _statements(self, stores: Sequence[Store], others: Sequence[Expr] = ()) -> Iterator[str]:
        yield from self._definitions(others)
        for store in stores:
            yield from self._definitions([store.value, *store.access.index.positions])
            yield f"{self._access(store.access)} = {self._names[store.value]}"

    def _definitions(self, roots: Sequence[Expr]) -> Iterator[str]:
        for expr in postorder(roots, self._names.__contains__):
            if expr.op == "literal":
                self._names[expr] = str(expr.detail)
            else:
                self._names[expr], self._defined = f"%{self._defined}", self._defined + 1
                yield f"{self._names[expr]}: {expr.dtype} = {expr.op} {self._operands(expr)}"

    def _operands(self, expr: Expr) -> str:
        arguments = [self._names[x] for x in expr.args]
        match expr.detail:
            case Access():
                return self._access(expr.detail)
            case Index():
                return self._index(expr.detail)
            case Routine(name=name):
                return " ".join([name.partition("(")[0].rpartition(".")[2], *arguments])
            case str():
                return " ".join([expr.detail, *arguments])
        return " ".join(arguments)

    def _access(self, access: Access) -> str:
        return f"{self._buffers[access.buffer]}[{self._index(access.index)}]"

    def _index(self, index: Index) -> str:
        strides = sorted(dict(index.strides).items())
        terms = [(_axis_name(axis), stride) for axis, stride in strides if axis in self._axes]
        terms += [(self._names[position], stride) for position, stride in index.computed]
        parts = [name if stride == 1 else f"{name} * {_factor(stride)}" for name, stride in terms]
        return " + ".join(parts if parts and index.offset == 0 else [*parts, str(index.offset)])


def _factor(stride: object) -> str:
    return f"({stride})" if " " in str(stride) else str(stride)


def _axis_name(number: int) -> str:
    return f"i{number}" if number >= 0 else f"k{-number}"


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)
