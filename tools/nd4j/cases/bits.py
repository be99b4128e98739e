"""Bitwise ops, casts, and the limits of a dtype."""

import ml_dtypes
import numpy as np

import samediff
from nd4j.case import Case, Fault, native, uniform
from nd4j.cases.transforms import EMPTY, ours_only
from nd4j.jvm import data_type
from samediff import bitwise, math

SIGNED, COUNTS = np.int64([[-100, -1, 1], [77, 5, -7]]), np.int64([1, 3, 7])

ROTATES_SIGN = Fault(
    "bitRotl bitRotr leftShiftCyclic rightShiftCyclic bitShiftRotl bitShiftRotr",
    "They rotate copies of the sign bit into a negative integer.",
    "The int32 -100 rotated left by 1 gives -1 rather than -199.",
)
COUNTS_SIGN = Fault(
    "bitsHammingDistance",
    "It extends the sign of a narrow integer to 64 bits before it counts.",
    "The int8 values -1 and 0 differ in 64 bits rather than 8.",
)
CASTS = Fault(
    "castTo",
    "It takes a uint16 for the bits of a float16, and the bfloat16 -0 for true.",
    "The uint16 1 becomes 6e-8.",
)
LEAST = Fault(
    "minMax",
    "The minimum of float16, float32, float64 and int64 is a positive number.",
    "It is 1 for int64 and 1.2e-38 for float32, but the lowest value for int32 and bfloat16.",
)


def _binary(op, ours, label, *inputs, **settings):
    space, method = op.split(".")

    def theirs(sd, *x):
        return getattr(getattr(sd, space)(), method)(*x)

    return Case(op, label, inputs, theirs, lambda sd, *x: ours(*x), **settings)


def _rotated(direction):
    def rotate(x, count):
        pattern, up = x.view("u4"), (direction * count % 32).astype("u4")
        return (pattern << up | pattern >> (32 - up)).view("i4")

    return rotate


_OPS = {
    "bitwise.and": bitwise.and_,
    "bitwise.or": bitwise.or_,
    "bitwise.xor": bitwise.xor,
    "bitwise.leftShift": bitwise.left_shift,
    "bitwise.rightShift": bitwise.right_shift,
}
_SYNONYMS = {
    "bitwise.bitShift": bitwise.bit_shift,
    "bitwise.bitShiftRight": bitwise.bit_shift_right,
    "math.bitShift": math.bit_shift,
    "math.bitShiftRight": math.bit_shift_right,
}
_ROTATIONS = {
    "bitwise.bitRotl": (bitwise.bit_rotl, 1),
    "bitwise.bitRotr": (bitwise.bit_rotr, -1),
    "bitwise.leftShiftCyclic": (bitwise.left_shift_cyclic, 1),
    "bitwise.rightShiftCyclic": (bitwise.right_shift_cyclic, -1),
    "math.bitShiftRotl": (math.bit_shift_rotl, 1),
    "math.bitShiftRotr": (math.bit_shift_rotr, -1),
}


def _as(dtype, *arrays):
    return [x.astype(dtype) for x in arrays]


CASES = [
    _binary(op, ours, dtype, *_as(dtype, SIGNED, COUNTS))
    for ops, dtypes in ((_OPS, ("int8", "int32", "int64", "uint16")), (_SYNONYMS, ("int32",)))
    for op, ours in ops.items()
    for dtype in dtypes
]
for _op, (_ours, _direction) in _ROTATIONS.items():
    _wrong = {"fault": ROTATES_SIGN, "expected": _rotated(_direction)}
    CASES += [
        _binary(_op, _ours, "uint8", *_as("u1", SIGNED, COUNTS)),
        _binary(_op, _ours, "int64", abs(SIGNED), COUNTS * 9),
        _binary(_op, _ours, "negative", *_as("i4", SIGNED, COUNTS), **_wrong),
    ]
# For these counts ND4J's result depends on the processor.
_BEYOND = np.int64([[8, 32, 64], [-1, 70, 2]])
for _name in ("leftShift", "rightShift", "leftShiftCyclic", "rightShiftCyclic"):
    _op = f"bitwise.{_name}"
    _ours = _OPS.get(_op) or _ROTATIONS[_op][0]
    for _dtype in ("int8", "int32", "int64", "uint8", "uint32", "uint64"):
        CASES += [ours_only(_op, f"beyond-{_dtype}", _ours, *_as(_dtype, SIGNED, _BEYOND))]
    CASES += [
        ours_only(_op, f"by-{n}", lambda x, f=_ours, n=n: f(x, n), SIGNED.astype("i4"))
        for n in (3, 33)
    ]
