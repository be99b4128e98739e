"""TensorFlow graphs: files, names, control flow, lists, and ops that are not supported."""

import json

import numpy as np
import pytest
from exporting import exported
from numpy.testing import assert_allclose, assert_array_equal
from tensorflow_files import BOOL, F64, I32, Model

import samediff
from samediff.cli import main
from samediff.core.errors import ExecutionError, FormatError, UnsupportedError

X = np.array([[0.5, -1.0], [2.0, 0.25], [-0.75, 1.5]])
W = np.array([[0.3, -0.6], [0.8, 0.4]])

TEXT = """
# Fields that we do not read are passed over.
node { name: "y" op: "Mul" input: "x" input: "parts:1" device: "/cpu:0" }
node { name: "parts" op: "Unpack" input: "c" attr { key: "num" value { i: 2 } } }
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_HALF } }
       attr { key: "shape" value { shape { dim { size: -1 } } } } }
node { name: "c" op: "Const" attr { key: "value" value { tensor { dtype: DT_HALF
       tensor_shape { dim { size: 2 } dim { size: 2 } } half_val: 15360 half_val: 16384 } } } }
"""


@pytest.fixture
def m():
    return Model()


def test_text_is_recognised_and_names_are_kept(tmp_path, backend):
    (tmp_path / "graph").write_text(TEXT)
    sd = samediff.load(tmp_path / "graph", backend=backend)
    assert (sd.inputs, sd.outputs, sd["x"].shape) == (["x"], ["y"], (None,))
    got = sd.output({"x": [3, 4]}, ["y", "parts", "parts:1"])
    assert [x.tolist() for x in got.values()] == [[6, 8], [1, 2], [2, 2]]
    assert got["y"].dtype == "float16"


def test_bytes_that_tensorflow_wrote(tmp_path):
    # tf.constant([1, -2], name="c"), serialised by TensorFlow 2.22.
    (tmp_path / "g").write_bytes(
        bytes.fromhex(
            "0a360a01631205436f6e73742a0b0a056474797065120230032a1d0a0576616c7565121442120803"
            "120412020802220801000000feffffff220308aa13"
        )
    )
    assert samediff.load(tmp_path / "g")["c"].value.tolist() == [1, -2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('node { name: "a" op: "Neg" input: "b" }', "no node has that name"),
        ('node { name: "a" op: "Neg" input: "a" }', "depends on itself"),
        ('node { name: "a" op: "NoOp" } node { name: "a" op: "NoOp" }', "two nodes"),
        ('node { name: "a" op: "Switch" }', "has 0 inputs"),
        ('node { name: "a" op: "Const" }', "'value' is missing"),
        (TEXT.replace("parts:1", "parts:2"), "no output 2"),
        (TEXT.replace("half_val: 15360", 'tensor_content: "abc"'), "3 bytes"),
        (TEXT[:-20], "not a valid TensorFlow graph"),
    ],
)
def test_a_malformed_graph_is_refused(tmp_path, text, message):
    (tmp_path / "g.pbtxt").write_text(text)
    with pytest.raises(FormatError, match=message):
        samediff.load(tmp_path / "g.pbtxt")


def test_a_long_chain_needs_no_recursion(m, tmp_path):
    x = m.input("x", ())
    for i in range(1500):
        x = m("Neg", x, name=f"n{i}")
    assert m.load(tmp_path).output({"x": 2.0}, "n1498")["n1498"] == -2


def test_an_empty_shape_is_any_shape_in_an_old_graph(m, tmp_path):
    m("Neg", m.input("x", ()))
    assert m.load(tmp_path)["x"].shape == ()
    m.proto.versions.producer = 21
    assert m.load(tmp_path)["x"].shape is None


