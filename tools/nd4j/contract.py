"""What the tests of the op contract share: ND4J's dtype rules, its faults, and small graphs."""

import contextlib
import itertools

import ml_dtypes
import numpy as np
import pytest
from nd4j_pack import Recording, is_float

import samediff
from nd4j import graphs
from nd4j.case import Fault
from nd4j.cases.pairwise import FLOOR_DIV
from nd4j.jvm import DATA_TYPES, JavaError, data_type, java, to_numpy

FIRST_DTYPE = Fault(
    "math.add math.sub math.mul math.div",
    "In a graph, arithmetic on an integer or a bool and then a float throws.",
    "The graph declares a float result, and the kernel gives one of the first operand's dtype.",
)
UINT16_BITS = Fault(
    "math.add math.sub math.mul math.div",
    "Beside a float16, a uint16 operand is taken for the bits of a float16.",
    "3.5 + 2 gives 3.5.",
)
RDIV_BITS = Fault(
    "math.rdiv",
    "A second operand of another dtype is not cast: its bytes are read as the first one's dtype, "
    "or it throws.",
    "The int32 2 divided by the float32 2 gives 1e-45.",
)
ATAN2_BITS = Fault(
    "math.atan2",
    "On arrays of two dtypes, it computes in the second and gives those bytes as the first.",
    "With a float64 and an int64, atan2(7.5, 2) gives 5e-324, whose bits are those of 1.",
)
MIXED_BACKWARD = Fault(
    "math.SubBpOp math.RSubBpOp math.MulBpOp math.DivBpOp math.RDivBpOp",
    "For operands of two float dtypes they throw.",
    "The forward ops take such operands, and the class declares a gradient in each one's dtype.",
)
NAN_GRADIENT = Fault(
    "math.DivideNoNan",
    "The gradient is not finite where the divisor is 0.",
    "It is that of plain division, though the result is 0 there for every x.",
)
NARROW_SHAPE = Fault(
    "samediff.BroadcastDynamicShape",
    "In a graph the result is int32 even for int64 shapes, so a size from 2^31 on is wrong.",
    "TensorFlow's BroadcastArgs keeps int64, and so does the same op on arrays.",
)
ZETA_NAN = Fault(
    "math.Zeta",
    "It gives NaN for an infinite operand, and for half floats.",
    "zeta(2, 1) is 1.645, and zeta(2, q) falls to 0 as q grows.",
)

DTYPES = [x for x in DATA_TYPES if x.kind != "T"]
FLOATS = [x for x in DTYPES if "float" in x.name]
PAIRS = list(itertools.product(DTYPES, DTYPES))
pairs = pytest.mark.parametrize(("a", "b"), PAIRS, ids=[f"{a}-{b}" for a, b in PAIRS])


def quotient(x, y):
    return x / y if is_float(x) else np.trunc(x / y)


# By the name in a file: Java's method, and the value by NumPy for two operands of one dtype.
OPS = {
    "add": ("math.add", np.add),
    "subtract": ("math.sub", np.subtract),
    "reversesubtract": ("math.rsub", lambda x, y: y - x),
    "multiply": ("math.mul", np.multiply),
    "divide": ("math.div", quotient),
    "reversedivide": ("math.rdiv", lambda x, y: quotient(y, x)),
    "divide_no_nan": ("math.DivideNoNan", quotient),
    "truncatediv": ("op.truncatediv", lambda x, y: np.trunc(np.trunc(x) / np.trunc(y))),
    "floordiv": ("math.floorDiv", np.floor_divide),
    "floormod": ("math.floorMod", np.mod),
    "mod": ("math.mod", lambda x, y: np.mod(x, y) if is_float(x) else np.fmod(x, y)),
    "Pow": ("math.pow", lambda x, y: x.astype(float) ** y.astype(float)),
    "squaredsubtract": ("math.squaredDifference", lambda x, y: (x - y) * (x - y)),
    "maximum": ("math.max", np.maximum),
    "minimum": ("math.min", np.minimum),
    "tf_atan2": ("math.atan2", lambda x, y: np.arctan2(x.astype(float), y.astype(float))),
}
COMPARISONS = {
    "equals": ("samediff.eq", np.equal),
    "not_equals": ("samediff.neq", np.not_equal),
    "less": ("samediff.lt", np.less),
    "less_equal": ("samediff.lte", np.less_equal),
    "greater": ("samediff.gt", np.greater),
    "greater_equal": ("samediff.gte", np.greater_equal),
}
OPS |= COMPARISONS
DIVISIONS = {"divide", "reversedivide", "divide_no_nan", "floordiv", "floormod", "truncatediv"}


