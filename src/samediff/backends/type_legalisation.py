"""Keeps strings and the narrow types from a compiler, which sees integers in their place.

A narrow element is its byte. A string is its number in a table, so kernels move and compare
strings without ever holding a pointer to one. Host steps and callers see the real arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from samediff import primitives as p
from samediff.backends.executable import Executable, Launch, Resident, Stored, arrays_of
from samediff.core.contexts import holding
from samediff.core.dtypes import INT64, NARROW, STORAGE_ONLY, STRING, UINT8, Array, DType
from samediff.ir.program import Program
from samediff.ir.value import Primitive, Region, Unlisted, Value, toposort
from samediff.primitives.bits import BITCAST
from samediff.primitives.text import LOOK_UP, shaped
from samediff.shapes.sizes import Symbol


def compile_coded(compiler: Callable[[Program], Executable], program: Program) -> Executable:
    coder = _Coder()
    feeds, stored, outputs = map(coder.values, (program.feeds, program.stored, program.outputs))
    if not coder.replaced:
        return compiler(program)
    # What is folded while compiling goes into the program's own table.
    with coder.table.active():
        return _CodedExecutable(program, compiler(Program(feeds, stored, outputs)), coder.table)


class _Table:
    """Numbers strings. A call's table builds on the program's, and counts down from -1."""

    def __init__(self, lasting: _Table | None = None) -> None:
        self._lasting = lasting
        self._codes: dict[str, int] = {}
        self._texts: dict[int, str] = {}
        # What kernels fill with zeros, as in padding, is empty.
        self._code("")

    def active(self) -> AbstractContextManager[None]:
        return holding(_active_table, self)

    def encode(self, array: Array) -> Array:
        if array.dtype == STRING:
            return shaped(map(self._code, array.flat), INT64, array.shape)
        return array.view(UINT8) if array.dtype in NARROW else array

    def decode(self, array: Array, dtype: DType) -> Array:
        if dtype == STRING:
            return shaped(map(self._text, array.ravel().tolist()), STRING, array.shape)
        return array.view(dtype) if dtype in NARROW else array

    def _code(self, text: str) -> int:
        if self._lasting and text in self._lasting._codes:
            return self._lasting._codes[text]
        count = len(self._codes)
        code = self._codes.setdefault(text, -1 - count if self._lasting else count)
        self._texts[code] = text
        return code

    def _text(self, code: int) -> str:
        return (self._lasting if self._lasting and code >= 0 else self)._texts[code]


_active_table: ContextVar[_Table] = ContextVar("active_table")


class _Coder:
    def __init__(self) -> None:
        self.table = _Table()
        self.replaced: dict[Value, Value] = {}

    def values(self, values: Sequence[Value]) -> tuple[Value, ...]:
        for value in toposort(values):
            if value not in self.replaced and self._changes(value):
                self.replaced[value] = self._coded(value)
        return tuple(self.replaced.get(x, x) for x in values)

    def _changes(self, value: Value) -> bool:
        inner = [x for region in value.regions for x in _ends(region)]
        if inner:
            self.values(inner)
        return value.dtype in STORAGE_ONLY or any(
            x in self.replaced for x in (*value.inputs, *inner)
        )

    def _coded(self, value: Value) -> Value:
        """The same step, and its place in the order, on integers."""
        coded = value.with_inputs([self.replaced.get(x, x) for x in value.inputs])
        coded.serial, coded.weak = value.serial, value.weak
        if value.dtype in STORAGE_ONLY:
            coded.dtype = INT64 if value.dtype == STRING else UINT8
        if value.primitive is p.CONSTANT:
            coded.attributes = {"contents": self.table.encode(value.attributes["contents"])}
        elif value.primitive is BITCAST:
            coded.attributes = {"dtype": coded.dtype}
        elif regions := value.regions:
            coded.attributes = {**value.attributes, "regions": tuple(map(self._region, regions))}
        elif _reads_elements(value):
            coded.primitive = _on_real_arrays(value)
        return coded

    def _region(self, region: Region) -> Region:
        parameters, results = (
            {label: self.replaced.get(x, x) for label, x in each.items()}
            for each in (region.parameters, region.results)
        )
        return Region(parameters, results)


def _ends(region: Region) -> list[Value]:
    return [*region.parameters.values(), *region.results.values()]


def _reads_elements(value: Value) -> bool:
    """Whether it is a host step that does more than move or compare what is coded."""
    is_on_host = value.primitive.role == "other" and value.primitive not in (p.GATHER, LOOK_UP)
    is_marker = value.primitive is p.CUSTOM_VJP
    return (
        is_on_host
        and not is_marker
        and any(x.dtype in STORAGE_ONLY for x in (value, *value.inputs))
    )


def _on_real_arrays(value: Value) -> Primitive:
    def reference(*arrays: Array, **attributes: Any) -> Array:
        table = _active_table.get()
        real = [table.decode(a, x.dtype) for a, x in zip(arrays, value.inputs, strict=True)]
        return table.encode(value.compute(real, attributes))

    return Unlisted(value.primitive.name, "other", reference, None)


@dataclass(frozen=True)
class _Encoded:
    array: Array
    version: object

    def release(self, array: Array, rebuild: Callable[[], Array]) -> None:
        pass


class _CodedExecutable:
    def __init__(self, program: Program, coded: Executable, table: _Table) -> None:
        self._coded, self._table, self.can_fail = coded, table, coded.can_fail
        self._dtypes = [x.dtype for x in program.outputs]
        self._stored_dtypes = [x.dtype for x in program.stored]

    def describe(self, sizes: Mapping[Symbol, int]) -> list[str]:
        return self._coded.describe(sizes)

    def shortcut(self, resident: Resident, sizes: Mapping[Symbol, int]) -> None:
        return None

    def prepare(self, weights: Sequence[Stored]) -> Resident:
        pairs = zip(weights, self._stored_dtypes, strict=True)
        return self._coded.prepare(
            [self._encoded(x) if dtype in STORAGE_ONLY else x for x, dtype in pairs]
        )

    def _encoded(self, weight: Stored) -> _Encoded:
        coded = self._table.encode(*arrays_of([weight]))
        return _Encoded(coded, coded)

    def at(self, sizes: Mapping[Symbol, int]) -> Launch:
        run_coded = self._coded.at(sizes)

        def run(
            resident: Resident, feeds: tuple[Array, ...], into: Sequence[Array | None] = ()
        ) -> tuple[Array, ...]:
            table = _Table(self._table)
            offers = [
                None if x in STORAGE_ONLY else y for x, y in zip(self._dtypes, into, strict=False)
            ]
            with table.active():
                results = run_coded(resident, tuple(map(table.encode, feeds)), offers)
            return tuple(map(table.decode, results, self._dtypes))

        return run
