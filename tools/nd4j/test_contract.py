"""The five classes that our op contract is modelled on, for every pair of dtypes.

ND4J does not promote. It casts the second operand to the dtype of the first, and a loaded node does
the same. Our own ops promote as docs/using-ops.md says, and Java must get that from our files.
"""

import contextlib
import itertools

import ml_dtypes
import mpmath
import numpy as np
import pytest
from nd4j_pack import Recording, assert_agree, is_float

import samediff
from nd4j import graphs
from nd4j.case import Fault, native
from nd4j.cases.pairwise import FLOOR_DIV, HALF_BITS, MOD_GRADIENT
from nd4j.cases.pairwise_gradients import BACKWARD, add_in_java, gradients
from nd4j.jvm import DATA_TYPES, JavaError, data_type, java, to_numpy
from samediff import math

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


def _quotient(x, y):
    return x / y if is_float(x) else np.trunc(x / y)


# By the name in a file: Java's method, and the value by NumPy for two operands of one dtype.
OPS = {
    "add": ("math.add", np.add),
    "subtract": ("math.sub", np.subtract),
    "reversesubtract": ("math.rsub", lambda x, y: y - x),
    "multiply": ("math.mul", np.multiply),
    "divide": ("math.div", _quotient),
    "reversedivide": ("math.rdiv", lambda x, y: _quotient(y, x)),
    "divide_no_nan": ("math.DivideNoNan", _quotient),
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
_DIVISIONS = {"divide", "reversedivide", "divide_no_nan", "floordiv", "floormod", "truncatediv"}


def _operands(a, b):
    """No divisor is 0 in any dtype, since that kills the JVM, and no power overflows."""
    x, y = np.array([7.5, -3.5, 2, 1.25]), np.array([2.25, 2, 3.5, 1.25])
    return {"x": (abs(x) if a.kind == "u" else x).astype(a), "y": y.astype(b)}


def _tolerance(*arrays):
    """A few roundings in the narrowest float type."""
    return max((4 * float(ml_dtypes.finfo(x.dtype).eps) for x in arrays if is_float(x)), default=0)


def _expected(name, x, y, dtype):
    """With both operands cast to `dtype` first. A bool counts as 0 or 1."""
    working = "int8" if dtype.kind == "b" else dtype
    result = OPS[name][1](*(v.astype(dtype).astype(working) for v in (x, y)))
    return result if name in COMPARISONS else result.astype(dtype)


def _is_rejected(name, a, b, *, in_graph):
    """Whether Java refuses these dtypes by design."""
    if name == "reversedivide" and a.kind == "b":
        return True
    if name in COMPARISONS or (in_graph and name in ("maximum", "minimum", "tf_atan2")):
        return a != b
    return (b.kind == "b" and name in _DIVISIONS) or (name == "Pow" and "b" in (a.kind, b.kind))


def _is_unsafe(name, a, b):
    """With the faults below, Java goes past the end of an array, or divides an integer by 0."""
    if name == "tf_atan2":
        return a != b and (a.name, b.name) != ("float64", "int64")
    if name == "reversedivide":
        return b.itemsize < a.itemsize
    return name == "truncatediv" and _fault(name, a, b)


def _fault(name, a, b):
    if name == "tf_atan2" and a != b:
        return ATAN2_BITS
    if name == "reversedivide" and a != b:
        return RDIV_BITS
    if (a.name, b.name) == ("float16", "uint16"):
        return UINT16_BITS
    return FLOOR_DIV if name == "floordiv" and a.kind == "i" else None


def _may_throw(fault):
    return contextlib.suppress(JavaError) if fault else contextlib.nullcontext()


def _judge(ledger, direction, op, theirs, expected, tolerance, fault):
    """Java must agree, or else have this fault."""
    is_right = theirs is not None and graphs.agrees(theirs, expected, tolerance)
    if fault and not is_right:
        ledger.found_wrong(op, fault)
    else:
        assert is_right, f"{op}: {theirs} against {expected}"
        ledger.agreed(direction, op)


def _java_graph(feeds):
    sd = java.SameDiff.create()
    return sd, [sd.placeHolder(k, data_type(x.dtype), list(x.shape)) for k, x in feeds.items()]


def _our_graph(feeds, backend):
    sd = samediff.SameDiff(backend=backend)
    return sd, [sd.placeholder(name, x.dtype, x.shape) for name, x in feeds.items()]


def _execute(name, inputs, outputs=()):
    op = java.DynamicCustomOp.builder(name).addInputs(list(inputs))
    op = op.addOutputs(list(outputs)) if outputs else op
    return list(map(to_numpy, java.Nd4j.exec(op.build())))


def _through_java(sd, feeds, names, folder):
    sd.save(folder / "ours.fb", outputs=names)
    return graphs.run_in_java(java.SameDiff.load(folder / "ours.fb", False), feeds, names)


def _record(ledger, name, sd, feeds, outputs, tolerance, folder, backend):
    sd.save(folder / "theirs.fb", False)
    file = (folder / "theirs.fb").read_bytes()
    recording = Recording(f"contract-{name}", file, feeds, outputs, tolerance=tolerance)
    recording.replay(folder, backend)
    ledger.agreed("from Java", name, recording, in_java=False)


@pairs
def test_arithmetic_from_java(a, b, tmp_path, backend, ledger):
    feeds = _operands(a, b)
    sd, inputs = _java_graph(feeds)
    names = [name for name in OPS if not _is_rejected(name, a, b, in_graph=True)]
    for name in names:
        native(sd, name, inputs)[0].rename(f"{name}_result")
    is_declared_float = b in FLOATS and a not in FLOATS
    arrays, outputs = {k: java.array(x) for k, x in feeds.items()}, {}
    for name in names:
        key, theirs = f"{name}_result", None
        dtype = b if is_declared_float and name != "Pow" else a
        outputs[key] = _expected(name, *feeds.values(), dtype)
        if _is_unsafe(name, a, b):
            continue
        fault = FIRST_DTYPE if dtype != a else _fault(name, a, b)
        with _may_throw(fault):
            theirs = graphs.run_in_java(sd, arrays, [key])
        expected = {key: outputs[key]}
        _judge(ledger, "from Java", OPS[name][0], theirs, expected, _tolerance(outputs[key]), fault)
    _record(
        ledger, f"{a}-{b}", sd, feeds, outputs, _tolerance(*outputs.values()), tmp_path, backend
    )


@pairs
def test_arithmetic_on_arrays(a, b, ledger):
    """Our op gives Java's result once its operands are cast as Java casts them."""
    x, y = _operands(a, b).values()
    arrays = java.array(x), java.array(y)
    for name, (op, _) in OPS.items():
        if _is_rejected(name, a, b, in_graph=False) or _is_unsafe(name, a, b):
            continue
        expected, fault, theirs = {name: _expected(name, x, y, a)}, _fault(name, a, b), None
        with _may_throw(fault):
            theirs = {name: _execute(name, arrays)[0]}
        tolerance = _tolerance(expected[name])
        _judge(ledger, "on arrays", op, theirs, expected, tolerance, fault)
        if a == b and a.kind != "b" and name not in ("mod", "truncatediv"):
            assert_agree(
                {name: samediff.get_op(name)(x, y).astype(theirs[name].dtype)}, expected, tolerance
            )


def _promoted(a, b):
    """The table of docs/using-ops.md. None is an error."""
    floats = [x for x in (a, b) if x in FLOATS]
    if len(floats) == 1 or a == b:
        return (*floats, a)[0]
    if floats:
        return np.dtype("float64" if 8 in (a.itemsize, b.itemsize) else "float32")
    return None if is_float(np.zeros((), np.promote_types(a, b))) else np.promote_types(a, b)


def _our_dtype(name, a, b):
    dtype = _promoted(a, b)
    if name in ("divide", "reversedivide", "divide_no_nan", "tf_atan2"):
        return dtype if dtype in FLOATS and dtype is not None else np.dtype("float64")
    if a.kind == b.kind == "b" and name in (*_DIVISIONS, "mod", "Pow"):
        return np.dtype("int8")
    return None if a.kind == b.kind == "b" and "subtract" in name else dtype


def _our_value(name, x, y, dtype):
    """Two of our ops mean what C's do, for floats too."""
    own = {"mod": np.fmod, "truncatediv": lambda x, y: np.trunc(x / y)}
    if name in own:
        return own[name](x.astype(dtype), y.astype(dtype)).astype(dtype)
    return _expected(name, x, y, dtype)


@pairs
def test_arithmetic_to_java(a, b, tmp_path, backend, ledger):
    feeds, expected = _operands(a, b), {}
    sd, inputs = _our_graph(feeds, backend)
    for name in OPS:
        if (dtype := _our_dtype(name, a, b)) is None:
            with pytest.raises(samediff.DTypeError):
                samediff.get_op(name)(*inputs)
        else:
            samediff.get_op(name)(*inputs).rename(f"{name}_result")
            expected[f"{name}_result"] = _our_value(name, *feeds.values(), dtype)
    ours, theirs = (
        sd.output(feeds, list(expected)),
        _through_java(sd, feeds, list(expected), tmp_path),
    )
    for key, x in expected.items():
        assert_agree(ours, {key: x}, _tolerance(x))
        assert_agree(theirs, {key: x}, _tolerance(x))
        ledger.agreed("to Java", OPS[key.removesuffix("_result")][0])


@pytest.mark.parametrize("dtype", [x for x in DTYPES if x.kind != "b"], ids=str)
@pytest.mark.parametrize("target", ["new", "x", "y"])
def test_given_outputs(dtype, target, ledger):
    """The output may be either input."""
    for name, (op, _) in OPS.items():
        is_same = dtype in FLOATS or name not in (*_DIVISIONS, "tf_atan2") or name == "floormod"
        if (
            not is_same
            or name in ("mod", "truncatediv")
            or (name in COMPARISONS and target != "new")
        ):
            continue
        ours = _operands(dtype, dtype)
        expected = {target: _expected(name, *ours.values(), dtype)}
        ours["new"] = np.zeros_like(expected[target])
        theirs = {key: java.array(x) for key, x in ours.items()}
        _execute(name, [theirs["x"], theirs["y"]], [theirs[target]])
        assert samediff.get_op(name)(ours["x"], ours["y"], out=ours[target]) is ours[target]
        tolerance = _tolerance(ours[target])
        assert_agree(ours, expected, tolerance)
        assert_agree({key: to_numpy(x) for key, x in theirs.items()}, ours, tolerance)
        ledger.agreed("on arrays, with given outputs", op)


@pytest.mark.parametrize(
    "out", [np.zeros(3, "f4"), np.zeros(3, "i8"), np.zeros(2), np.zeros((2, 3))]
)
def test_both_reject_an_output_of_another_type(out):
    with pytest.raises(JavaError, match="execution failed"):
        _execute("add", [np.ones(3), np.ones(3)], [out])
    with pytest.raises(samediff.SameDiffError):
        math.add(np.ones(3), np.ones(3), out=out)


_BACKWARD = {name: ours for name, (ours, _) in BACKWARD.items() if ours}


def _backward_feeds(a, b):
    return _operands(a, b) | {"eps": np.array([0.5, 2, -1, 1.5], _promoted(a, b))}


def _named(name, results):
    return dict(zip((f"{name}_x", f"{name}_y"), results, strict=True))


@pytest.mark.parametrize("b", FLOATS, ids=str)
@pytest.mark.parametrize("a", FLOATS, ids=str)
def test_backward_ops_from_java(a, b, tmp_path, backend, ledger):
    """Each gradient has the dtype of its operand."""
    feeds, outputs = _backward_feeds(a, b), {}
    sd, inputs = _java_graph(feeds)
    tolerance = _tolerance(*feeds.values())
    for name, ours in _BACKWARD.items():
        if name == "SquaredDifferenceBpOp" and a != b:
            other, operands = _java_graph(feeds)
            with pytest.raises(JavaError, match="must be the same"):
                add_in_java(other, name, operands)
            continue
        expected = _named(name, gradients(name, *feeds.values()))
        for key, x in _named(name, add_in_java(sd, name, inputs)).items():
            x.rename(key)
        is_mixed = a != b and name not in ("AddBpOp", "FloorDivBpOp")
        fault = MOD_GRADIENT if "Mod" in name else MIXED_BACKWARD if is_mixed else None
        in_graph = on_arrays = None
        with _may_throw(fault):
            in_graph = graphs.run_in_java(sd, feeds, expected)
        with _may_throw(fault):
            on_arrays = _named(name, _execute(ours.name, feeds.values()))
        for direction, theirs in (("from Java", in_graph), ("on arrays", on_arrays)):
            _judge(ledger, direction, f"math.{name}", theirs, expected, tolerance, fault)
        outputs |= expected
    _record(ledger, f"backward-{a}-{b}", sd, feeds, outputs, tolerance, tmp_path, backend)


@pairs
def test_backward_ops_to_java(a, b, tmp_path, backend, ledger):
    """Java's own take only floats. Ours take integers too, and the files must say the same."""
    feeds = _operands(a, b) | {"eps": np.array([1, 2, 3, 2], b)}
    sd, inputs = _our_graph(feeds, backend)
    if not (a in FLOATS and b in FLOATS):
        with pytest.raises(JavaError):
            _execute("add_bp", feeds.values())
    if "b" in (a.kind, b.kind) or _promoted(a, b) is None:
        with pytest.raises(samediff.DTypeError):
            math.add_bp(*inputs)
        return
    names = [
        x.rename(key).name
        for name, ours in _BACKWARD.items()
        for key, x in _named(name, ours(*inputs)).items()
    ]
    ours = sd.output(feeds, names)
    assert [x.dtype for x in ours.values()] == [a, b] * len(_BACKWARD)
    assert_agree(_through_java(sd, feeds, names, tmp_path), ours, _tolerance(*feeds.values()))
    for name in _BACKWARD:
        ledger.agreed("to Java", f"math.{name}")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_divide_no_nan(dtype, tmp_path, backend, ledger):
    """Every pair of these."""
    tiny = ml_dtypes.finfo(dtype).smallest_normal
    special = np.array([0, -0.0, 1.5, -2, tiny, np.inf, -np.inf, np.nan], dtype)
    feeds = dict(zip("xy", map(np.ravel, np.meshgrid(special, special)), strict=True))
    with np.errstate(all="ignore"):
        expected = np.where(feeds["y"] == 0, np.zeros((), dtype), feeds["x"] / feeds["y"])
    theirs, inputs = _java_graph(feeds)
    java.DivideNoNan(theirs, *inputs).outputVariable().rename("z")
    ours, inputs = _our_graph(feeds, backend)
    math.divide_no_nan(*inputs).rename("z")
    for found in (_through_java(ours, feeds, ["z"], tmp_path), ours.output(feeds, ["z"])):
        assert found["z"].dtype == dtype
        np.testing.assert_array_equal(found["z"].astype(float), expected.astype(float))
    ledger.agreed("to Java", "math.DivideNoNan")
    for direction, found in (
        ("from Java", graphs.run_in_java(theirs, feeds, ["z"])),
        ("on arrays", {"z": _execute("divide_no_nan", feeds.values())[0]}),
    ):
        fault = HALF_BITS if dtype.itemsize == 2 else None
        _judge(ledger, direction, "math.DivideNoNan", found, {"z": expected}, 0, fault)
    _record(ledger, f"divide_no_nan-{dtype}", theirs, feeds, {"z": expected}, 0, tmp_path, backend)


def test_the_gradient_of_divide_no_nan_at_zero(tmp_path, backend, ledger):
    feeds = {"x": np.array([3.0, 3, 0]), "y": np.array([2.0, 0, 0])}
    expected = {"x": np.array([0.5, 0, 0]), "y": np.array([-0.75, 0, 0])}
    sd, inputs = _java_graph(feeds)
    java.DivideNoNan(sd, *inputs).outputVariable().sum().rename("loss")
    sd.save(tmp_path / "theirs.fb", False)
    file = (tmp_path / "theirs.fb").read_bytes()
    recording = Recording("contract-divide_no_nan", file, feeds, {"loss": np.array(1.5)}, expected)
    recording.replay(tmp_path, backend)
    ledger.agreed("from Java", "math.DivideNoNan", recording)
    for theirs in graphs.gradients_in_java(sd, feeds, feeds).values():
        assert np.isfinite(theirs).tolist() == [True, False, False]
    ledger.found_wrong("math.DivideNoNan", NAN_GRADIENT)


_SHAPE_OP = "samediff.BroadcastDynamicShape"
_SHAPES = [([2, 1, 3], [4, 1]), ([3], [2, 1]), ([1], [5]), ([1, 0], [3, 1]), ([], [2, 3])]


def _shape_graphs(x, y, backend):
    feeds = {"x": x, "y": y}
    theirs, inputs = _java_graph(feeds)
    java.BroadcastDynamicShape(theirs, *inputs).outputVariable().rename("z")
    ours, inputs = _our_graph(feeds, backend)
    samediff.broadcast_dynamic_shape(*inputs).rename("z")
    return feeds, theirs, ours


@pytest.mark.parametrize(("a", "b"), list(itertools.product(["int32", "int64"], repeat=2)))
@pytest.mark.parametrize(("x", "y"), _SHAPES, ids=str)
def test_broadcast_dynamic_shape(x, y, a, b, tmp_path, backend, ledger):
    feeds, theirs, ours = _shape_graphs(np.array(x, a), np.array(y, b), backend)
    expected = {"z": np.array(np.broadcast_shapes(x, y), np.promote_types(a, b))}
    assert_agree(ours.output(feeds, ["z"]), expected, 0)
    assert_agree(_through_java(ours, feeds, ["z"], tmp_path), expected, 0)
    ledger.agreed("to Java", _SHAPE_OP)
    # Java takes only two shapes of one dtype.
    if a == b:
        assert_agree({"z": _execute("broadcast_dynamic_shape", feeds.values())[0]}, expected, 0)
        outputs = {"z": expected["z"].astype("int32")}
        assert_agree(graphs.run_in_java(theirs, feeds, ["z"]), outputs, 0)
        ledger.agreed("from Java", _SHAPE_OP)
        _record(ledger, f"shapes-{x}-{y}-{a}", theirs, feeds, outputs, 0, tmp_path, backend)


def test_broadcast_dynamic_shape_of_large_sizes(tmp_path, backend, ledger):
    feeds, theirs, ours = _shape_graphs(np.int64([2**33, 1]), np.int64([1, 2]), backend)
    assert _through_java(ours, feeds, ["z"], tmp_path)["z"].tolist() == [2**33, 2]
    assert graphs.run_in_java(theirs, feeds, ["z"])["z"].tolist() != [2**33, 2]
    ledger.found_wrong(_SHAPE_OP, NARROW_SHAPE)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize(
    ("x", "y"), [([2, 3], [4]), ([2, 3], [2, 4]), ([3], [4]), ([0], [2])], ids=str
)
def test_both_reject_shapes_that_do_not_broadcast(x, y, dtype, tmp_path, backend):
    feeds, theirs, ours = _shape_graphs(np.array(x, dtype), np.array(y, dtype), backend)
    theirs.save(tmp_path / "theirs.fb", False)
    for sd in (ours, samediff.load(tmp_path / "theirs.fb", backend=backend)):
        with pytest.raises(samediff.SameDiffError, match="broadcast"):
            sd.output(feeds, ["z"])
    with pytest.raises(JavaError, match="broadcast_dynamic_shape"):
        graphs.run_in_java(theirs, feeds, ["z"])
    with pytest.raises(JavaError, match="broadcast_dynamic_shape"):
        _through_java(ours, feeds, ["z"], tmp_path)


def test_zeta_checks_dtypes_as_java_does(backend):
    for a, b in PAIRS:
        feeds = _operands(a, b)
        (sd, theirs), (_, ours) = _java_graph(feeds), _our_graph(feeds, backend)
        is_allowed = a == b and a in FLOATS
        with contextlib.nullcontext() if is_allowed else pytest.raises(JavaError, match="datatype"):
            assert java["custom.Zeta"](sd, *theirs).outputVariable().dataType() == data_type(a)
        with contextlib.nullcontext() if is_allowed else pytest.raises(samediff.DTypeError):
            assert math.zeta(*ours).dtype == a


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_zeta_against_mpmath(dtype, tmp_path, backend, ledger):
    """Each element to a relative tolerance, since they span many powers of ten."""
    grid = np.meshgrid([1.0625, 1.5, 2, 3.5, 6], [0.25, 1, 2.5, 4])
    feeds = {key: x.ravel().astype(dtype) for key, x in zip("xq", grid, strict=True)}
    exact = np.array([float(mpmath.zeta(x, q)) for x, q in zip(*map(np.ravel, grid), strict=True)])
    theirs, inputs = _java_graph(feeds)
    java["custom.Zeta"](theirs, *inputs).outputVariable().rename("z")
    ours, inputs = _our_graph(feeds, backend)
    math.zeta(*inputs).rename("z")
    one, tolerance = {"z": np.ones_like(exact)}, _tolerance(feeds["x"])
    for found in (ours.output(feeds, ["z"]), _through_java(ours, feeds, ["z"], tmp_path)):
        assert_agree({"z": found["z"].astype(float) / exact}, one, tolerance)
    ratio = {"z": graphs.run_in_java(theirs, feeds, ["z"])["z"].astype(float) / exact}
    fault = ZETA_NAN if dtype.itemsize == 2 else None
    _judge(ledger, "from Java", "math.Zeta", ratio, one, tolerance, fault)
    outputs = {"z": exact.astype(dtype)}
    _record(ledger, f"zeta-{dtype}", theirs, feeds, outputs, tolerance, tmp_path, backend)


@pytest.mark.parametrize(("x", "q"), [(1, 1), (2, 0), (2, -1), (2, -1.5), (3, -2.5)])
def test_zeta_where_java_rejects_it(x, q):
    """Java wants x above 1 and q above 0."""
    operands = np.array([x], float), np.array([q], float)
    with pytest.raises(JavaError, match="execution failed"):
        _execute("zeta", operands)
    expected = np.inf if q % 1 == 0 else float(mpmath.zeta(x, q).real)
    np.testing.assert_allclose(math.zeta(*operands), expected, rtol=1e-13)


def test_zeta_at_infinity(ledger):
    operands = np.array([np.inf, 2]), np.array([2, np.inf])
    assert math.zeta(*operands).tolist() == [0, 0]
    assert np.isnan(_execute("zeta", operands)).all()
    ledger.found_wrong("math.Zeta", ZETA_NAN)
