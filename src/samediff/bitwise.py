"""Operations on the bits of integers and bools."""

from samediff.ops.logic import (
    bitwise_and as and_,
    bitwise_or as or_,
    bitwise_xor as xor,
    toggle_bits,
)

__all__ = ["and_", "or_", "toggle_bits", "xor"]
