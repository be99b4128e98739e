"""An imported operator is written back as it was, for as long as it is unedited."""

import pickle

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx_models import check_agrees, in_onnxruntime, normal, parsed
from processes import run_python

import samediff
from samediff import SameDiff, nn
from samediff.training import Sgd

X = {"x": normal(5, 2, 8)}
ENCODER = """g (float[time, batch, 8] x, float[batch] unused) => (float[time, batch, 3] y) {
    [first] states = LSTM<hidden_size=4>(x, w, r)
    flat = Squeeze<axes=[1]>(states)
    product = MatMul(flat, head)
    logits = com.microsoft.BiasGelu(product, bias)
    y = Softmax<axis=2>(logits) }"""
FEEDS = X | {"unused": normal(2)}


def encoder():
    weights = {"w": normal(1, 16, 8), "r": normal(1, 16, 4), "head": normal(4, 3)}
    model = parsed(ENCODER, 11, bias=normal(3), **weights)
    model.metadata_props.add(key="licence", value="CC0")
    model.graph.node[0].metadata_props.add(key="note", value="kept")
    return model


@pytest.fixture
def saved(tmp_path):
    def save(sd, **options):
        sd.save(tmp_path / "saved.onnx", **options)
        return onnx.load(tmp_path / "saved.onnx")

    return save


def operators(model):
    return [x.op_type for x in model.graph.node]


def opset_of(model):
    return next(x.version for x in model.opset_import if not x.domain)


def disturb(variables):
    for x in variables:
        x.value = x.value + normal(*x.shape) / 4


@pytest.mark.parametrize(
    "copied",
    [
        SameDiff.copy,
        lambda x: SameDiff.from_bytes(x.to_bytes()),
        lambda x: pickle.loads(pickle.dumps(x)),
    ],
)
def test_a_tuned_model_differs_only_in_its_weights(saved, copied):
    sd = samediff.load(original := encoder())
    assert len(sd.convert_to_variables()) == 4
    before = sd.output(X)["y"]
    sd.fit(X, loss=sd["y"][..., 0].sum(), updater=Sgd(0.5))
    model = saved(copied(sd))
    for part in "node", "input", "output":
        assert getattr(model.graph, part) == getattr(original.graph, part)
    assert (model.opset_import, model.metadata_props) == (
        original.opset_import,
        original.metadata_props,
    )
    check_agrees(sd, model, FEEDS)
    assert abs(in_onnxruntime(model, FEEDS)[0] - before).max() > 0.01


def test_adapters_and_a_new_head_go_beside_the_operators(saved):
    sd = samediff.load(encoder())
    disturb(sd.add_lora("head", rank=2))
    model = saved(sd)
    assert {"LSTM", "BiasGelu"} < set(operators(model))
    assert (operators(model).count("MatMul"), opset_of(model)) == (3, 11)
    assert model.graph.output == encoder().graph.output
    check_agrees(sd, model, FEEDS)
    sd.merge_lora()
    assert operators(saved(sd)) == operators(encoder())
    check_agrees(sd, saved(sd), FEEDS)
    sd.replace("logits", sd["flat"] @ sd.var("new", normal(4, 7)))
    assert operators(saved(sd, outputs="y")) == ["LSTM", "Squeeze", "MatMul", "Softmax"]
    check_agrees(sd, saved(sd, outputs="y"), X)


def test_an_edit_that_needs_a_newer_opset_takes_the_other_nodes_along(saved):
    sd = samediff.load(encoder())
    mask = (sd["x"][..., :3] > 0).astype("int32")
    sd.outputs = [(sd["y"] * samediff.bitwise.xor(mask, 1)).rename("masked")]
    model = saved(sd)
    assert opset_of(model) == 18
    assert {"LSTM", "BiasGelu", "BitwiseXor"} < set(operators(model))
    check_agrees(sd, model, FEEDS)


