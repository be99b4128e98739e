"""The base of executables whose program was compiled in other dtypes than its callers use."""

from __future__ import annotations

import abc
from collections.abc import Collection, Mapping, Sequence

from samediff.backends.executable import (
    EncodedWeight,
    Executable,
    Launch,
    Resident,
    StoredArray,
    arrays_of,
)
from samediff.core.dtypes import Array, DType
from samediff.ir.program import Program
from samediff.shapes.sizes import Symbol


class Retyped(abc.ABC):
    """Runs `legal`, which is `program` without the `replaced` dtypes, on arrays that have them."""

    def __init__(self, program: Program, legal: Executable, replaced: Collection[DType]) -> None:
        self.legal, self.can_fail = legal, legal.can_fail
        self.result_dtypes = [x.dtype for x in program.results]
        self._is_replaced = [x.dtype in replaced for x in program.stored]

    @abc.abstractmethod
    def encode_weight(self, array: Array) -> EncodedWeight:
        """A stored array of a replaced dtype, as `legal` reads it."""

    @abc.abstractmethod
    def at(self, sizes: Mapping[Symbol, int]) -> Launch:
        """`legal` at these sizes, with its feeds encoded and its results decoded."""

    def prepare(self, weights: Sequence[StoredArray]) -> Resident:
        pairs = zip(weights, self._is_replaced, strict=True)
        return self.legal.prepare(
            [self.encode_weight(*arrays_of([x])) if is_replaced else x for x, is_replaced in pairs]
        )

    def describe(self, sizes: Mapping[Symbol, int]) -> list[str]:
        return self.legal.describe(sizes)

    def bind_fast_call(self, resident: Resident, sizes: Mapping[Symbol, int]) -> None:
        return None
