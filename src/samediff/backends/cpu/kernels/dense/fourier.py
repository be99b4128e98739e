"""Code for Fourier transforms: it copies signals to planes on the stack, transforms, and stores.

Along the minor axis, a unit of work is one signal and a vector holds consecutive terms. Along
another, a unit is a few neighbouring signals and a vector holds one term of each.

A real signal of even length n is transformed as the n / 2 complex numbers z[j] = x[2j] + i x[2j+1].
With B = conjugate(Z[n/2 - k]), its spectrum is (Z[k] + B) / 2 - i w**k (Z[k] - B) / 2.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from samediff.backends.cpu.kernels.dense.butterflies import Complex, roots_of_unity
from samediff.backends.cpu.kernels.dense.registers import Memory, Registers
from samediff.backends.cpu.kernels.dense.stockham import Planes, strips, transform, widest
from samediff.backends.cpu.kernels.elements import KernelCode, define_kernel, lanes_for
from samediff.backends.llvm.builder import Int, IntLike, Module
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.dense import MAX_FOURIER_BYTES, FourierKernel
from samediff.compiler.loop_ir.expr import Access, Expr


def fourier_module(
    name: str, kernel: FourierKernel, signature: Signature, target: Target
) -> Module:
    itemsize = kernel.output.buffer.dtype.itemsize
    lanes = target.vector_bytes // itemsize
    most_signals = MAX_FOURIER_BYTES // (2 * itemsize * kernel.points)
    width = min(lanes_for(kernel.inner, target), widest(most_signals, lanes))

    def extents(context: KernelCode) -> list[Int]:
        return [context.size(kernel.outer), context.size(kernel.inner).ceil_div(width)]

    def estimate(context: KernelCode) -> tuple[Int, Int]:
        outer, groups = extents(context)
        work = width * kernel.points * (kernel.points.bit_length() + 4) * 4
        return outer * groups, outer * groups * work

    def task(context: KernelCode) -> None:
        outer, groups = extents(context)
        with context.code.grid([outer, groups], *context.task_range(outer * groups)) as unit:
            _Unit(kernel, context, unit[0], unit[1] * width, width, lanes).run()

    return define_kernel(name, signature, target, estimate, task)


class _Unit:
    """`width` signals, from `column` of the inner axis on."""

    def __init__(
        self,
        kernel: FourierKernel,
        context: KernelCode,
        outer: Int,
        column: Int,
        width: int,
        lanes: int,
    ) -> None:
        self.kernel, self.code, self.width, self.lanes = kernel, context.code, width, lanes
        self.dtype, self.half = kernel.output.buffer.dtype, kernel.length // 2
        self.pitch = context.size(kernel.inner)
        self.remaining = self.pitch - column

        def start(array: Access, is_real: bool, is_halved: bool) -> Memory:
            terms = self.half + 1 if is_halved else kernel.length
            first = (outer * terms * self.pitch + column) * (1 if is_real else 2)
            return Memory(self.code, context.addresses[array.buffer], self.dtype) + first

        self.source = start(kernel.inputs[0], kernel.kind == "rfft", kernel.kind == "irfft")
        self.result = start(kernel.output, kernel.kind == "irfft", kernel.kind == "rfft")

    def run(self) -> None:
        kernel, count = self.kernel, (self.kernel.points + 1) * self.width
        signals, spare = (Planes.on_stack(self.code, self.dtype, count) for _ in range(2))
        # Swapping real and imaginary parts, before and after, turns a transform into its inverse.
        is_inverse = kernel.kind in ("ifft", "irfft")
        load = self._load_half_spectrum if kernel.kind == "irfft" else self._load
        load(signals.swapped() if is_inverse else signals)
        results = transform(signals, spare, kernel.points, self.width, self.lanes)
        store = self._store_half_spectrum if kernel.kind == "rfft" else self._store
        store(results.swapped() if is_inverse else results)

    def _terms(self, count: int) -> Iterator[tuple[_Terms, Int]]:
        """Loop over the first `count` terms of the signals."""
        code, inner = self.code, self.kernel.inner
        if inner == 1:
            for vector, k in strips(code, count, self.lanes):
                yield _Terms(self, vector, None), k
            return
        vector = Registers(code, self.width)
        with code.when(self.remaining > self.width - 1), code.range(0, count) as k:
            yield _Terms(self, vector, None), k
        if self.width > 1 and not (isinstance(inner, int) and inner % self.width == 0):
            with code.when(self.remaining < self.width), code.range(0, count) as k:
                yield _Terms(self, vector, self.remaining), k

    def _unfolding_factors(self) -> Planes:
        roots = roots_of_unity(np.arange(self.half + 1), self.kernel.length)
        return Planes.constant(self.code, self.dtype, -1j * roots)

    def _load(self, planes: Planes) -> None:
        for terms, k in self._terms(self.kernel.points):
            if self.kernel.kind != "rfft":
                z = terms.read(k)
            elif self.kernel.is_folded:
                z = terms.read_pairs(k)
            else:
                z = Complex(terms.read_real(k), ir.literal(0, self.dtype))
            terms.put(planes, k, z)

    def _store(self, planes: Planes) -> None:
        for terms, k in self._terms(self.kernel.points):
            z = terms.get(planes, k).scaled(self.kernel.scale)
            if self.kernel.kind != "irfft":
                terms.write(k, z)
            elif self.kernel.is_folded:
                terms.write_pairs(k, z)
            else:
                terms.write_real(k, z.real)

    def _store_half_spectrum(self, planes: Planes) -> None:
        half, scale = self.half, self.kernel.scale
        if not self.kernel.is_folded:
            for terms, k in self._terms(half + 1):
                terms.write(k, terms.get(planes, k).scaled(scale))
            return
        for terms, _ in self._terms(1):
            terms.put(planes, half, terms.get(planes, 0))
        factors = self._unfolding_factors()
        for terms, k in self._terms(half + 1):
            a, b = terms.get(planes, k), terms.mirror(terms.get(planes, terms.opposite(half, k)))
            terms.write(k, (a + b + (a - b) * terms.factor(factors, k)).scaled(scale / 2))

    def _load_half_spectrum(self, planes: Planes) -> None:
        """The imaginary parts of the terms that are their own conjugates are ignored."""
        half = self.half
        if self.kernel.is_folded:
            factors = self._unfolding_factors()
            for terms, k in self._terms(half):
                a, b = terms.read(k), terms.mirror(terms.read(terms.opposite(half, k)))
                terms.put(planes, k, a + b + (a - b) * terms.factor(factors, k).conjugate())
            for terms, _ in self._terms(1):
                first, last = terms.read(0).real, terms.read(half).real
                terms.put(planes, 0, Complex(first + last, first - last))
            return
        for terms, k in self._terms(half):
            terms.put(planes, k + 1, z := terms.read(k + 1))
            terms.put(planes, terms.opposite(self.kernel.length, k + 1), terms.mirror(z))
        for terms, _ in self._terms(1):
            terms.put(planes, 0, Complex(terms.read(0).real, ir.literal(0, self.dtype)))


class _Terms:
    """Moves one vector of terms, of which the first is term k.

    `read` and `write` are for the kernel's arrays, and `get` and `put` for planes. If only some of
    the unit's signals exist, `present` is their number.
    """

    def __init__(self, unit: _Unit, vector: Registers, present: Int | None) -> None:
        self._unit, self._vector, self._present = unit, vector, present
        self._is_along = unit.kernel.inner == 1
        self._mask = None if present is None else vector.first_lanes(present)

    def get(self, planes: Planes, k: IntLike) -> Complex:
        return (planes + k * self._unit.width).read(self._vector)

    def put(self, planes: Planes, k: IntLike, z: Complex) -> None:
        (planes + k * self._unit.width).write(self._vector, z)

    def factor(self, table: Planes, k: Int) -> Complex:
        return (Planes.read if self._is_along else Planes.read_repeated)(table + k, self._vector)

    def opposite(self, total: int, k: Int) -> Int:
        """The first of the terms whose numbers add up to `total` with those of this vector."""
        return k.code.int(total - (self._vector.lanes - 1) * self._is_along) - k

    def mirror(self, z: Complex) -> Complex:
        """The conjugates, in the opposite order of terms."""
        if self._is_along:
            z = Complex(self._vector.reversed(z.real), self._vector.reversed(z.imag))
        return z.conjugate()

    def read(self, k: IntLike) -> Complex:
        place = self._unit.source + self._unit.pitch * k * 2
        return Complex(*self._vector.read_pairs(place, self._present))

    def write(self, k: Int, z: Complex) -> None:
        place = self._unit.result + self._unit.pitch * k * 2
        self._vector.write_interleaved(place, [z.real, z.imag], 1, self._present)

    def read_real(self, k: Int) -> Expr:
        return self._vector.read(self._unit.source + self._unit.pitch * k, self._mask)

    def write_real(self, k: Int, x: Expr) -> None:
        self._vector.write(self._unit.result + self._unit.pitch * k, x, self._mask)

    def read_pairs(self, k: Int) -> Complex:
        """The real terms 2k and 2k + 1, as one complex term."""
        if self._is_along:
            return self.read(k)
        return Complex(self.read_real(k * 2), self.read_real(k * 2 + 1))

    def write_pairs(self, k: Int, z: Complex) -> None:
        if self._is_along:
            self.write(k, z)
        else:
            self.write_real(k * 2, z.real)
            self.write_real(k * 2 + 1, z.imag)
