"""Emits the code of one GPU thread: its parameters, its position in the grid, and its group."""

from __future__ import annotations

from collections.abc import Sequence

from samediff.backends.cuda.grids import BLOCK_THREADS, Kernel, thread_mapping
from samediff.backends.llvm.builder import Int, Module, product
from samediff.backends.llvm.points import Arguments, Point
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.vectors import scalar_type
from samediff.compiler.loop_ir.expr import Buffer
from samediff.compiler.loop_ir.steps import Axis
from samediff.core.dtypes import DType

# Every parameter is a 64-bit word, and the signature's arguments follow these. The status is two
# words: 0 or the number of the first check that failed, and the value that it failed on.
_LEADING_PARAMETERS = "ptr %status", "i64 %checks_before", "i64 %group_shift"


class Thread(Arguments):
    """The prologue of a kernel, and what its body needs to know of the thread.

    `item` is the point of the thread's work item, and `rank` is the thread's index in its group.
    """

    def __init__(self, module: Module, kernel: Kernel, signature: Signature) -> None:
        parameters, written = list(_LEADING_PARAMETERS), kernel.written()
        for argument, number in signature.arguments.items():
            # With `readonly`, loads go through the read-only cache, and may be issued early.
            pointer = "ptr noalias" if argument in written else "ptr noalias readonly"
            parameters.append(f"{pointer if isinstance(argument, Buffer) else 'i64'} %a{number}")
        code = module.function(signature.name, ", ".join(parameters), convention="ptx_kernel")
        super().__init__(code, signature)
        for argument, number in signature.arguments.items():
            if isinstance(argument, Buffer):
                self.addresses[argument] = f"%a{number}"
            else:
                self._sizes[argument] = code.int(f"%a{number}")
        self._is_indirect = any(access.index.computed for access in kernel.accesses())
        # A cached load is enough to see an earlier kernel's failure. With a volatile load, every
        # warp would queue for this one word.
        self._exit_if_failed("load")
        self.mapping = thread_mapping(kernel)
        self._find_position()

    def _find_position(self) -> None:
        code, layout = self.code, self.mapping.layout
        self._thread_index, block = self._register("tid"), self._register("ctaid")
        shift, items = code.int("%group_shift"), self.count(self.mapping.item_axes)
        self.group_size, self._stride = code.int(1) << shift, code.int(1)
        number = block * BLOCK_THREADS + self._thread_index
        match layout:
            case "single":
                self.group_size, self.rank, item = code.int(1), code.int(0), number
            case "contiguous":
                self.rank, item = number & (self.group_size - 1), number >> shift
            case "interleaved":
                self._stride = code.int(BLOCK_THREADS) >> shift
                self.rank = (self._thread_index << shift) // BLOCK_THREADS
                item = block * self._stride + (self._thread_index & (self._stride - 1))
            case "scatter":
                self.rank, item = number // items.maximum(1), number % items.maximum(1)
        # A thread past the last item does no work, but must still reach every barrier.
        self.has_work = self.rank < self.group_size if layout == "scatter" else item < items
        self.item = self.moved(Point(self, {}), self.mapping.item_axes, item)

    def _register(self, name: str) -> Int:
        value = self.code.call("i32", f"llvm.nvvm.read.ptx.sreg.{name}.x")
        return self.code.int(self.code.let(f"zext i32 {value} to i64"))

    def count(self, axes: Sequence[Axis]) -> Int:
        return product(self.code, [self.size(axis.size) for axis in axes])

    def moved(self, point: Point, axes: Sequence[Axis], number: Int) -> Point:
        """`point`, extended along `axes` to the position whose row-major index is `number`."""
        positions = []
        for axis in axes[:0:-1]:
            extent = self.size(axis.size).maximum(1)
            positions.append(number % extent)
            number = number // extent
        return point.moved(axes, [number, *positions[::-1]][: len(axes)])

    def fail(self, number: int, value: Int) -> None:
        self._record_failure("%status", self.code.int("%checks_before") + number, value)

    def _exit_if_failed(self, load: str) -> None:
        """Exit if a check has failed: it stops no other thread, and indices may now be invalid."""
        if self._is_indirect:
            status = self.code.int(self.code.let(f"{load} i64, ptr %status, align 8"))
            with self.code.when(status.differs(0)):
                self.code.leave()

    def barrier(self) -> None:
        """Wait for the threads of the block. Those that have exited count as arrived."""
        self.code.call("void", "llvm.nvvm.barrier.cta.sync.all", ("i32", 0))

    def last_barrier(self) -> None:
        """The barrier after which the group's values in shared memory may be used."""
        self.barrier()
        self._exit_if_failed("load volatile")

    def shared_slots(self, dtype: DType) -> SharedSlots:
        return SharedSlots(self, dtype, self._thread_index, self._stride)


class SharedSlots:
    """A slot of shared memory for each thread of a group."""

    def __init__(self, thread: Thread, dtype: DType, thread_index: Int, stride: Int) -> None:
        self._code, self._kind, self._stride = thread.code, scalar_type(dtype), stride
        slots = thread.code.module.array(self._kind, BLOCK_THREADS, address_space=3)
        self._slots = thread.code.let(f"addrspacecast ptr addrspace(3) {slots} to ptr")
        self._first = thread_index - thread.rank * stride

    def get(self, rank: Int) -> str:
        return self._code.let(f"load {self._kind}, ptr {self._slot(rank)}")

    def set(self, rank: Int, value: str) -> None:
        self._code.do(f"store {self._kind} {value}, ptr {self._slot(rank)}")

    def _slot(self, rank: Int) -> str:
        return self._code.at(self._kind, self._slots, self._first + rank * self._stride)
