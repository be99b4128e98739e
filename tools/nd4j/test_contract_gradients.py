"""The backward ops of arithmetic, and `DivideNoNan`, against Java's for each dtype."""

import ml_dtypes
import numpy as np
import pytest
from nd4j_pack import Recording, assert_agree

import samediff
from nd4j import graphs
from nd4j.cases.pairwise import HALF_BITS, MOD_GRADIENT
from nd4j.cases.pairwise_gradients import BACKWARD, add_in_java, gradients
from nd4j.contract import (
    FLOATS,
    MIXED_BACKWARD,
    NAN_GRADIENT,
    execute,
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
from nd4j.jvm import JavaError, java
from samediff import math

_BACKWARD = {name: ours for name, (ours, _) in BACKWARD.items() if ours}


def _backward_feeds(a, b):
    return operands_of(a, b) | {"eps": np.array([0.5, 2, -1, 1.5], promoted(a, b))}


def _named(name, results):
    return dict(zip((f"{name}_x", f"{name}_y"), results, strict=True))


@pytest.mark.parametrize("b", FLOATS, ids=str)
@pytest.mark.parametrize("a", FLOATS, ids=str)
def test_backward_ops_from_java(a, b, tmp_path, backend, ledger):
    """Each gradient has the dtype of its operand."""
    feeds, outputs = _backward_feeds(a, b), {}
    sd, inputs = java_graph(feeds)
    tolerance = tolerance_for(*feeds.values())
    for name, ours in _BACKWARD.items():
        if name == "SquaredDifferenceBpOp" and a != b:
            other, operands = java_graph(feeds)
            with pytest.raises(JavaError, match="must be the same"):
                add_in_java(other, name, operands)
            continue
        expected = _named(name, gradients(name, *feeds.values()))
        for key, x in _named(name, add_in_java(sd, name, inputs)).items():
            x.rename(key)
        is_mixed = a != b and name not in ("AddBpOp", "FloorDivBpOp")
        fault = MOD_GRADIENT if "Mod" in name else MIXED_BACKWARD if is_mixed else None
        in_graph = on_arrays = None
        with may_throw(fault):
            in_graph = graphs.run_in_java(sd, feeds, expected)
        with may_throw(fault):
            on_arrays = _named(name, execute(ours.name, feeds.values()))
        for direction, theirs in (("from Java", in_graph), ("on arrays", on_arrays)):
            judge(ledger, direction, f"math.{name}", theirs, expected, tolerance, fault)
        outputs |= expected
    record(ledger, f"backward-{a}-{b}", sd, feeds, outputs, tolerance, tmp_path, backend)


@pairs
def test_backward_ops_to_java(a, b, tmp_path, backend, ledger):
    """Java's own take only floats. Ours take integers too, and the files must say the same."""
    feeds = operands_of(a, b) | {"eps": np.array([1, 2, 3, 2], b)}
    sd, inputs = our_graph(feeds, backend)
    if not (a in FLOATS and b in FLOATS):
        with pytest.raises(JavaError):
            execute("add_bp", feeds.values())
    if "b" in (a.kind, b.kind) or promoted(a, b) is None:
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
    assert_agree(through_java(sd, feeds, names, tmp_path), ours, tolerance_for(*feeds.values()))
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
    theirs, inputs = java_graph(feeds)
    java.DivideNoNan(theirs, *inputs).outputVariable().rename("z")
    ours, inputs = our_graph(feeds, backend)
    math.divide_no_nan(*inputs).rename("z")
    for found in (through_java(ours, feeds, ["z"], tmp_path), ours.output(feeds, ["z"])):
        assert found["z"].dtype == dtype
        np.testing.assert_array_equal(found["z"].astype(float), expected.astype(float))
    ledger.agreed("to Java", "math.DivideNoNan")
    for direction, found in (
        ("from Java", graphs.run_in_java(theirs, feeds, ["z"])),
        ("on arrays", {"z": execute("divide_no_nan", feeds.values())[0]}),
    ):
        fault = HALF_BITS if dtype.itemsize == 2 else None
        judge(ledger, direction, "math.DivideNoNan", found, {"z": expected}, 0, fault)
    record(ledger, f"divide_no_nan-{dtype}", theirs, feeds, {"z": expected}, 0, tmp_path, backend)


def test_the_gradient_of_divide_no_nan_at_zero(tmp_path, backend, ledger):
    feeds = {"x": np.array([3.0, 3, 0]), "y": np.array([2.0, 0, 0])}
    expected = {"x": np.array([0.5, 0, 0]), "y": np.array([-0.75, 0, 0])}
    sd, inputs = java_graph(feeds)
    java.DivideNoNan(sd, *inputs).outputVariable().sum().rename("loss")
    sd.save(tmp_path / "theirs.fb", False)
    file = (tmp_path / "theirs.fb").read_bytes()
    recording = Recording("contract-divide_no_nan", file, feeds, {"loss": np.array(1.5)}, expected)
    recording.replay(tmp_path, backend)
    ledger.agreed("from Java", "math.DivideNoNan", recording)
    for theirs in graphs.gradients_in_java(sd, feeds, feeds).values():
        assert np.isfinite(theirs).tolist() == [True, False, False]
    ledger.found_wrong("math.DivideNoNan", NAN_GRADIENT)
