"""ONNX's functions, control flow, sequences and other domains, and the back end."""

import math

import numpy as np
import onnx
import pytest
from onnx import helper

import samediff
from samediff import onnx_backend
from samediff.formats.onnx.converters import CONVERTERS

HEADER = '<ir_version: 10, opset_import: ["": 21, "my": 1, "com.microsoft": 1]>'
FUNCTION = '<domain: "my", opset_import: ["": 21, "my": 1]>'


def parse(text):
    return onnx.parser.parse_model(HEADER + text)


@pytest.fixture
def load(tmp_path):
    def save_and_load(text):
        onnx.save(parse(text), tmp_path / "model.onnx")
        return samediff.load(tmp_path / "model.onnx")

    return save_and_load


def test_local_functions_take_references_defaults_and_missing_inputs(load):
    sd = load(f"""
        g (float x) => (float a, float b) {{ a = my.Outer(x) b = my.Outer<by = 5.0>(x, x) }}
        {FUNCTION} Outer <by: float = 2.0> (x, top) => (y) {{
            a = my.Scale<factor: float = @by>(x)
            y = Clip(a, "", top)
        }}
        {FUNCTION} Scale <factor> (x) => (y) {{
            a = Constant<value_float: float = @factor>()
            y = Mul(x, a)
        }}""")
    assert sd.output({"x": 3}) == {"a": 6, "b": 3}
    assert sd.output({"x": -3}) == {"a": -6, "b": -15}


@pytest.mark.parametrize(("attributes", "slope"), [("", 0.01), ("<alpha = 0.5>", 0.5)])
def test_the_standards_body_is_used_without_a_converter(attributes, slope, load, monkeypatch):
    monkeypatch.delitem(CONVERTERS, "LeakyRelu", raising=False)
    sd = load(f"g (float[2] x) => (float[2] y) {{ y = LeakyRelu{attributes}(x) }}")
    np.testing.assert_allclose(sd.output({"x": [-2, 3]})["y"], [-2 * slope, 3], 1e-6)


def test_a_body_that_depends_on_the_node(load, monkeypatch):
    monkeypatch.delitem(CONVERTERS, "Clip")
    sd = load('g (float[2] x, float top) => (float[2] y) { y = Clip(x, "", top) }')
    assert sd.output({"x": [-9, 9], "top": 1})["y"].tolist() == [-9, 1]


def test_one_error_lists_operators_from_subgraphs_and_functions(load):
    listed = r"my.A \(2, such as 'a'\), my.B \(1, such as 'inner'\)$"
    with pytest.raises(samediff.UnsupportedError, match="(?m)" + listed):
        load(f"""
            g (bool c, float x) => (float y) {{
                a = my.A(x)
                y = If(c) <then_branch = t () => (float u) {{ u = my.A(a) }},
                           else_branch = e () => (float v) {{ v = my.F(a) }}>
            }}
            {FUNCTION} F (x) => (inner) {{ inner = my.B(x) }}""")


def test_recursion_is_refused(load):
    with pytest.raises(samediff.FormatError, match=r"my\.F .* is recursive"):
        load(f"""g (float x) => (float y) {{ y = my.F(x) }}
            {FUNCTION} F (x) => (y) {{ y = my.G(x) }}
            {FUNCTION} G (x) => (y) {{ y = my.F(x) }}""")


def test_if_sees_outer_values_and_has_gradients(load):
    sd = load("""g (bool c, float x) => (float y) {
        y = If(c) <then_branch = t () => (float u) <float w = {5}> { u = Mul(x, w) },
                   else_branch = e () => (float u) { u = Mul(x, x) }> }""")
    function = sd.function(["c", "x"], ["y", *sd.grad("y", ["x", "w"])])
    assert (function(True, 3), function(False, 3)) == ((15, 5, 3), (9, 6, 0))


def test_an_attribute_of_the_wrong_type_is_refused(load):
    with pytest.raises(samediff.FormatError, match="'then_branch' must be of type GRAPH"):
        load("g (bool c) => (float y) { y = If<then_branch = 1, else_branch = 2>(c) }")


POWERS = """g (int64 most, bool go, float x) => (float last, float[?] all) {{
    last, all = Loop({}, x) <body = b (int64 i, bool c, float y) => (bool on, float z, float row)
        <float top = {{100}}> {{
        z = Mul(y, x)
        on = {}
        row = Identity(z)
    }}> }}"""


