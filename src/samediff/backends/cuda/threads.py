"""The code of one GPU thread: its parameters, its place in the grid, and its team."""

from __future__ import annotations

from collections.abc import Sequence

from samediff.backends.cuda.grids import BLOCK_THREADS, Kernel, division_of
from samediff.backends.llvm.builder import Int, Module, product
from samediff.backends.llvm.points import Arguments, Point
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.vectors import scalar_type
from samediff.compiler.loop_ir.expr import Buffer
from samediff.compiler.loop_ir.steps import Axis
from samediff.core.dtypes import DType

# Every parameter is a 64-bit word, and the signature's arguments follow these. The status is two
# words: 0 or the number of the first check that failed, and the value that it failed on.
_LEADING_PARAMETERS = "ptr %status", "i64 %checks_before", "i64 %team_shift"


class Thread(Arguments):
    def __init__(self, module: Module, kernel: Kernel, signature: Signature) -> None:
        parameters, written = list(_LEADING_PARAMETERS), kernel.written()
        for item, number in signature.arguments.items():
            # Marked so, loads go through the read-only cache, and may be issued early.
            pointer = "ptr noalias" if item in written else "ptr noalias readonly"
            parameters.append(f"{pointer if isinstance(item, Buffer) else 'i64'} %a{number}")
        code = module.function(signature.name, ", ".join(parameters), convention="ptx_kernel")
        super().__init__(code, signature)
        for item, number in signature.arguments.items():
            if isinstance(item, Buffer):
                self.addresses[item] = f"%a{number}"
            else:
                self._sizes[item] = code.int(f"%a{number}")
        self._is_indirect = any(access.index.computed for access in kernel.accesses())
        # An earlier kernel's failure is in the caches too. Past them, every warp would queue for
        # this one word.
        self._leave_after_failure("load")
        self.division = division_of(kernel)
        self._take_place()

    def _take_place(self) -> None:
        code, teams = self.code, self.division.teams
        self._lane, block = self._register("tid"), self._register("ctaid")
        shift, units = code.int("%team_shift"), self.count(self.division.units)
        self.team_size, self._spacing = code.int(1) << shift, code.int(1)
        number = block * BLOCK_THREADS + self._lane
        match teams:
            case "alone":
                self.team_size, self.member, unit = code.int(1), code.int(0), number
            case "along":
                self.member, unit = number & (self.team_size - 1), number >> shift
            case "across":
                self._spacing = code.int(BLOCK_THREADS) >> shift
                self.member = (self._lane << shift) // BLOCK_THREADS
                unit = block * self._spacing + (self._lane & (self._spacing - 1))
            case "owners":
                self.member, unit = number // units.maximum(1), number % units.maximum(1)
        # A thread past the last unit does no work, but must still come to every barrier.
        self.has_work = self.member < self.team_size if teams == "owners" else unit < units
        self.unit = self.moved(Point(self, {}), self.division.units, unit)

    def _register(self, name: str) -> Int:
        value = self.code.call("i32", f"llvm.nvvm.read.ptx.sreg.{name}.x")
        return self.code.int(self.code.let(f"zext i32 {value} to i64"))

    def count(self, axes: Sequence[Axis]) -> Int:
        return product(self.code, [self.size(axis.size) for axis in axes])

    def moved(self, point: Point, axes: Sequence[Axis], number: Int) -> Point:
        """The point within further loops, at their row-major position of this number."""
        positions = []
        for axis in axes[:0:-1]:
            extent = self.size(axis.size).maximum(1)
            positions.append(number % extent)
            number = number // extent
        return point.moved(axes, [number, *positions[::-1]][: len(axes)])

    def fail(self, number: int, value: Int) -> None:
        self._claim("%status", self.code.int("%checks_before") + number, value)

    def _leave_after_failure(self, load: str) -> None:
        """Nothing stops the other threads or the later kernels, whose indices may now be junk."""
        if self._is_indirect:
            status = self.code.int(self.code.let(f"{load} i64, ptr %status, align 8"))
            with self.code.when(status.differs(0)):
                self.code.leave()

    def barrier(self) -> None:
        """Wait for the threads of the block. Those that have left count as arrived."""
        self.code.call("void", "llvm.nvvm.barrier.cta.sync.all", ("i32", 0))

    def last_barrier(self) -> None:
        """After this, what the team has exchanged may be used."""
        self.barrier()
        self._leave_after_failure("load volatile")

    def exchange(self, dtype: DType) -> Exchange:
        return Exchange(self, dtype, self._lane, self._spacing)


class Exchange:
    """A slot of shared memory for each member of a team."""

    def __init__(self, thread: Thread, dtype: DType, lane: Int, spacing: Int) -> None:
        self._code, self._kind, self._spacing = thread.code, scalar_type(dtype), spacing
        slots = thread.code.module.array(self._kind, BLOCK_THREADS, address_space=3)
        self._slots = thread.code.let(f"addrspacecast ptr addrspace(3) {slots} to ptr")
        self._first = lane - thread.member * spacing

    def get(self, member: Int) -> str:
        return self._code.let(f"load {self._kind}, ptr {self._slot(member)}")

    def set(self, member: Int, value: str) -> None:
        self._code.do(f"store {self._kind} {value}, ptr {self._slot(member)}")

    def _slot(self, member: Int) -> str:
        return self._code.at(self._kind, self._slots, self._first + member * self._spacing)
