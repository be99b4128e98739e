"""Fourier transforms, as one kernel for each axis. A kernel is written for one length.

So a symbolic length stays with SciPy, on the host, unless a loop has transforms that depend on the
same sizes, which makes a guard worth its recompiles. Long transforms and large prime factors stay
on the host too.
"""

from __future__ import annotations

import math

from samediff.compiler.loop_ir.dense import MAX_FOURIER_BYTES, FourierKernel, radices
from samediff.compiler.loop_ir.expr import Access, Buffer, Index
from samediff.compiler.loop_ir.steps import Step, provenance_of
from samediff.compiler.lowering.dense.site import Site
from samediff.compiler.specialising import is_at_most, specialised
from samediff.primitives.fourier import Kind
from samediff.shapes import sizes
from samediff.shapes.sizes import Size, symbols_in


def fourier_steps(site: Site) -> list[Step] | None:
    value, kind, axes = site.value, site.value.attributes["kind"], site.value.attributes["axes"]
    most_points = MAX_FOURIER_BYTES // (2 * value.dtype.itemsize)
    lengths = [_fixed(x, 2 * most_points, site) for x in value.attributes["lengths"]]
    # The shape of the complex array between two kernels, without its last axis.
    shape = (value.inputs[0] if kind == "irfft" else value).shape[:-1]
    # Only the last of the axes is real. It comes first in a forward transform, and else last.
    is_inverse = kind in ("ifft", "irfft")
    kinds: list[Kind] = ["ifft" if is_inverse else "fft"] * (len(axes) - 1)
    passes = list(zip([*kinds, kind], axes, lengths, strict=True))[:: 1 if is_inverse else -1]
    between = [Access(Buffer(value.dtype, 2 * sizes.product(shape)), Index()) for _ in kinds]
    arrays = [*site.inputs, *between, site.output]
    steps: list[Step] = []
    for number, (each, axis, length) in enumerate(passes):
        if not length:
            return None
        operands = provenance_of([value]), [arrays[number]], arrays[number + 1]
        extents = sizes.product(shape[:axis]), length, sizes.product(shape[axis + 1 :])
        scale = _scale(length, value.attributes["norm"], is_inverse)
        kernel = FourierKernel(*operands, each, *extents, scale)
        if kernel.points > most_points or radices(kernel.points) is None:
            return None
        steps.append(kernel)
    return steps


def _fixed(length: Size, limit: int, site: Site) -> int | None:
    if isinstance(length, int):
        return length
    in_loops = {
        x for each in site.looped for n in each.attributes["lengths"] for x in symbols_in(n)
    }
    is_worth_a_guard = symbols_in(length) <= in_loops and is_at_most(length, limit)
    return specialised(length) if is_worth_a_guard else None


def _scale(length: int, norm: str, is_inverse: bool) -> float:
    if norm == "ortho":
        return 1 / math.sqrt(length)
    return 1 / length if is_inverse == (norm == "backward") else 1.0
