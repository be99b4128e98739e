"""Compiles a program that has complex values as one on pairs of floats.

Callers still pass and get complex arrays. Those are only viewed as pairs, and never copied.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from samediff.backends.executable import ON_DEVICE, EncodedWeight, Executable, Launch, Resident
from samediff.backends.retyped import Retyped
from samediff.compiler.passes.complex_pairs import PairRewriter, viewed_as_complex, viewed_as_pairs
from samediff.core.dtypes import COMPLEX, Array, DType, real_type
from samediff.ir.program import Program
from samediff.ir.traversal import walk
from samediff.shapes.sizes import Symbol


def compile_in_pairs(compiler: Callable[[Program], Executable], program: Program) -> Executable:
    """Compile the program with `compiler`, which knows no complex dtype."""
    boundary = *program.feeds, *program.stored, *program.outputs
    if not any(x.dtype in COMPLEX for x in walk(boundary)):
        return compiler(program)
    parts = map(PairRewriter().values, (program.feeds, program.stored, program.outputs))
    feeds, stored, outputs = parts
    executable = compiler(Program(feeds, stored, outputs, program.donated))
    is_visible = any(x.dtype in COMPLEX for x in boundary)
    return _InPairs(program, executable, COMPLEX) if is_visible else executable


def _as_pairs(array: Any) -> Any:
    if array is None or array is ON_DEVICE or array.dtype not in COMPLEX:
        return array
    if isinstance(array, np.ndarray):
        return viewed_as_pairs(array)
    return array.viewed((*array.shape, 2), real_type(array.dtype))


def _as_complex(pairs: Any, dtype: DType) -> Any:
    if isinstance(pairs, np.ndarray):
        return viewed_as_complex(pairs, dtype)
    return pairs.viewed(pairs.shape[:-1], dtype)


class _InPairs(Retyped):
    def encode_weight(self, array: Array) -> EncodedWeight:
        return EncodedWeight(viewed_as_pairs(array), array)

    def at(self, sizes: Mapping[Symbol, int]) -> Launch:
        run_real = self.legal.at(sizes)

        def run(
            resident: Resident, feeds: tuple[Array, ...], into: Sequence[Array | None] = ()
        ) -> tuple[Array, ...]:
            given = *feeds, *into
            views = tuple(map(_as_pairs, given))
            # A donated feed or a buffer that comes back is the caller's own array again.
            owners = {id(view): array for view, array in zip(views, given, strict=True)}

            def restored(result: Any, dtype: DType) -> Any:
                if (owner := owners.get(id(result))) is not None and owner.dtype == dtype:
                    return owner
                return _as_complex(result, dtype) if dtype in COMPLEX else result

            results = run_real(resident, views[: len(feeds)], views[len(feeds) :])
            return tuple(map(restored, results, self.result_dtypes))

        return run