@pytest.mark.parametrize(
    ("inputs", "condition", "counts"),
    [
        ("most, go", "Less(z, top)", [2, 4, 0, 0]),
        ('"", go', "Less(z, top)", [4, 4, 0, 4]),
        ("most, go", "Identity(c)", [2, 6, 0, 0]),
        ('most, ""', "Identity(c)", [2, 6, 6, 0]),
    ],
)
def test_a_loop_whose_length_depends_on_data(inputs, condition, counts, load):
    sd = load(POWERS.format(inputs, condition))
    function = sd.function(sd.inputs, ["last", "all", sd.grad("all", "x")])
    for feeds, count in zip([(2, True), (6, True), (6, False), (-1, True)], counts, strict=True):
        last, rows, slope = function(*feeds, 3)
        powers = np.arange(2, count + 2)
        assert (last, rows.tolist()) == (3 ** (count + 1), (3**powers).tolist())
        assert slope == (powers * 3 ** (powers - 1)).sum()


def test_a_loop_without_scan_outputs_compiles_once(load):
    sd = load("""g (int64[1] n, float x) => (float y) {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float a) => (bool c, float z) {
            f = Cast<to = 1>(i)
            z = Add(a, f) }> }""")
    function = sd.function(sd.inputs, "y")
    assert [function([n], 1)[0] for n in (0, 3, 5)] == [1, 4, 11]
    assert function.compilations == 1


GROWING = """g (int64 n, float[1] x) => (float[?] y) {{
    three = Constant<value = int64 {{3}}>()
    empty = SequenceEmpty()
    items = Loop({}, "", empty) <body = b (int64 i, bool c, seq(float[1]) s)
        => (bool c, seq(float[1]) t) {{
        f = Cast<to = 1>(i)
        item = Mul(x, f)
        t = SequenceInsert(s, item) }}>
    y = ConcatFromSequence<axis = 0>(items) }}"""


def test_a_loop_fills_a_sequence(load):
    sd = load(GROWING.format("three"))
    assert sd.output({"x": [2]})["y"].tolist() == [0, 2, 4]
    assert sd.calculate_gradients({"x": [2]}, ["x"])["x"] == 3
    function = load(GROWING.format("n")).function(["n", "x"], "y")
    assert [function(n, [2])[0].tolist() for n in (2, 0, 3)] == [[0, 2], [], [0, 2, 4]]
    assert function.compilations == 1

    prepending = GROWING.format("n").replace("t = Seq", "at = Sub(i, i) t = Seq")
    prepending = prepending.replace("(s, item)", "(s, item, at)")
    prepared = onnx_backend.prepare(parse(prepending))
    assert [prepared.run([n, [2]])["y"].tolist() for n in (2, 4)] == [[2, 0], [6, 4, 2, 0]]


def test_scan_follows_axes_and_directions(load):
    sd = load("""g (float[2] first, float[2, n] x) => (float[2] total, float[2, n] y) {
        total, y = Scan(first, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[2] s, float[2] row) => (float[2] t, float[2] t) {
                t = Add(s, row) }> }""")
    feeds = {"first": [0, 10], "x": [[1, 2, 3], [4, 5, 6]]}
    assert sd.output(feeds)["y"].tolist() == [[6, 5, 3], [25, 21, 16]]
    assert sd.calculate_gradients(feeds, ["x"], loss="y")["x"].tolist() == [[1, 2, 3]] * 2


def test_sequences_inside_a_model(load):
    sd = load("""g (float[4] x, int64 i) => (float y, float[3] z) {
        parts = SplitToSequence<keepdims = 0>(x)
        one = Constant<value = int64 {1}>()
        rest = SequenceErase(parts, one)
        y = SequenceAt(rest, i)
        z = ConcatFromSequence<axis = 0, new_axis = 1>(rest) }""")
    results = sd.output({"x": [5, 6, 7, 8], "i": -2})
    assert (results["y"], results["z"].tolist()) == (7, [5, 7, 8])


def test_only_the_back_end_takes_and_gives_sequences(load):
    text = "g (optional(seq(float[n])) x) => (optional(seq(float[n])) y) { y = Identity(x) }"
    prepared = onnx_backend.prepare(parse(text))
    assert [x.tolist() for x in prepared.run({"x": [[1], [2, 3]]}).y] == [[1], [2, 3]]
    assert prepared.run([None]) == (None,)
    with pytest.raises(samediff.FeedError, match="inputs are"):
        prepared.run([])
    with pytest.raises(samediff.UnsupportedError, match="its type is optional"):
        load(text)
    with pytest.raises(samediff.UnsupportedError, match=r"'y' .* is a sequence"):
        load("g (float x) => (seq(float) y) { y = SequenceConstruct(x) }")


def test_the_back_end_runs_one_node_on_the_cpu():
    node = helper.make_node("Sub", ["a", "b"], ["c"])
    assert onnx_backend.run_node(node, [np.int8(5), np.int8(7)]).c == -2
    assert not onnx_backend.supports_device("CUDA")
    assert not onnx_backend.is_compatible(parse("g (float x) => (float y) { y = my.A(x) }"))