def test_nested_branches_run_only_the_side_that_is_taken(m, tmp_path, backend):
    x, i = m.input("x", (None,)), m.input("i", (), I32)

    def inner(_, x, i):
        def picked(pivot, x, i):
            return [m("GatherV2", x, i, m.const(0, pivot))]

        def fixed(pivot, *_):
            return [m.const(7.0, pivot, name="seven")]

        return m.cond(m("Less", i, m("Size", x)), [x, i], picked, fixed)

    m.cond(m("GreaterEqual", i, 0), [x, i], inner, lambda _, x, i: [m("Sum", x, 0)], name="y")
    m("Identity", "y:1", name="side")
    sd = m.load(tmp_path, backend)
    got = [sd.output({"x": [1.0, 2.0], "i": i}, ["y", "side"]) for i in (1, 9, -5)]
    assert [(x["y"], x["side"]) for x in got] == [(2, 1), (7, 1), (3, 0)]
    assert sd.calculate_gradients({"x": [1.0], "i": 9}, ["seven"], loss="y")["seven"] == 1


def test_the_results_of_a_branch_share_one_random_draw(m, tmp_path):
    def drawn(pivot):
        draw = m("RandomUniform", m.const(np.int32([4]), pivot), dtype=F64)
        return [draw, m("Neg", draw)]

    test = m.input("test", (), BOOL)
    a, b = m.cond(test, [], drawn, lambda pivot: [m.const(np.ones(4), pivot)] * 2)
    got = m.load(tmp_path).output({"test": True}, [a, b])
    assert_array_equal(got[a], -got[b])


def test_an_integer_switch_and_a_case(m, tmp_path):
    x, i = m.input("x", ()), m.input("i", (), I32)
    ops = ["Neg", "Square", "Exp"]
    switch = m("_SwitchN", x, i, num_outs=3)
    m("Merge", *(m(ops[k], f"{switch}:{k}") for k in (2, 0, 1)), name="merged")
    branches = [m.function(op.lower(), "v", lambda f, v, op=op: [f(op, v)]) for op in ops]
    m("Case", i, x, branches=branches, name="case")
    sd = m.load(tmp_path)
    for index, expected in {0: -3, 1: 9, 2: np.exp(3), 3: np.exp(3), -1: np.exp(3)}.items():
        assert_allclose([*sd.output({"x": 3.0, "i": index}, ["merged", "case"]).values()], expected)


def recurrent_graph(m):
    """What TensorFlow 1's `dynamic_rnn` makes: nothing declares the shape of the results."""
    x, w = m.input("x", (None, None)), m.const(W, name="w")
    count = m("GatherV2", m("Shape", x), 0, 0)
    places = m("Range", 0, count, 1)
    rows, results = (m("TensorArrayV3", count, dtype=F64) for _ in range(2))
    filled = m("TensorArrayScatterV3", rows, places, x, rows + ":1")

    def body(i, h, flow, count, w, rows, filled, results):
        row = m("TensorArrayReadV3", rows, i, filled, dtype=F64)
        h = m("Tanh", m("Add", m("MatMul", h, w), row))
        return m("Add", i, m.const(1, "^" + i)), h, m("TensorArrayWriteV3", results, i, h, flow)

    init, outer = [0, np.ones((1, 2)), results + ":1"], [count, w, rows, filled, results]
    *_, flow = m.loop("rnn", init, outer, lambda i, h, flow, n, *_: m("Less", i, n), body)
    m("TensorArrayGatherV3", results, places, flow, name="y")


def recurrent(x, w):
    states = [np.ones((1, 2))]
    for row in x:
        states.append(np.tanh(states[-1] @ w + row))
    return np.stack(states[1:])


def finite_differences(function, x):
    steps = np.eye(x.size).reshape(x.size, *x.shape) * 1e-6
    return np.reshape([(function(x + h) - function(x - h)).sum() / 2e-6 for h in steps], x.shape)


def test_gradients_through_a_loop_and_its_tensor_arrays(m, tmp_path, backend):
    recurrent_graph(m)
    sd = m.load(tmp_path, backend)
    sd.save(tmp_path / "m.samediff")
    sd = samediff.load(tmp_path / "m.samediff", backend=backend)
    for x in (X, np.tile(X, (3, 1))):
        assert_allclose(sd.output({"x": x})["y"], recurrent(x, W))
        got = sd.calculate_gradients({"x": x}, ["x", "w"], loss="y")
        assert_allclose(got["x"], finite_differences(lambda x: recurrent(x, W), x), 1e-6)
        assert_allclose(got["w"], finite_differences(lambda w, x=x: recurrent(x, w), W), 1e-6)


