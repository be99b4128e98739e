"""A pytest plugin that has kernels written for x86 features that this processor may lack.

CLAIMED_FEATURES lists them. LLVM still compiles for this processor, and the few instructions that
kernels name are spelled out as Intel's manual defines them.
"""

import os

from samediff.backends.llvm.builder import Code
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors

_CLAIMED = os.environ["CLAIMED_FEATURES"].split(",")
_has, _call = Target.has, Code.call


def _parts(code, operand, count, extension):
    """The first, the second and so on of each `count` neighbouring lanes, as int32."""
    kind, x = operand
    lanes, _, scalar = kind.strip("<>").split()
    vec = Vectors(code, int(lanes) // count)
    parts = (vec.shuffle(kind, x, "poison", range(i, int(lanes), count)) for i in range(count))
    return vec, [code.let(f"{extension} {vec.of(scalar)} {x} to {vec.of('i32')}") for x in parts]


def _dot(code, a, b, count, extension, total="zeroinitializer"):
    (vec, left), (_, right) = _parts(code, a, count, extension), _parts(code, b, count, "sext")
    kind = vec.of("i32")
    for x, y in zip(left, right, strict=True):
        total = code.let(f"add {kind} {total}, {code.let(f'mul {kind} {x}, {y}')}")
    return total


def _in_halves(code, returns, name, operands):
    """These work on each 256 bits by themselves."""
    lanes, _, scalar = returns.strip("<>").split()
    half, results = f"<{int(lanes) // 2} x {scalar}>", []
    for start in 0, 32:
        order = range(start, start + 32)
        halves = [Vectors(code, 32).shuffle(kind, x, "poison", order) for kind, x in operands]
        results.append(_call(code, half, name, *(("<32 x i8>", x) for x in halves)))
    return Vectors(code, 1).shuffle(half, *results, range(int(lanes)))


def _emulated(code, returns, name, *operands):
    if "vpdpbusd" in name:
        return _dot(code, *operands[1:], 4, "zext", operands[0][1])
    if "pmaddw.d.512" in name:
        return _dot(code, *operands, 2, "sext")
    narrower = {"pmaddubs.w.512": "pmadd.ub.sw", "pshuf.b.512": "pshuf.b"}
    if short := narrower.get(name.removeprefix("llvm.x86.avx512.")):
        return _in_halves(code, returns, f"llvm.x86.avx2.{short}", operands)
    return _call(code, returns, name, *operands)


def _claims(target, feature):
    is_optional = feature.startswith("avx512") or feature == "avxvnni"
    return feature in _CLAIMED if is_optional else _has(target, feature)


Target.has, Code.call = _claims, _emulated
