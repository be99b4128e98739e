"""Operations on the bits of integers and bools."""

from samediff.graph_api import hints as _hints
from samediff.ops.bits import (
    bit_rotl,
    bit_rotl as left_shift_cyclic,
    bit_rotr,
    bit_rotr as right_shift_cyclic,
    bits_hamming_distance,
    compare_and_bitpack,
    left_shift,
    left_shift as bit_shift,
    right_shift,
    right_shift as bit_shift_right,
)
from samediff.ops.logic import (
    bitwise_and as and_,
    bitwise_or as or_,
    bitwise_xor as xor,
    toggle_bits,
)

__all__ = [
    "and_",
    "bit_rotl",
    "bit_rotr",
    "bit_shift",
    "bit_shift_right",
    "bits_hamming_distance",
    "compare_and_bitpack",
    "left_shift",
    "left_shift_cyclic",
    "or_",
    "right_shift",
    "right_shift_cyclic",
    "toggle_bits",
    "xor",
]

_hints.add_to_namespace(__name__)