def test_a_users_converter(load, monkeypatch):
    monkeypatch.setitem(CONVERTERS, "my.Scale", None)  # so that it is removed afterwards
    with pytest.raises(samediff.ArgumentError, match="replace=True"):
        onnx_backend.register_converter("Scale", domain="my")
    register = onnx_backend.register_converter("Scale", domain="my", replace=True)
    text = "g (float x) => (float y) { y = my.Scale<by = 4.0>(x) }"
    register(lambda node: node.input(0) * node.take("by"))
    assert load(text).output({"x": 2}) == {"y": 8}
    register(lambda node: node.take("by"))
    with pytest.raises(samediff.ArgumentError, match="must return Variables"):
        load(text)


def microsoft(op_type, inputs, outputs=1, **attributes):
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op_type, names, results, domain="com.microsoft", **attributes)
    return onnx_backend.run_node(node, [x for x in inputs if x is not None])


def normal(*shapes):
    numbers = np.random.default_rng(0)
    return [numbers.normal(size=shape).astype("f4") for shape in shapes]


def normalised(x, gain, bias):
    return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True) * gain + bias


def test_microsofts_gelus():
    x, bias = normal((2, 3), 3)
    z, erf = x + bias, np.vectorize(math.erf)
    for op_type, inputs, want in [
        ("Gelu", [z], z / 2 * (1 + erf(z / 2**0.5))),
        ("BiasGelu", [x, bias], z / 2 * (1 + erf(z / 2**0.5))),
        ("FastGelu", [x, bias], z / 2 * (1 + np.tanh(0.7978846 * (z + 0.044715 * z**3)))),
        ("QuickGelu", [z], z / (1 + np.exp(-1.702 * z))),
    ]:
        np.testing.assert_allclose(microsoft(op_type, inputs)[0], want, atol=1e-6)


def test_microsofts_normalisations():
    x, skip, gain, beta, bias, words, places = normal((1, 3, 4), (3, 4), 4, 4, 4, (5, 4), (6, 4))
    y, *_, total = microsoft("SkipLayerNormalization", [x, skip, gain, beta, bias], 4)
    np.testing.assert_allclose(total, x + skip + bias, atol=1e-6)
    np.testing.assert_allclose(y, normalised(x + skip + bias, gain, beta), atol=1e-5)
    ids, mask = np.int32([[4, 0, 2]]), np.int32([[1, 1, 0]])
    inputs = [ids, None, words, places, None, gain, beta, mask]
    y, lengths = microsoft("EmbedLayerNormalization", inputs, 2)
    np.testing.assert_allclose(y, normalised(words[ids] + places[:3], gain, beta), atol=1e-5)
    np.testing.assert_array_equal(lengths, np.int32([2]), strict=True)


@pytest.mark.parametrize("mask", [[2, 3], [2, 3, 0, 0], [[1, 1, 0], [1, 1, 1]]])
def test_microsofts_attention(mask):
    x, w, bias = normal((2, 3, 4), (4, 12), 12)
    q, k, v = (part.reshape(2, 3, 2, 2) for part in np.split(x @ w + bias, 3, -1))
    weights = np.tril(np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / 2**0.5))
    weights[0, ..., 2] = 0
    want = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v)
    (y,) = microsoft("Attention", [x, w, bias, np.int32(mask)], num_heads=2, unidirectional=1)
    np.testing.assert_allclose(y, want.reshape(2, 3, 4), atol=1e-5)


def test_attention_on_halves_is_rounded_once():
    q, k, v = (x.astype("f2") for x in normal(*[(1, 2, 6, 4)] * 3))
    weights = np.exp(q.astype(float) @ k.swapaxes(2, 3) / 2)
    want = weights / weights.sum(-1, keepdims=True) @ v
    (y,) = onnx_backend.run_node(helper.make_node("Attention", ["q", "k", "v"], ["y"]), [q, k, v])
    assert y.dtype == "float16"
    np.testing.assert_allclose(y, want, rtol=2**-11, atol=1e-6)


@pytest.mark.parametrize("test", ["flag", "both"])
def test_a_constant_that_chose_a_branch_refuses_another_value(load, test):
    sd = load(f"""g (float x) => (float y) <bool flag = {{1}}, float k = {{2}}> {{
        both = And(flag, flag)
        y = If({test}) <then_branch = a () => (float r) {{ r = Mul(x, k) }},
                        else_branch = b () => (float r) {{ r = Neg(x) }}> }}""")
    for each in sd, samediff.SameDiff.from_bytes(sd.to_bytes()):
        each["flag"].value, each["k"].value = True, 3
        with pytest.raises(samediff.GraphError, match=r"'flag' cannot be changed.*which branch"):
            each["flag"].value = False
        with pytest.raises(samediff.GraphError, match="'flag' cannot be changed"):
            each.replace("flag", each.placeholder("fed", "bool", ()))
        assert each["y"].eval({"x": 1}) == 3