_HAMMING = "bitwise.bitsHammingDistance", bitwise.bits_hamming_distance
CASES += [
    _binary(*_HAMMING, "int64", SIGNED, SIGNED * 3 + 50),
    _binary(*_HAMMING, "uint8", *_as("u1", SIGNED, SIGNED * 3)),
    _binary(
        *_HAMMING,
        "negative",
        *_as("i1", SIGNED, abs(SIGNED)),
        fault=COUNTS_SIGN,
        expected=lambda x, y: np.bitwise_count((x ^ y).view("u1")).sum(dtype="i8"),
    ),
    ours_only(_HAMMING[0], "broadcast", _HAMMING[1], *_as("i4", SIGNED, COUNTS)),
    ours_only("bitwise.and", "bool", bitwise.and_, SIGNED > 0, COUNTS > 2),
]
CASES += [
    ours_only("bitwise.ToggleBits", x, bitwise.toggle_bits, SIGNED.astype(x))
    for x in ("int8", "int64", "uint16", "bool")
]
CASES += [
    Case(
        f"op.{name}",
        "in-place-flag",
        _as("i4", SIGNED, COUNTS),
        lambda sd, *x, name=name: native(sd, name, x, bools=[False]),
    )
    for name in ("shift_bits", "bitwise_xor")
]
CASES += [
    Case(
        "bitwise.CompareAndBitpack",
        x.dtype.name,
        [x, np.asarray(0, x.dtype)],
        lambda sd, *x: native(sd, "compare_and_bitpack", x),
        lambda sd, *x: bitwise.compare_and_bitpack(*x),
    )
    for x in (uniform(3, 16, dtype="f4"), uniform(2, 8).astype("i4"))
]


def _cast(x, dtype, **settings):
    return Case(
        "samediff.castTo",
        f"{x.dtype}-{np.dtype(dtype)}-{x.size}",
        [x],
        lambda sd, x: sd.castTo(x, data_type(dtype)),
        lambda sd, x: samediff.cast_to(x, dtype),
        **settings,
    )


def _bitcast(x, dtype, code):
    return Case(
        "samediff.BitCast",
        f"{x.dtype}-{dtype}",
        [x],
        lambda sd, x: native(sd, "bitcast", [x], ints=[code]),
        lambda sd, x: samediff.bitcast(x, dtype),
    )


_FRACTIONS, _LARGE = np.float64([0, 0.4, 1.5, 2.75, 100.9]), np.int64([0, -3, 300, 2**53 + 1])
_BFLOAT16 = ml_dtypes.bfloat16
_TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", _BFLOAT16]
CASES += [_cast(_FRACTIONS, x, differentiable=x == "f8") for x in _TYPES]
CASES += [_cast(_LARGE, x) for x in ("?", "i1", "u2", "i4", "u8", "f4", "f8")]
CASES += [_cast(_LARGE.astype(x), "f4") for x in ("?", "u1", "u4", "u8")]
CASES += [
    _cast(np.float32([-1.5, -0.25, 2.5]), "i4"),
    _cast(np.float32([-1.5, -0.25, 2.5]), "f8"),
    _cast(EMPTY, "i4"),
    _cast(np.uint16([1, 300]), "f2", fault=CASTS, expected=lambda x: x.astype("f2")),
    _cast(np.array([-0.0, 2], _BFLOAT16), "?", fault=CASTS, expected=lambda x: x != 0),
    ours_only("samediff.castTo", "factor", lambda x: x.astype("i4").astype("f8") * x, _FRACTIONS),
    _bitcast(np.float32([[1, -2], [3, 4.5], [5, 6]]), "int32", 9),
    _bitcast(np.float32([1, -2, 3]), "uint8", 11),
    _bitcast(np.int32([[1, -2], [3, 4], [5, 6]]), "int64", 10),
    _bitcast(np.int16([15360, -16384]), "float16", 3),
]
# For these ND4J's result depends on the processor.
_OUT_OF_RANGE = np.float32([-1.5, 300, 1e10, -1e30, np.inf, np.nan])
CASES += [
    ours_only("samediff.castTo", f"saturated-{x}", lambda y, x=x: y.astype(x), _OUT_OF_RANGE)
    for x in ("uint8", "int32", "int64", "uint64")
]


def _limit(dtype, code, is_greatest, **settings):
    label = f"{dtype}-{'max' if is_greatest else 'min'}"
    return Case(
        "op.min_max_datatype", label, [], lambda sd: sd.minMax(code, is_greatest), **settings
    )


for _dtype, _code in {"bool": 1, "int8": 7, "int32": 9, "uint8": 11, "bfloat16": 17}.items():
    CASES += [_limit(_dtype, _code, 0), _limit(_dtype, _code, 1)]
for _dtype, _code in {"float16": 3, "float32": 5, "float64": 6, "int64": 10}.items():
    _lowest = np.asarray((np.iinfo if _dtype == "int64" else np.finfo)(_dtype).min, _dtype)
    CASES += [
        _limit(_dtype, _code, 0, fault=LEAST, expected=lambda x=_lowest: x),
        _limit(_dtype, _code, 1),
    ]

UNTRIED = dict.fromkeys(
    ["bitwise.ToggleBits", "op.toggle_bits"],
    "Java cannot add it to a graph, since it does not know how many outputs it has.",
)