def test_gradients_through_nested_loops_and_a_branch(m, tmp_path, backend):
    def inner(j, v, i):
        is_odd = m("Equal", m("FloorMod", j, 2), 1)
        sides = (lambda _, v: [m("Sin", v)]), (lambda _, v: [m("Add", v, m("Cos", v))])
        return m("Add", j, 1), *m.cond(is_odd, [v], *sides)

    def outer(i, v):
        start = m.const(0, "^" + i)
        _, v = m.loop("inner", [start, v], [i], lambda j, v, i: m("Less", j, i), inner)
        return m("Add", i, 1), v

    def expected(v):
        for j in (j for i in range(4) for j in range(i)):
            v = np.sin(v) if j % 2 else v + np.cos(v)
        return v

    _, y = m.loop("outer", [0, m.input("x", (3, 2))], [], lambda i, v: m("Less", i, 4), outer)
    sd = m.load(tmp_path, backend)
    assert_allclose(sd.output({"x": X}, y)[y], expected(X))
    got = sd.calculate_gradients({"x": X}, ["x"], loss=y)["x"]
    assert_allclose(got, finite_differences(expected, X), atol=1e-8)


@pytest.mark.parametrize(("start", "stride"), [(0, 1), (1, 1), (0, 2), (5, 1)])
def test_only_a_loop_that_counts_from_0_is_a_scan(m, tmp_path, start, stride):
    """Each element is the row of x plus the element before it, which the loop reads back."""
    x = m.input("x", (None, 2))
    count = m("GatherV2", m("Shape", x), 0, 0)
    rows = m("TensorListFromTensor", x, -1)

    def body(i, sums, count, rows):
        previous = m("TensorListGetItem", sums, m("Maximum", m("Sub", i, 1), 0), -1)
        total = m("Add", m("TensorListGetItem", rows, i, -1), previous)
        return m("Add", i, stride), m("TensorListSetItem", sums, i, total)

    init = [start, m("TensorListReserve", np.int32([2]), count, element_dtype=F64)]
    _, sums = m.loop("loop", init, [count, rows], lambda i, _, n, rows: m("Less", i, n), body)
    m("TensorListStack", sums, -1, name="y")
    sd, expected = m.load(tmp_path), np.zeros_like(X)
    for i in range(start, 3, stride):
        expected[i] = X[i] + expected[max(i - 1, 0)]
    assert_array_equal(sd.output({"x": X})["y"], expected)
    assert sd.output({"x": X[:0]})["y"].shape == (0, 2)
    assert ("while_loop" in sd.summary()) == ((start, stride) != (0, 1))


def test_a_loop_that_changes_a_shape_is_unrolled(m, tmp_path):
    def body(i, v):
        return m("Add", i, 1), m("ConcatV2", v, m("Neg", v), 0)

    _, y = m.loop("loop", [0, m.input("x", (None,))], [], lambda i, v: m("Less", i, 2), body)
    assert m.load(tmp_path).output({"x": [1.0]}, y)[y].tolist() == [1, -1, -1, 1]


def test_a_list_grows_on_one_side_of_a_branch_in_a_loop(m, tmp_path, backend):
    push = m.function("push", "items v", lambda f, *both: [f("TensorListPushBack", *both)])
    skip = m.function("skip", "items v", lambda f, items, v: [items])

    def body(f, v, items):
        is_odd = f("FloorMod", f("Cast", v, DstT=I32), 2)
        return f("Add", v, 1.0), f("If", is_odd, items, v, then_branch=push, else_branch=skip)

    test = m.function("test", "v items", lambda f, v, items: [f("Less", v, 8.0)])
    empty = m("EmptyTensorList", -1, -1, element_dtype=F64)
    loop = m("While", m.input("x", ()), empty, cond=test, body=m.function("body", "v items", body))
    m("TensorListStack", loop + ":1", -1, name="y")
    sd = m.load(tmp_path, backend)
    for start, expected in {0.5: [1.5, 3.5, 5.5, 7.5], 5: [5, 7], 9: []}.items():
        assert sd.output({"x": start}, "y")["y"].tolist() == expected
    assert sd.calculate_gradients({"x": 0.5}, ["x"], loss="y")["x"] == 4