def test_a_chosen_opset_gives_only_standard_operators(saved):
    model = saved(sd := samediff.load(encoder()), opset=21)
    assert [(x.domain, x.version) for x in model.opset_import] == [("", 21)]
    assert "LSTM" in operators(model)
    onnx.checker.check_model(model, full_check=True)
    check_agrees(sd, model, FEEDS)


GEMM = (
    "g (float[n, 4] x) => (float[n, 4] y) { h = Gemm<alpha=2.0>(x, w, b)  y = Elu<alpha=0.5>(h) }"
)
EDITS = {
    "a value within an operator": lambda sd: sd.replace("onnx/matmul", lambda x: x * 3),
    "an input": lambda sd: sd.replace("w", lambda w: w.T),
    "dtypes": lambda sd: sd.convert_dtypes("float16"),
    "names": lambda sd: (sd["w"].rename("v"), sd["h"].rename("w"), sd["y"].rename("h")),
    "a derivative": lambda sd: setattr(sd, "outputs", [sd.grad(sd["y"], sd["x"])]),
    "two copies": lambda sd: [
        sd.join(x := sd.copy(), {"x": sd["y"]}, prefix="a"),
        sd.join(x, {"x": sd["h"]}, prefix="b"),
    ],
}


@pytest.mark.parametrize("edit", EDITS)
def test_edits_reach_the_file(saved, edit):
    sd = samediff.load(parsed(GEMM, w=normal(4, 4) / 4, b=normal(4)))
    EDITS[edit](sd)
    feeds = {"x": normal(3, 4).astype(sd["x"].dtype)}
    check_agrees(sd, saved(sd), feeds, 1e-2 if edit == "dtypes" else 1e-5)


def test_tuned_weights_within_branches(saved):
    model = parsed(
        """g (float[n, 2] x, bool flag) => (float[n, 2] y) { y = If(flag) <
        then_branch = a () => (float[n, 2] r) <float[2, 2] w = {1, 2, 3, 4}> { r = MatMul(x, w) },
        else_branch = b () => (float[n, 2] r) <float[2, 2] w = {5, 6, 7, 9}> {
            p = MatMul(x, w)  r = com.microsoft.Gelu(p) }> }"""
    )
    sd = samediff.load(model)
    disturb(weights := sd.convert_to_variables())
    assert len(weights) == 2
    again = saved(sd)
    assert "Gelu" in str(again.graph.node[0])
    for flag in True, False:
        check_agrees(sd, again, {"x": normal(3, 2), "flag": np.array(flag)})


WHOLE = {
    "an open rank": "g (float[n, 8] x) => (float[] y) { s = ReduceSum(x, one)  y = Squeeze(s) }",
    "sequences": """g (float[n, 8] x) => (float[?, 8] y) {
        s = SplitToSequence(x)  a = SequenceAt(s, zero)  b = Neg(a)  t = SequenceInsert(s, b)
        y = ConcatFromSequence<axis=0>(t) }""",
    "optionals": """g (float[n, 8] x) => (float[n, 8] y) {
        o = Optional(x)  g = OptionalGetElement(o)  y = Neg(g) }""",
    "a growing loop": """g (float[n, 8] x) => (float[?, 8] y) { n = Size(x)  y = Loop(n, "", x) <
        body = b (int64 i, bool c, float[?, 8] a) => (bool d, float[?, 8] e) {
            d = Identity(c)  e = Concat<axis=0>(a, x) }> }""",
    "settings": 'g (float[n, 8] x) => (float[n, 16] y) { y = Resize(x, "", scales) }',
    "a function": """g (float[n, 8] x) => (float[n, 8] y) { y = com.microsoft.Twice(x) }
        <domain: "com.microsoft", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }""",
}


@pytest.mark.parametrize("name", WHOLE)
def test_what_loads_saves(saved, name):
    constants = {"one": [1], "zero": 0, "scales": np.float32([1, 2])}
    original = parsed(WHOLE[name], **{x: y for x, y in constants.items() if x in WHOLE[name]})
    model = saved(SameDiff.from_bytes(samediff.load(original).to_bytes()))
    assert (model.graph.node, model.functions) == (original.graph.node, original.functions)
    feeds = {"x": normal(3, 8)}
    assert_allclose(in_onnxruntime(model, feeds), in_onnxruntime(original, feeds))


