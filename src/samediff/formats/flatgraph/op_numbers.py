"""The type and number by which the Java library finds an op. This package reads ops by name."""

from __future__ import annotations

import functools

from samediff.formats.flatgraph.schema import OpType

# The legacy ops that are written. Every other name is that of a custom op.
_NUMBERS = {
    OpType.TRANSFORM_FLOAT: "sqrt 1 rsqrt 3",
    OpType.TRANSFORM_SAME: (
        "abs 0 sign 1 neg 3 cube 6 Reciprocal 11 square 12 cas 13 ceil 17 floor 18"
    ),
    OpType.TRANSFORM_BOOL: "isinf 1 isnan 2 isfinite 3",
    OpType.TRANSFORM_STRICT: (
        "hardtanhderivative 5 softsignderivative 7 cos 22 exp 23 log 24 sigmoid 26 sin 27 "
        "softplus 28 tanh 29 acos 30 asin 31 atan 32 hardtanh 33 softsign 34 hard_sigmoid 36 "
        "rational_tanh 37 rectified_tanh 38 sinh 39 cosh 40 tan 41 selu 42 swish 43 log1p 44 "
        "erf 45 acosh 46 asinh 47 rint 48 logsigmoid 49 erfc 50 expm1 51 atanh 52 gelu 53"
    ),
    OpType.REDUCE_FLOAT: (
        "reduce_mean 0 amean 1 reduce_norm1 2 reduce_norm2 3 reduce_normmax 4 reduce_sqnorm 7"
    ),
    OpType.REDUCE_SAME: "reduce_sum 0 reduce_max 1 reduce_min 2 reduce_prod 3 asum 4 amax 5 amin 6",
    OpType.REDUCE_LONG: "countNonZero 0 countZero 1",
    OpType.REDUCE_BOOL: "any 0 all 1",
    OpType.SCALAR: "leakyrelu 35 replace_nans 37 relu 39 relu6 40 step 41",
    OpType.REDUCE_3: (
        "manhattan 0 euclidean 1 cosinesimilarity 2 dot 3 cosinedistance 5 jaccarddistance 6"
    ),
    OpType.SUMMARYSTATS: "var 0 std 1",
    OpType.RANDOM: (
        "distribution_uniform 0 distribution_gaussian 6 distribution_bernoulli 7 "
        "distribution_binomial 8 distribution_lognormal 10 distribution_truncated 11"
    ),
    OpType.LOGIC: "switch 30 merge 60 loop_cond 70 next_iteration 80 exit 90 enter 100",
}
_LEGACY = {
    name: (kind, int(number))
    for kind, listed in _NUMBERS.items()
    for name, number in zip(listed.split()[::2], listed.split()[1::2], strict=True)
}
# Java has a synonym for these, and the hash is that of the name that libnd4j declares.
_DECLARED = {"ClipByValue": "clipbyvalue", "randomnormal": "random_normal", "zeroslike": "zeros_as"}
_WORD = 2**64


def type_and_number(name: str) -> tuple[OpType, int]:
    return _LEGACY.get(name) or (OpType.CUSTOM, _hash(_DECLARED.get(name, name)))


@functools.cache
def _hash(name: str) -> int:
    """libnd4j's hash of a name, in which each character counts as two bytes."""
    table, value = _hash_table(), 0xBB40E64DA205B064
    for character in name.encode():
        for byte in (character, 0):
            value = (value * 7664345821815920749 % _WORD) ^ table[byte]
    return value - _WORD if value >= _WORD // 2 else value


@functools.cache
def _hash_table() -> list[int]:
    table, x = [], 0x544B2FBACAAF1684
    for _ in range(256):
        for _ in range(31):
            x ^= x >> 7
            x ^= (x << 11) % _WORD
            x ^= x >> 10
        table.append(x)
    return table
