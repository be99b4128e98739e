"""Where each format keeps its codes and scales. This is all that the kernels know of a format.

The expressions are for one row. A kernel evaluates them with a row in each lane.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from samediff.compiler.loop_ir.expr import Expr
from samediff.core.dtypes import FLOAT16, FLOAT32, INT32, UINT16, UINT32, DType
from samediff.primitives.blocks import N_BITS, BlockFormat

_NIBBLES = 0x0F0F0F0F


class Code(NamedTuple):
    """The value at `position` in its block is coded in `bits` bits of a word, from `shift` up.

    A code of 5 to 7 bits has a byte to itself.
    """

    position: int
    word: Expr
    shift: int
    bits: int
    is_signed: bool = False


class Run(NamedTuple):
    """Consecutive values, each (code - zero) * scale + minimum. A block's runs are all alike."""

    codes: list[Code]
    scale: Expr
    zero: Expr | int | None = None
    minimum: Expr | None = None


def _word(offset: int) -> Expr:
    return Expr("unit", UINT32, detail=(0, offset, UINT32))


def _number(offset: int, dtype: DType = FLOAT16, plane: int = 0) -> Expr:
    return Expr("unit", FLOAT32, detail=(plane, offset, dtype))


def _floats(x: Expr) -> Expr:
    return x.bits_as(INT32).to(FLOAT32)


def _fields(words: Iterable[Expr], first: int, shift: int = 0, bits: int = 8) -> list[Code]:
    """A code from each byte of the words, in order."""
    return [
        Code(first + 4 * number + byte, word, 8 * byte + shift, bits)
        for number, word in enumerate(words)
        for byte in range(4)
    ]


def _words(offset: int, count: int) -> list[Expr]:
    return [_word(offset + 4 * number) for number in range(count)]


def _four_bits(offset: int) -> list[Code]:
    return [
        code
        for number, word in enumerate(_words(offset, 4))
        for half in range(2)
        for code in _fields([word], 16 * half + 4 * number, 4 * half, 4)
    ]


def _quads(offset: int) -> list[Expr]:
    """The 32 nibbles of 16 bytes, in order, with a byte for each."""
    words = _words(offset, 4)
    return [(word >> shift) & _NIBBLES for shift in (0, 4) for word in words]


def _five_bits(offset: int) -> list[Code]:
    # The product moves bit i of a nibble to bit 4 of byte i.
    high = _word(offset)
    fifths = ((((high >> 4 * number) & 15) * 0x02040810) & 0x10101010 for number in range(8))
    return _fields(map(Expr.__or__, _quads(offset + 4), fifths), 0, bits=5)


def _six_bit_scales(group: int, codes: list[Code]) -> Run:
    def unpacked(offset: int, nibble: int) -> Expr:
        byte = _word(offset) >> 8 * (group % 4)
        if group < 4:
            return _floats(byte & 63)
        return _floats((_word(12) >> 8 * (group % 4) + 4 * nibble) & 15 | (byte >> 2) & 48)

    return Run(codes, _number(0) * unpacked(4, 0), None, -(_number(2) * unpacked(8, 1)))