def test_tuned_attributes_reach_the_file_and_a_map_stays_a_map(saved):
    model = parsed(
        """g (float[n, 2] x) => (int64[n] label, seq(map(int64, float[])) chances) {
        label, p = ai.onnx.ml.LinearClassifier<classlabels_ints=[3, 7], intercepts=[0.5, 0.0],
            coefficients=[1.0, 2.0, -1.0, 3.0], post_transform="SOFTMAX">(x)
        chances = ai.onnx.ml.ZipMap<classlabels_int64s=[3, 7]>(p) }"""
    )
    sd, feeds = samediff.load(model), {"x": normal(9, 2)}
    disturb(sd.convert_to_variables())
    assert operators(saved(sd)) == ["LinearClassifier", "ZipMap"]
    assert abs(sd.output(feeds)["chances"] - samediff.load(model).output(feeds)["chances"]).any()
    assert set(in_onnxruntime(saved(sd), feeds)[1][0]) == {3, 7}
    check_agrees(sd, saved(sd), feeds)
    sd.outputs = [np.log(sd["chances"]).rename("logs")]
    check_agrees(sd, saved(sd), feeds)


@pytest.mark.parametrize("shape", [(5, 8), (2, 5, 8), (2, 3, 5, 8), (2, 1, 3, 5, 8)])
def test_our_own_layers_become_operators(saved, shape):
    sd = SameDiff()
    x, mask = sd.placeholder("x", "float32", (None, *shape[1:])), np.tri(5, k=-1, dtype=bool)
    h = nn.dot_product_attention(x, x, nn.rms_norm(x, sd.var("gain", normal(8))), mask)
    projections = [sd.var(f"w{i}", normal(2, 8, 8) / (3 + i)) for i in range(4)]
    nn.multi_head_dot_product_attention(h, x, x, *projections, scaled=False, name="y")
    model = saved(sd)
    assert [operators(model).count(x) for x in ("Attention", "RMSNormalization")] == [2, 1]
    check_agrees(sd, model, {"x": normal(*shape)})


@pytest.mark.parametrize(
    ("batch", "queries", "keys", "mask"),
    [(0, 3, 4, (3, 4)), (2, 0, 4, (1, 4)), (2, 3, 0, (3, 0)), (2, 1, 4, (3, 4)), (2, 3, 4, (3, 1))],
)
def test_attention_takes_empty_and_broadcast_lengths(saved, batch, queries, keys, mask):
    sd = SameDiff()
    q, k = (sd.placeholder(x, "float32", ("batch", None, 8)) for x in "qk")
    nn.dot_product_attention(q, k, k, sd.placeholder("mask", "bool", (None, None)), name="y")
    model = saved(sd)
    assert "Attention" in operators(model)
    feeds = {"q": normal(batch, queries, 8), "k": normal(batch, keys, 8)}
    check_agrees(sd, model, feeds | {"mask": normal(*mask) > -0.5})


def test_a_new_process_can_save_before_it_has_used_any_op(tmp_path):
    onnx.save(encoder(), tmp_path / "in.onnx")
    code = "import os, samediff; os.chdir(os.environ['FOLDER'])\n"
    run_python(code + "samediff.load('in.onnx').save('out.onnx')", FOLDER=tmp_path)
    assert operators(onnx.load(tmp_path / "out.onnx")) == operators(encoder())


def test_a_softmax_is_kept_when_a_head_needs_a_newer_opset(saved):
    sd = samediff.load(encoder())
    sd.outputs = [sd["y"].sum(0).rename("total")]
    model = saved(sd)
    assert operators(model).count("Softmax") == 1
    assert "Where" not in operators(model)
    check_agrees(sd, model, FEEDS)
