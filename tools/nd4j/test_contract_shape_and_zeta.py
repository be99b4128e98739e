"""`BroadcastDynamicShape` and `Zeta`, two of the classes that our op contract is modelled on."""

import contextlib
import itertools

import mpmath
import numpy as np
import pytest
from nd4j_pack import assert_agree

import samediff
from nd4j import graphs
from nd4j.contract import (
    FLOATS,
    NARROW_SHAPE,
    PAIRS,
    ZETA_NAN,
    execute,
    java_graph,
    judge,
    operands_of,
    our_graph,
    record,
    through_java,
    tolerance_for,
)
from nd4j.jvm import JavaError, data_type, java
from samediff import math

_SHAPE_OP = "samediff.BroadcastDynamicShape"
_SHAPES = [([2, 1, 3], [4, 1]), ([3], [2, 1]), ([1], [5]), ([1, 0], [3, 1]), ([], [2, 3])]


def _shape_graphs(x, y, backend):
    feeds = {"x": x, "y": y}
    theirs, inputs = java_graph(feeds)
    java.BroadcastDynamicShape(theirs, *inputs).outputVariable().rename("z")
    ours, inputs = our_graph(feeds, backend)
    samediff.broadcast_dynamic_shape(*inputs).rename("z")
    return feeds, theirs, ours


@pytest.mark.parametrize(("a", "b"), list(itertools.product(["int32", "int64"], repeat=2)))
@pytest.mark.parametrize(("x", "y"), _SHAPES, ids=str)
def test_broadcast_dynamic_shape(x, y, a, b, tmp_path, backend, ledger):
    feeds, theirs, ours = _shape_graphs(np.array(x, a), np.array(y, b), backend)
    expected = {"z": np.array(np.broadcast_shapes(x, y), np.promote_types(a, b))}
    assert_agree(ours.output(feeds, ["z"]), expected, 0)
    assert_agree(through_java(ours, feeds, ["z"], tmp_path), expected, 0)
    ledger.agreed("to Java", _SHAPE_OP)
    # Java takes only two shapes of one dtype.
    if a == b:
        assert_agree({"z": execute("broadcast_dynamic_shape", feeds.values())[0]}, expected, 0)
        outputs = {"z": expected["z"].astype("int32")}
        assert_agree(graphs.run_in_java(theirs, feeds, ["z"]), outputs, 0)
        ledger.agreed("from Java", _SHAPE_OP)
        record(ledger, f"shapes-{x}-{y}-{a}", theirs, feeds, outputs, 0, tmp_path, backend)


def test_broadcast_dynamic_shape_of_large_sizes(tmp_path, backend, ledger):
    feeds, theirs, ours = _shape_graphs(np.int64([2**33, 1]), np.int64([1, 2]), backend)
    assert through_java(ours, feeds, ["z"], tmp_path)["z"].tolist() == [2**33, 2]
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
        through_java(ours, feeds, ["z"], tmp_path)


def test_zeta_checks_dtypes_as_java_does(backend):
    for a, b in PAIRS:
        feeds = operands_of(a, b)
        (sd, theirs), (_, ours) = java_graph(feeds), our_graph(feeds, backend)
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
    theirs, inputs = java_graph(feeds)
    java["custom.Zeta"](theirs, *inputs).outputVariable().rename("z")
    ours, inputs = our_graph(feeds, backend)
    math.zeta(*inputs).rename("z")
    one, tolerance = {"z": np.ones_like(exact)}, tolerance_for(feeds["x"])
    for found in (ours.output(feeds, ["z"]), through_java(ours, feeds, ["z"], tmp_path)):
        assert_agree({"z": found["z"].astype(float) / exact}, one, tolerance)
    ratio = {"z": graphs.run_in_java(theirs, feeds, ["z"])["z"].astype(float) / exact}
    fault = ZETA_NAN if dtype.itemsize == 2 else None
    judge(ledger, "from Java", "math.Zeta", ratio, one, tolerance, fault)
    outputs = {"z": exact.astype(dtype)}
    record(ledger, f"zeta-{dtype}", theirs, feeds, outputs, tolerance, tmp_path, backend)


@pytest.mark.parametrize(("x", "q"), [(1, 1), (2, 0), (2, -1), (2, -1.5), (3, -2.5)])
def test_zeta_where_java_rejects_it(x, q):
    """Java wants x above 1 and q above 0."""
    operands = np.array([x], float), np.array([q], float)
    with pytest.raises(JavaError, match="execution failed"):
        execute("zeta", operands)
    expected = np.inf if q % 1 == 0 else float(mpmath.zeta(x, q).real)
    np.testing.assert_allclose(math.zeta(*operands), expected, rtol=1e-13)


def test_zeta_at_infinity(ledger):
    operands = np.array([np.inf, 2]), np.array([2, np.inf])
    assert math.zeta(*operands).tolist() == [0, 0]
    assert np.isnan(execute("zeta", operands)).all()
    ledger.found_wrong("math.Zeta", ZETA_NAN)