def test_the_elements_of_an_array_may_differ_in_shape(m, tmp_path):
    array = m("TensorArrayV3", 0, dtype=F64, dynamic_size=True)
    flow = m("TensorArraySplitV3", array, m.input("x", (3, 2)), np.int64([1, 2]), array + ":1")
    flow = m("TensorArrayWriteV3", array, 2, m("TensorArrayReadV3", array, 0, flow), flow)
    m("TensorArrayConcatV3", array, flow, name="y")
    m("TensorArraySizeV3", array, flow, name="size")
    got = m.load(tmp_path).output({"x": X}, ["y", "y:1", "size"])
    assert_array_equal(got["y"], X[[0, 1, 2, 0]])
    assert (got["y:1"].tolist(), got["size"]) == ([1, 2, 1], 3)


def test_popping_and_resizing_a_list(m, tmp_path):
    items = m("TensorListFromTensor", m.input("x", (None, 2)), -1)
    rest = m("TensorListPopBack", items, -1, name="pop")
    m("TensorListStack", m("TensorListResize", rest, 4), -1, name="y")
    got = m.load(tmp_path).output({"x": X}, ["pop:1", "y"])
    assert_array_equal(got["pop:1"], X[2])
    assert_array_equal(got["y"], np.pad(X[:2], [(0, 2), (0, 0)]))


@pytest.mark.parametrize("place", ["plain", "constant", "branch", "function", "loop"])
def test_an_assertion_stops_what_waits_for_it(m, tmp_path, backend, place):
    x, message = m.input("x", ()), np.array(b"a message")

    def assertion(f, v):
        return "^" + f("Assert", f("Greater", v, 0.0), message, name="positive").split(":")[0]

    if place == "plain":
        y = m("Identity", x, assertion(m, x))
    elif place == "constant":
        y = m("Identity", m.const(2.0, assertion(m, x)))
    elif place == "branch":
        sides = (lambda _, v: [v]), (lambda _, v: [m("Identity", v, assertion(m, v))])
        y = m("Identity", x, "^" + m.cond(m("Greater", x, 1.0), [x], *sides)[0])
    elif place == "function":
        function = m.function("f", "v", lambda f, v: [assertion(f, v), v][1:], ["positive"])
        y = m("StatefulPartitionedCall", x, f=function)
    else:

        def body(i, v):
            return m("Add", i, 1, assertion(m, v)), v

        y = m.loop("loop", [0, x], [], lambda i, v: m("Less", i, 2), body)[1]
    sd = m.load(tmp_path, backend)
    assert sd.output({"x": 2.0}, y)[y] == 2
    with pytest.raises(ExecutionError, match="the assertion 'positive' failed"):
        sd.output({"x": -2.0}, y)


@pytest.fixture
def partly_supported(m, tmp_path):
    x = m("Neg", m.input("x", (2,)), name="fine")
    odd = m("Frobnicate", m("Frobnicate", x, name="first", T=F64), T=F64)
    m("MatMul", m("Transpose", odd, np.int32([1, 0])), odd + ":2", name="broken")
    m("PartitionedCall", x, f=m.function("f", "v", lambda f, v: [f("Twiddle", v, name="inner")]))
    m("Exp", x, name="attributed", base=2)
    m("Placeholder", dtype=F64, shape=np.ones(2))
    m("Identity", x, "^" + m("Assign", m("VariableV2", name="v"), x), name="waits")
    return m.load(tmp_path)


