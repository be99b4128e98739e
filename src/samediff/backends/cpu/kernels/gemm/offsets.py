"""Tables of offsets, through which the matmul routines walk any strided view."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from samediff.backends.cpu.kernels.elements import KernelCode
from samediff.backends.llvm.builder import Code, Int, IntLike, Module
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors
from samediff.compiler.loop_ir.expr import Index
from samediff.compiler.loop_ir.steps import Axis
from samediff.core.dtypes import INT64

Span: TypeAlias = tuple[Int, Int]
# The extent and the stride of each axis, outermost first.
Layout: TypeAlias = Sequence[tuple[IntLike, IntLike]]


@dataclass(frozen=True)
class Offsets:
    """Writes `base` plus the offset of each row-major position from `start` to `stop`.

    It then writes that list `copies - 1` more times, each moved on by `shift`.
    """

    target: Target
    name = "samediff_offsets"

    def module(self) -> Module:
        module = Module()
        self.define(module, export=True)
        return module

    def define(self, module: Module, *, export: bool) -> None:
        code = module.function(
            self.name,
            "ptr %table, ptr %layout, i64 %rank, i64 %start, i64 %stop, i64 %base, i64 %copies, "
            "i64 %shift",
            export=export,
        )
        vec = Vectors(code, self.target.vector_bytes // 8)
        start, stop, stride = code.int("%start"), code.int("%stop"), code.word("%layout", 1)
        done = code.variable("i64", start)
        with code.loop(lambda: code.int(done.get()) < stop):
            first = code.int(done.get())
            rest, total = code.variable("i64", first), code.variable("i64", "%base")
            end = code.variable("i64", stop)
            last = code.int("%rank") - 1
            with code.range(0, last) as axis:
                extent, number = code.word("%layout", axis * 2), code.int(rest.get())
                at = number % extent
                with code.when(axis.equals(0)):
                    end.set((first + extent - at).minimum(stop))
                total.set(code.int(total.get()) + at * code.word("%layout", axis * 2 + 1))
                rest.set(number // extent)
            outermost = code.int(rest.get()) * code.word("%layout", last * 2 + 1)
            done.set(end.get())
            run = code.at("i64", "%table", first - start)
            _ramp(vec, run, code.int(end.get()) - first, code.int(total.get()) + outermost, stride)
        with code.range(1, code.int("%copies")) as copy:
            shift = vec.splat(copy * code.int("%shift"), "i64")
            target = code.at("i64", "%table", copy * (stop - start))
            with code.range(0, stop - start, vec.lanes) as slot:
                original = vec.load(code.at("i64", "%table", slot), INT64)
                moved = vec.operation("add", INT64, original, shift)
                vec.store(moved, code.at("i64", target, slot), INT64)


def _ramp(vec: Vectors, table: str, count: Int, first: Int, stride: Int) -> None:
    code = vec.code
    ramp = vec.operation("mul", INT64, vec.lane_numbers("i64"), vec.splat(stride, "i64"))
    offsets = code.variable(
        vec.type(INT64), vec.operation("add", INT64, ramp, vec.splat(first, "i64"))
    )
    step = vec.splat(stride * vec.lanes, "i64")
    with code.range(0, count, vec.lanes) as slot:
        vec.store(offsets.get(), code.at("i64", table, slot), INT64)
        offsets.set(vec.operation("add", INT64, offsets.get(), step))


def offset_table(context: KernelCode, count: int) -> str:
    """A table with room for the last vector that is written."""
    return context.code.stack("i64", count + context.target.lanes)


def layout_of(context: KernelCode, index: Index, axes: Sequence[Axis], scale: int = 1) -> Layout:
    return [(context.size(x.size), context.size(index.stride(x.number)) * scale) for x in axes]


def fill_offsets(
    context: KernelCode, table: str, index: Index, axes: Sequence[Axis], span: Span
) -> None:
    """Fill `table` with the offset of `index` at each row-major position in a span of the axes."""
    code, layout = context.code, layout_of(context, index, axes)
    if len(layout) > 1:
        fill_table(code, table, layout, span)
        return
    # In line, since a call would show in the time of a small product.
    stride = code.int(layout[0][1] if layout else 0)
    vec = Vectors(code, context.target.vector_bytes // 8)
    _ramp(vec, table, span[1] - span[0], span[0] * stride, stride)


def fill_table(
    code: Code,
    table: str,
    layout: Layout,
    span: tuple[IntLike, IntLike],
    base: IntLike = 0,
    copies: tuple[IntLike, IntLike] = (1, 0),
) -> None:
    """Emit a call of `Offsets`. `copies` is their number and their shift."""
    words = [x for axis in reversed(layout or [(1, 0)]) for x in axis]
    listed = code.stack("i64", len(words))
    for number, word in enumerate(words):
        code.set_word(listed, number, word)
    integers = (("i64", x) for x in (len(words) // 2, *span, base, *copies))
    code.call("void", Offsets.name, ("ptr", table), ("ptr", listed), *integers)