def operands_of(a, b):
    """No divisor is 0 in any dtype, since that kills the JVM, and no power overflows."""
    x, y = np.array([7.5, -3.5, 2, 1.25]), np.array([2.25, 2, 3.5, 1.25])
    return {"x": (abs(x) if a.kind == "u" else x).astype(a), "y": y.astype(b)}


def tolerance_for(*arrays):
    """A few roundings in the narrowest float type."""
    return max((4 * float(ml_dtypes.finfo(x.dtype).eps) for x in arrays if is_float(x)), default=0)


def expected_of(name, x, y, dtype):
    """With both operands cast to `dtype` first. A bool counts as 0 or 1."""
    working = "int8" if dtype.kind == "b" else dtype
    result = OPS[name][1](*(v.astype(dtype).astype(working) for v in (x, y)))
    return result if name in COMPARISONS else result.astype(dtype)


def is_rejected(name, a, b, *, in_graph):
    """Whether Java refuses these dtypes by design."""
    if name == "reversedivide" and a.kind == "b":
        return True
    if name in COMPARISONS or (in_graph and name in ("maximum", "minimum", "tf_atan2")):
        return a != b
    return (b.kind == "b" and name in DIVISIONS) or (name == "Pow" and "b" in (a.kind, b.kind))


def is_unsafe(name, a, b):
    """With the faults below, Java goes past the end of an array, or divides an integer by 0."""
    if name == "tf_atan2":
        return a != b and (a.name, b.name) != ("float64", "int64")
    if name == "reversedivide":
        return b.itemsize < a.itemsize
    return name == "truncatediv" and fault_of(name, a, b)


def fault_of(name, a, b):
    if name == "tf_atan2" and a != b:
        return ATAN2_BITS
    if name == "reversedivide" and a != b:
        return RDIV_BITS
    if (a.name, b.name) == ("float16", "uint16"):
        return UINT16_BITS
    return FLOOR_DIV if name == "floordiv" and a.kind == "i" else None


def may_throw(fault):
    return contextlib.suppress(JavaError) if fault else contextlib.nullcontext()


def judge(ledger, direction, op, theirs, expected, tolerance, fault):
    """Java must agree, or else have this fault."""
    is_right = theirs is not None and graphs.agrees(theirs, expected, tolerance)
    if fault and not is_right:
        ledger.found_wrong(op, fault)
    else:
        assert is_right, f"{op}: {theirs} against {expected}"
        ledger.agreed(direction, op)


def java_graph(feeds):
    sd = java.SameDiff.create()
    return sd, [sd.placeHolder(k, data_type(x.dtype), list(x.shape)) for k, x in feeds.items()]


def our_graph(feeds, backend):
    sd = samediff.SameDiff(backend=backend)
    return sd, [sd.placeholder(name, x.dtype, x.shape) for name, x in feeds.items()]


def execute(name, inputs, outputs=()):
    op = java.DynamicCustomOp.builder(name).addInputs(list(inputs))
    op = op.addOutputs(list(outputs)) if outputs else op
    return list(map(to_numpy, java.Nd4j.exec(op.build())))


def through_java(sd, feeds, names, folder):
    sd.save(folder / "ours.fb", outputs=names)
    return graphs.run_in_java(java.SameDiff.load(folder / "ours.fb", False), feeds, names)


def record(ledger, name, sd, feeds, outputs, tolerance, folder, backend):
    sd.save(folder / "theirs.fb", False)
    file = (folder / "theirs.fb").read_bytes()
    recording = Recording(f"contract-{name}", file, feeds, outputs, tolerance=tolerance)
    recording.replay(folder, backend)
    ledger.agreed("from Java", name, recording, in_java=False)


def promoted(a, b):
    """The table of docs/using-ops.md. None is an error."""
    floats = [x for x in (a, b) if x in FLOATS]
    if len(floats) == 1 or a == b:
        return (*floats, a)[0]
    if floats:
        return np.dtype("float64" if 8 in (a.itemsize, b.itemsize) else "float32")
    return None if is_float(np.zeros((), np.promote_types(a, b))) else np.promote_types(a, b)
