"""The integers of protobuf and LevelDB."""

from __future__ import annotations

from samediff.core.errors import FormatError


def read_varints(content: bytes, start: int, count: int) -> tuple[list[int], int]:
    """`count` numbers of seven bits a byte, and the position after them."""
    numbers, number, shift = [], 0, 0
    for position in range(start, min(len(content), start + 10 * count)):
        number, shift = number | (content[position] & 0x7F) << shift, shift + 7
        if content[position] < 0x80:
            numbers.append(number)
            number = shift = 0
            if len(numbers) == count:
                return numbers, position + 1
    raise FormatError("a number in it is cut short")
