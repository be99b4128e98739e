"""Type legalisation: replaces storage-only dtypes with integers before a program is compiled.

A narrow element becomes its uint8 byte. A string becomes its int64 code in a table, so
`gather(strings, i)` compiles as a gather of int64, and no kernel holds a pointer to a string. Host
steps and callers still see the original dtypes. Complex numbers become pairs of floats first
(`complex_legalisation.py`).
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from samediff import primitives as p
from samediff.backends.complex_legalisation import compile_in_pairs
from samediff.backends.executable import EncodedWeight, Executable, Launch, Resident
from samediff.backends.retyped import Retyped
from samediff.core.contexts import scoped_value
from samediff.core.dtypes import INT64, LOW_BIT, STORAGE_ONLY, STRING, UINT8, Array, DType
from samediff.ir.program import Program
from samediff.ir.value import Primitive, Region, UnregisteredPrimitive, Value, toposort
from samediff.primitives.bits import BITCAST
from samediff.primitives.text import LOOK_UP, shaped
from samediff.shapes.sizes import Symbol


def compile_legalised(compiler: Callable[[Program], Executable], program: Program) -> Executable:
    """Compile the program with `compiler`, legalising its types first if it needs that."""
    return compile_in_pairs(functools.partial(_compile_with_codes, compiler), program)


def _compile_with_codes(compiler: Callable[[Program], Executable], program: Program) -> Executable:
    legaliser = _Legaliser()
    feeds, stored, outputs = map(legaliser.values, (program.feeds, program.stored, program.outputs))
    if not legaliser.replaced:
        return compiler(program)
    # Strings that constant folding makes go into the program's own table.
    with legaliser.table.active():
        legal = Program(feeds, stored, outputs, program.donated)
        return _InCodes(program, compiler(legal), legaliser.table)


class _StringTable:
    """Interns strings. A call's table extends the program's, with codes counting down from -1."""

    def __init__(self, parent: _StringTable | None = None) -> None:
        self._parent = parent
        self._codes: dict[str, int] = {}
        self._texts: dict[int, str] = {}
        # Code 0 is the empty string, since kernels pad with zeros.
        self._code("")

    def active(self) -> AbstractContextManager[None]:
        return scoped_value(_active_table, self)

    def encode(self, array: Array) -> Array:
        if array.dtype == STRING:
            return shaped(map(self._code, array.flat), INT64, array.shape)
        return array.view(UINT8) if array.dtype in LOW_BIT else array

    def decode(self, array: Array, dtype: DType) -> Array:
        if dtype == STRING:
            return shaped(map(self._text, array.ravel().tolist()), STRING, array.shape)
        return array.view(dtype) if dtype in LOW_BIT else array

    def _code(self, text: str) -> int:
        if self._parent and text in self._parent._codes:
            return self._parent._codes[text]
        count = len(self._codes)
        code = self._codes.setdefault(text, -1 - count if self._parent else count)
        self._texts[code] = text
        return code

    def _text(self, code: int) -> str:
        return (self._parent if self._parent and code >= 0 else self)._texts[code]


_active_table: ContextVar[_StringTable] = ContextVar("active_table")


class _Legaliser:
    def __init__(self) -> None:
        self.table = _StringTable()
        self.replaced: dict[Value, Value] = {}

    def values(self, values: Sequence[Value]) -> tuple[Value, ...]:
        for value in toposort(values):
            if value not in self.replaced and self._changes(value):
                self.replaced[value] = self._legalised(value)
        return tuple(self.replaced.get(x, x) for x in values)

    def _changes(self, value: Value) -> bool:
        inner = [x for region in value.regions for x in _parameters_and_results(region)]
        if inner:
            self.values(inner)
        return value.dtype in STORAGE_ONLY or any(
            x in self.replaced for x in (*value.inputs, *inner)
        )

    def _legalised(self, value: Value) -> Value:
        """The same operation on integers, at the same position in program order."""
        legal = value.with_inputs([self.replaced.get(x, x) for x in value.inputs])
        legal.serial, legal.weak = value.serial, value.weak
        if value.dtype in STORAGE_ONLY:
            legal.dtype = INT64 if value.dtype == STRING else UINT8
        if value.primitive is p.CONSTANT:
            legal.attributes = {"known_value": self.table.encode(value.attributes["known_value"])}
        elif value.primitive is BITCAST:
            legal.attributes = {"dtype": legal.dtype}
        elif regions := value.regions:
            legal.attributes = {**value.attributes, "regions": tuple(map(self._region, regions))}
        elif _reads_elements(value):
            legal.primitive = _with_decoding(value)
        return legal

    def _region(self, region: Region) -> Region:
        parameters, results = (
            {label: self.replaced.get(x, x) for label, x in each.items()}
            for each in (region.parameters, region.results)
        )
        return Region(parameters, results)


def _parameters_and_results(region: Region) -> list[Value]:
    return [*region.parameters.values(), *region.results.values()]


def _reads_elements(value: Value) -> bool:
    """Whether the value is a host step that needs the decoded elements, not just their codes."""
    is_on_host = value.primitive.role == "other" and value.primitive not in (p.GATHER, LOOK_UP)
    is_marker = value.primitive is p.CUSTOM_VJP
    return (
        is_on_host
        and not is_marker
        and any(x.dtype in STORAGE_ONLY for x in (value, *value.inputs))
    )


def _with_decoding(value: Value) -> Primitive:
    def reference(*arrays: Array, **attributes: Any) -> Array:
        table = _active_table.get()
        decoded = [table.decode(a, x.dtype) for a, x in zip(arrays, value.inputs, strict=True)]
        return table.encode(value.compute(decoded, attributes))

    return UnregisteredPrimitive(value.primitive.name, "other", reference, None)


class _InCodes(Retyped):
    def __init__(self, program: Program, legal: Executable, table: _StringTable) -> None:
        super().__init__(program, legal, STORAGE_ONLY)
        self._table = table

    def encode_weight(self, array: Array) -> EncodedWeight:
        legal = self._table.encode(array)
        # Only the codes of strings differ between programs.
        return EncodedWeight(legal, legal if array.dtype == STRING else array)

    def at(self, sizes: Mapping[Symbol, int]) -> Launch:
        run_legalised = self.legal.at(sizes)

        def run(
            resident: Resident, feeds: tuple[Array, ...], into: Sequence[Array | None] = ()
        ) -> tuple[Array, ...]:
            table = _StringTable(self._table)
            pairs = zip(self.result_dtypes, into, strict=False)
            outs = [None if dtype in STORAGE_ONLY else out for dtype, out in pairs]
            with table.active():
                results = run_legalised(resident, tuple(map(table.encode, feeds)), outs)
            return tuple(map(table.decode, results, self.result_dtypes))

        return run