def _two_bits(offset: int, group: int) -> list[Expr]:
    """The words whose bytes have a group's 16 codes in their lowest two bits."""
    words = _words(offset + 32 * (group // 8) + 16 * (group % 2), 4)
    return [x >> 2 * (group // 2 % 4) for x in words]


def _byte(offset: int) -> Expr:
    """A word that starts with this byte."""
    return _word(offset // 4 * 4) >> 8 * (offset % 4)


def _q2_k(group: int) -> Run:
    scale, minimum = (_floats((_byte(group) >> shift) & 15) for shift in (0, 4))
    codes = _fields(_two_bits(16, group), 16 * group, bits=2)
    return Run(codes, _number(80) * scale, None, -(_number(82) * minimum))


def _q3_k(group: int) -> Run:
    quads = (
        low & 0x03030303 | _moved(high, group // 2, 2) & 0x04040404
        for low, high in zip(_two_bits(32, group), _words(16 * (group % 2), 4), strict=True)
    )
    low, high = _byte(96 + group % 8) >> 4 * (group // 8), _byte(104 + group % 4) >> group // 4 * 2
    scale = _floats(low & 15 | (high & 3) << 4) - 32
    return Run(_fields(quads, 16 * group, bits=3), _number(108) * scale, 4)


def _q4_k(group: int) -> Run:
    words = (x >> 4 * (group % 2) for x in _words(16 + 32 * (group // 2), 8))
    return _six_bit_scales(group, _fields(words, 32 * group, bits=4))


def _q5_k(group: int) -> Run:
    pairs = zip(_words(48 + 32 * (group // 2), 8), _words(16, 8), strict=True)
    quads = (
        (low >> 4 * (group % 2)) & _NIBBLES | _moved(high, group, 4) & 0x10101010
        for low, high in pairs
    )
    return _six_bit_scales(group, _fields(quads, 32 * group, bits=5))


def _q6_k(group: int) -> Run:
    half, quarter, start = group // 8, group // 2 % 4, 16 * (group % 2)
    lows = _words(64 * half + 32 * (quarter % 2) + start, 4)
    quads = (
        (low >> 4 * (quarter // 2)) & _NIBBLES | _moved(high, 2 * quarter, 4) & 0x30303030
        for low, high in zip(lows, _words(128 + 32 * half + start, 4), strict=True)
    )
    scale = (_word(192 + group // 4 * 4) << 24 - 8 * (group % 4)).bits_as(INT32) >> 24
    return Run(_fields(quads, 16 * group, bits=6), _number(208) * scale.to(FLOAT32), 32)


def _moved(word: Expr, source: int, target: int) -> Expr:
    return word >> source - target if source > target else word << target - source


def _levels(offset: int, first: int, scale: Expr) -> Run:
    return Run(_fields((Expr("levels", UINT32, [x]) for x in _quads(offset)), first), scale, 128)


def _iq4_xs(group: int) -> Run:
    high = _number(2, UINT16).to(INT32).bits_as(UINT32) >> 2 * group
    scale = _floats((_word(4) >> 4 * group) & 15 | (high & 3) << 4) - 32
    return _levels(8 + 16 * group, 32 * group, _number(0) * scale)


def _q8_0() -> list[Run]:
    return [Run([code._replace(is_signed=True) for code in _fields(_words(2, 8), 0)], _number(0))]


_GGML: dict[str, Callable[[], Iterable[Run]]] = {
    "q4_0": lambda: [Run(_four_bits(2), _number(0), 8)],
    "q4_1": lambda: [Run(_four_bits(4), _number(0), None, _number(2))],
    "q5_0": lambda: [Run(_five_bits(2), _number(0), 16)],
    "q5_1": lambda: [Run(_five_bits(4), _number(0), None, _number(2))],
    "q8_0": _q8_0,
    "iq4_nl": lambda: [_levels(2, 0, _number(0))],
    "iq4_xs": lambda: map(_iq4_xs, range(8)),
    "q2_k": lambda: map(_q2_k, range(16)),
    "q3_k": lambda: map(_q3_k, range(16)),
    "q4_k": lambda: map(_q4_k, range(8)),
    "q5_k": lambda: map(_q5_k, range(8)),
    "q6_k": lambda: map(_q6_k, range(16)),
}


def runs_of(format: BlockFormat, others: Iterable[DType]) -> list[Run]:
    """A block's runs, in order. `others` are the dtypes of the planes after the first."""
    if format.name != N_BITS:
        return list(_GGML[format.name]())
    scale, *zeros = (_number(0, dtype, plane) for plane, dtype in enumerate(others, 1))
    bits, words = format.bits, _words(0, format.size // 4)
    codes = [Code(at, words[at * bits // 32], at * bits % 32, bits) for at in range(format.length)]
    return [Run(codes, scale, zeros[0] if zeros else 2 ** (bits - 1))]
