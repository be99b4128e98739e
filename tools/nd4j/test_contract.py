"""The five classes that our op contract is modelled on, for every pair of dtypes.

ND4J does not promote. It casts the second operand to the dtype of the first, and a loaded node does
the same. Our own ops promote as docs/using-ops.md says, and Java must get that from our files.
"""

import numpy as np
import pytest
from nd4j_pack import assert_agree

import samediff
from nd4j import graphs
from nd4j.case import native
from nd4j.contract import (
    COMPARISONS,
    DIVISIONS,
    DTYPES,
    FIRST_DTYPE,
    FLOATS,
    OPS,
    execute,
    expected_of,
    fault_of,
    is_rejected,
    is_unsafe,
    java_graph,
    judge,
    may_throw,
    operands_of,
    our_graph,
    pairs,
    promoted,
    record,
    through_java,
    tolerance_for,
)
from nd4j.jvm import JavaError, java, to_numpy
from samediff import math


@pairs
def test_arithmetic_from_java(a, b, tmp_path, backend, ledger):
    feeds = operands_of(a, b)
    sd, inputs = java_graph(feeds)
    names = [name for name in OPS if not is_rejected(name, a, b, in_graph=True)]
    for name in names:
        native(sd, name, inputs)[0].rename(f"{name}_result")
    is_declared_float = b in FLOATS and a not in FLOATS
    arrays, outputs = {k: java.array(x) for k, x in feeds.items()}, {}
    for name in names:
        key, theirs = f"{name}_result", None
        dtype = b if is_declared_float and name != "Pow" else a
        outputs[key] = expected_of(name, *feeds.values(), dtype)
        if is_unsafe(name, a, b):
            continue
        fault = FIRST_DTYPE if dtype != a else fault_of(name, a, b)
        with may_throw(fault):
            theirs = graphs.run_in_java(sd, arrays, [key])
        expected = {key: outputs[key]}
        judge(
            ledger, "from Java", OPS[name][0], theirs, expected, tolerance_for(outputs[key]), fault
        )
    record(
        ledger, f"{a}-{b}", sd, feeds, outputs, tolerance_for(*outputs.values()), tmp_path, backend
    )


@pairs
def test_arithmetic_on_arrays(a, b, ledger):
    """Our op gives Java's result once its operands are cast as Java casts them."""
    x, y = operands_of(a, b).values()
    arrays = java.array(x), java.array(y)
    for name, (op, _) in OPS.items():
        if is_rejected(name, a, b, in_graph=False) or is_unsafe(name, a, b):
            continue
        expected, fault, theirs = {name: expected_of(name, x, y, a)}, fault_of(name, a, b), None
        with may_throw(fault):
            theirs = {name: execute(name, arrays)[0]}
        tolerance = tolerance_for(expected[name])
        judge(ledger, "on arrays", op, theirs, expected, tolerance, fault)
        if a == b and a.kind != "b" and name not in ("mod", "truncatediv"):
            assert_agree(
                {name: samediff.get_op(name)(x, y).astype(theirs[name].dtype)}, expected, tolerance
            )


def _our_dtype(name, a, b):
    dtype = promoted(a, b)
    if name in ("divide", "reversedivide", "divide_no_nan", "tf_atan2"):
        return dtype if dtype in FLOATS and dtype is not None else np.dtype("float64")
    if a.kind == b.kind == "b" and name in (*DIVISIONS, "mod", "Pow"):
        return np.dtype("int8")
    return None if a.kind == b.kind == "b" and "subtract" in name else dtype


def _our_value(name, x, y, dtype):
    """Two of our ops mean what C's do, for floats too."""
    own = {"mod": np.fmod, "truncatediv": lambda x, y: np.trunc(x / y)}
    if name in own:
        return own[name](x.astype(dtype), y.astype(dtype)).astype(dtype)
    return expected_of(name, x, y, dtype)


@pairs
def test_arithmetic_to_java(a, b, tmp_path, backend, ledger):
    feeds, expected = operands_of(a, b), {}
    sd, inputs = our_graph(feeds, backend)
    for name in OPS:
        if (dtype := _our_dtype(name, a, b)) is None:
            with pytest.raises(samediff.DTypeError):
                samediff.get_op(name)(*inputs)
        else:
            samediff.get_op(name)(*inputs).rename(f"{name}_result")
            expected[f"{name}_result"] = _our_value(name, *feeds.values(), dtype)
    ours, theirs = (
        sd.output(feeds, list(expected)),
        through_java(sd, feeds, list(expected), tmp_path),
    )
    for key, x in expected.items():
        assert_agree(ours, {key: x}, tolerance_for(x))
        assert_agree(theirs, {key: x}, tolerance_for(x))
        ledger.agreed("to Java", OPS[key.removesuffix("_result")][0])


@pytest.mark.parametrize("dtype", [x for x in DTYPES if x.kind != "b"], ids=str)
@pytest.mark.parametrize("target", ["new", "x", "y"])
def test_given_outputs(dtype, target, ledger):
    """The output may be either input."""
    for name, (op, _) in OPS.items():
        is_same = dtype in FLOATS or name not in (*DIVISIONS, "tf_atan2") or name == "floormod"
        if (
            not is_same
            or name in ("mod", "truncatediv")
            or (name in COMPARISONS and target != "new")
        ):
            continue
        ours = operands_of(dtype, dtype)
        expected = {target: expected_of(name, *ours.values(), dtype)}
        ours["new"] = np.zeros_like(expected[target])
        theirs = {key: java.array(x) for key, x in ours.items()}
        execute(name, [theirs["x"], theirs["y"]], [theirs[target]])
        assert samediff.get_op(name)(ours["x"], ours["y"], out=ours[target]) is ours[target]
        tolerance = tolerance_for(ours[target])
        assert_agree(ours, expected, tolerance)
        assert_agree({key: to_numpy(x) for key, x in theirs.items()}, ours, tolerance)
        ledger.agreed("on arrays, with given outputs", op)


@pytest.mark.parametrize(
    "out", [np.zeros(3, "f4"), np.zeros(3, "i8"), np.zeros(2), np.zeros((2, 3))]
)
def test_both_reject_an_output_of_another_type(out):
    with pytest.raises(JavaError, match="execution failed"):
        execute("add", [np.ones(3), np.ones(3)], [out])
    with pytest.raises(samediff.SameDiffError):
        math.add(np.ones(3), np.ones(3), out=out)
