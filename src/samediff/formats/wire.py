"""The encoding of protobuf (protobuf.dev/programming-guides/encoding), and LevelDB's integers."""

from __future__ import annotations

from collections.abc import Iterator

from samediff.core.errors import FormatError

VARINT, DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


def read_varints(content: bytes, start: int, count: int) -> tuple[list[int], int]:
    """Read `count` varints. Returns them and the position after them."""
    numbers, number, shift = [], 0, 0
    for position in range(start, min(len(content), start + 10 * count)):
        number, shift = number | (content[position] & 0x7F) << shift, shift + 7
        if content[position] < 0x80:
            numbers.append(number)
            number = shift = 0
            if len(numbers) == count:
                return numbers, position + 1
    raise FormatError("a number in it is cut short")


def fields(content: bytes, message: range) -> Iterator[tuple[int, int, range]]:
    """Yield each field's offset, tag and value span. The last span may overrun the message."""
    start = message.start
    while start < message.stop:
        (tag,), at = read_varints(content, start, 1)
        if tag & 7 in (VARINT, DELIMITED):
            (length,), at = read_varints(content, at, 1)
            end = at + length * (tag & 7 == DELIMITED)
        elif tag & 7 in _FIXED_BYTES:
            end = at + _FIXED_BYTES[tag & 7]
        else:
            raise FormatError("a field is of an unknown kind")
        yield start, tag, range(at, end)
        start = end


def missing_bytes(content: bytes) -> int:
    """How far the last field of a message runs past its end."""
    try:
        return max(x.stop for _, _, x in fields(content, range(len(content)))) - len(content)
    except FormatError:
        return 0