@pytest.mark.parametrize("output", ["first", "broken", "attributed", "waits"])
def test_unsupported_ops_are_listed_together(partly_supported, output):
    with pytest.raises(UnsupportedError) as caught:
        partly_supported.output({"x": [1, 2]}, output)
    for part in (
        "Frobnicate (2, such as 'first')",
        "Twiddle (1, such as 'inner')",
        "Exp (1, such as 'attributed': the attribute 'base' is not supported)",
        "VariableV2 (1, such as 'v': its value was not saved",
        "Assign (1",
        "the attribute 'shape' is of the wrong kind",
    ):
        assert part in caught.value.cause
    assert "MatMul" not in caught.value.cause


def test_the_rest_is_shown_runs_and_saves(partly_supported, tmp_path, capsys):
    assert partly_supported.output({"x": [1, 2]}, "fine")["fine"].tolist() == [-1, -2]
    assert main(["inspect", str(tmp_path / "model.pb"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["ops"]["Frobnicate (unsupported)"] == 2
    for name in ("m.samediff", "m.onnx"):
        with pytest.raises(UnsupportedError, match="Twiddle"):
            partly_supported.save(tmp_path / name)
        partly_supported.save(tmp_path / name, outputs="fine")
        assert samediff.load(tmp_path / name).outputs == ["fine"]


def test_a_constant_may_turn_off_a_side_that_is_not_supported(m, tmp_path):
    training = m("PlaceholderWithDefault", np.False_, name="training", dtype=BOOL)
    sides = (lambda _, v: [m("Frobnicate", v)]), (lambda _, v: [m("Neg", v)])
    m.cond(training, [m.input("x", (2,))], *sides, name="y")
    sd = m.load(tmp_path)
    assert (sd["y"].shape, sd.output({"x": [1, 2]})["y"].tolist()) == ((2,), [-1, -2])
    sd["training"].value = np.True_
    with pytest.raises(ExecutionError, match="other side of this branch is not supported"):
        sd.output({"x": [1, 2]})


def test_a_recursive_function_is_refused(m, tmp_path):
    m.function("again", "v", lambda f, v: [f("again", v).replace("output", "result0")])
    m("again", m.input("x", ()), name="y")
    with pytest.raises(UnsupportedError, match="recursive"):
        m.load(tmp_path).output({"x": 1.0})


@pytest.mark.parametrize("through", ["control", "write", "loop"])
def test_a_read_that_would_miss_a_write_is_refused(m, tmp_path, through):
    array, x = m("TensorArrayV3", 2, dtype=F64, element_shape=()), m.input("x", ())
    flow, first = array + ":1", m("TensorArrayWriteV3", array, 0, x, array + ":1")
    waits = ["^" + first]
    if through == "write":
        flow, waits = m("TensorArrayWriteV3", array, 1, x, flow, *waits), []
    if through == "loop":

        def body(i, array, x, flow):
            return [m("Add", i, m.const(1, "^" + m("TensorArrayWriteV3", array, i, x, flow)))]

        waits = ["^" + m.loop("l", [0], [array, x, flow], lambda i, *_: m("Less", i, 2), body)[0]]
    m("TensorArrayReadV3", array, 0, flow, *waits, name="stale")
    m("TensorArraySizeV3", array, flow, *waits, name="size")
    m("TensorArrayReadV3", array, 0, first, "^" + first, name="fresh")
    sd = m.load(tmp_path)
    assert [*sd.output({"x": 3.0}, ["fresh", "size"]).values()] == [3, 2]
    with pytest.raises(samediff.UnsupportedError, match="'stale': it waits for a write"):
        sd.output({"x": 3.0}, "stale")


def test_a_scatter_exports_with_all_its_sizes_dynamic(m, tmp_path):
    x, rows = m.input("x", (None, None)), m.input("rows", (None, None))
    m("TensorScatterAdd", x, m.input("at", (None, None), I32), rows, name="y")
    sd = m.load(tmp_path)
    (y,) = exported(sd, [sd["y"]], tmp_path)({"x": X, "at": np.int32([[2], [0]]), "rows": W})
    assert_array_equal(y, X + np.array([W[1], [0, 0], W[0]]))
