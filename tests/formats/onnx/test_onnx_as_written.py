"""Files that bend the standard as real ones do. onnxruntime gives the expected values."""

import io

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx_models import check_agrees, check_node, check_runs, normal, parsed

import samediff
from samediff.training import Sgd

RELU = "g (float[n] x) => (float[n] y) { y = Relu(x) }"


def test_nodes_in_any_order():
    text = """g (float[n] x, bool c) => (float[n] y) {
        y = If(c) <then_branch = a () => (float[n] r) { r = Neg(h) },
                   else_branch = b () => (float[n] r) { r = Exp(x) }>
        h = Sin(x) }"""
    check_runs(parsed(text), x=normal(3), c=np.array(True))
    with pytest.raises(samediff.FormatError, match="needed to compute itself"):
        samediff.load(parsed("g (float[n] x) => (float[n] y) { y = Add(x, h)  h = Neg(y) }"))


@pytest.mark.parametrize("name", ["None", "n"])
def test_sizes_of_one_name_may_differ(name):
    text = f"g (float[{name}, {name}] x, float[{name}] z) => (float[?, ?] y) {{ y = Add(x, z) }}"
    sd = samediff.load(model := parsed(text))
    for rows, columns, length in (3, 3, 3), (2, 4, 4), (2, 4, 1), (3, 3, 3):
        check_agrees(sd, model, {"x": normal(rows, columns), "z": normal(length)})
    with pytest.raises(samediff.ShapeError):
        sd.output({"x": normal(2, 4), "z": normal(3)})


def test_an_input_with_an_initializer_may_be_fed(tmp_path):
    model = parsed(
        "g (float[3] x, float gain) => (float[3] y) { y = Mul(x, gain) }", gain=np.float32(2)
    )
    samediff.load(model).save(tmp_path / "again.onnx")
    sd = samediff.load(tmp_path / "again.onnx")
    assert sd.inputs == ["x"]
    for more in {}, {"gain": np.array(5, "float32")}, {}:
        check_agrees(sd, model, {"x": normal(3)} | more)


def test_a_default_that_decided_the_import_refuses_a_feed():
    text = 'g (float[3] x, float[1] s) => (float[?] y) { y = Resize(x, "", s) }'
    sd = samediff.load(parsed(text, s=np.float32([2])))
    with pytest.raises(samediff.GraphError, match="'s' cannot be changed"):
        sd.output({"x": normal(3), "s": np.float32([3])})


@pytest.mark.parametrize("node", ["Softmax<axis=1>(z)", "InstanceNormalization(z, g, g)"])
def test_a_rank_that_only_the_call_tells(node):
    text = f"g (float[b, 3, 4, t] x) => (float[] y) {{ z = Squeeze(x)  y = {node} }}"
    sd = samediff.load(model := parsed(text, 11, g=normal(3)))
    for last in 1, 5:
        check_agrees(sd, model, {"x": normal(2, 3, 4, last)})


def test_all_that_is_missing_is_refused_at_once():
    text = """g (float[n, 4] x) => (float[n, 4] y) {
        a = com.microsoft.Mystery(x)  b = Relu<slope=1>(a)  c = Relu<slope=2>(b)
        y = com.microsoft.CDist<metric="cosine">(c, c) }"""
    with pytest.raises(samediff.UnsupportedError) as caught:
        samediff.load(parsed(text))
    for part in "Mystery (1", "'slope' is not supported (2", "got 'cosine' (1":
        assert part in str(caught.value)


@pytest.mark.parametrize("given", [bytes, bytearray, io.BytesIO, onnx.ModelProto.FromString])
def test_a_model_in_memory(given):
    sd = samediff.load(given(parsed(RELU).SerializeToString()))
    assert samediff.load(sd.to_bytes()).output({"x": [-1, 2]})["y"].tolist() == [0, 2]


def test_a_model_in_memory_reads_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parsed("g (float[999] x) => (float[999] y) { y = Add(x, w) }", w=normal(999))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="data")
    with open("model.onnx", "rb") as file, pytest.raises(samediff.FormatError, match="by its path"):
        samediff.load(file)
    with open("model.onnx") as file, pytest.raises(samediff.ArgumentError, match="binary mode"):
        samediff.load(file)


def test_folded_weights_are_found_by_their_modules(tmp_path):
    text = "g (float[n, 4] x) => (float[n, 4] y) { h = MatMul(x, val_1)  y = MatMul(h, val_2) }"
    model = parsed(text, val_1=normal(4, 4), val_2=-normal(4, 4))
    for number, node in enumerate(model.graph.node):
        scopes = ["", f"net.layers.{number}", f"net.layers.{number}.q_proj", "linear"]
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(scopes))
    sd = samediff.load(samediff.load(model).to_bytes())
    (weight,) = sd.convert_to_variables("*.layers.1.*")
    assert (weight.name, sd["val_2"].name) == ("net.layers.1.q_proj.val_2",) * 2
    sd.save(tmp_path / "again.onnx")
    assert onnx.load(tmp_path / "again.onnx").graph.node == model.graph.node
    assert len(sd.add_lora("*q_proj*", rank=2)) == 4


def test_batch_norm_and_dropout_can_follow_the_training_mode(tmp_path):
    text = """g (float[n, 3] x) => (float[n, 3] y) {
        h = BatchNormalization<momentum=0.75>(x, gain, bias, mean, variance)
        y = Dropout<ratio=0.25>(h) }"""
    weights = {
        "gain": normal(3),
        "bias": normal(3) + 9,
        "mean": -normal(3),
        "variance": abs(normal(3)),
    }
    model, x = parsed(text, 11, **weights), normal(400, 3) * 2 + 1
    sd = samediff.load(model, follow_training_mode=True)
    check_agrees(sd, model, {"x": x})
    found = sd.output({"x": x}, ["h", "y"], training=True)
    assert_allclose(found["h"].mean(0), weights["bias"], atol=1e-4)
    assert 0.2 < (found["y"] == 0).mean() < 0.3
    assert [each.name for each in sd.convert_to_variables()] == ["gain", "bias"]
    sd.fit({"x": x}, loss=sd["y"].mean(), updater=Sgd(0.1))
    # PyTorch's update, with its momentum of 1 - 0.75.
    assert_allclose(sd["variance"].value, 0.75 * weights["variance"] + x.var(0, ddof=1) / 4, 1e-5)
    sd.save(tmp_path / "tuned.onnx")
    check_agrees(sd, onnx.load(tmp_path / "tuned.onnx"), {"x": x})


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape).astype(dtype)


IMAGE, SCALE = normal(1, 2, 5, 6), np.float32(0.02)
BYTES, ZERO = integers("uint8", 1, 5, 6, 2), np.uint8(120)
CONVOLVED = BYTES, SCALE, ZERO, integers("uint8", 3, 2, 2, 2), SCALE, ZERO, SCALE * 9, ZERO
PACKED = integers("uint8", 6, 16), np.int64([[5, -1, 0]]), normal(6, 2)
BNB = normal(3, 24), integers("uint8", 48), normal(6)
BNB_SIZES = {"K": 24, "N": 4, "block_size": 16}
HEADS = (
    normal(2, 3, 32),
    normal(2, 3, 16),
    -normal(2, 3, 16),
    None,
    None,
    np.int32([2, 2]),
    np.int32(3),
)
GROUPS = {"outputs": 3, "num_heads": 4, "kv_num_heads": 2}
NODES = [
    ("LayerNormalization", [normal(2, 4), normal(4)], {"opset": 11}),
    ("ThresholdedRelu", [IMAGE], {"opset": 8, "alpha": 0.5}),
    ("Affine", [IMAGE], {"alpha": 2.0, "beta": 1.0, "opset": 9}),
    ("ScaledTanh", [IMAGE], {"alpha": 2.0, "beta": 0.5, "opset": 9}),
    ("ParametricSoftplus", [IMAGE], {"alpha": 2.0, "beta": 0.5, "opset": 9}),
    ("Scale", [IMAGE], {"scale": 2.0, "opset": 9}),
    ("ImageScaler", [IMAGE], {"scale": 2.0, "bias": [1.0, 3.0], "opset": 9}),
    ("Crop", [IMAGE], {"border": [1, 2, 0, 1], "opset": 9}),
    ("Crop", [IMAGE], {"border": [1, 2, 0, 0], "scale": [2, 3], "opset": 9}),
    ("DynamicSlice", [IMAGE, [1], [4], [3]], {"opset": 9}),
    *(
        (f"com.microsoft.{name}", inputs, attributes)
        for name, inputs, attributes in [
            ("QuantizeLinear", [IMAGE, SCALE / 99, np.int16(5)], {}),
            (
                "DequantizeLinear",
                [integers("uint16", 3, 2), normal(3), integers("uint16", 3)],
                {"axis": 0},
            ),
            ("QLinearConv", CONVOLVED, {"channels_last": 1}),
            ("NhwcMaxPool", [BYTES], {"kernel_shape": [2, 3], "pads": [1, 1, 0, 0]}),
            ("GatherBlockQuantized", PACKED, {"block_size": 16}),
            ("GatherBlockQuantized", [*PACKED, integers("uint8", 6, 1)], {"block_size": 16}),
            (
                "GatherBlockQuantized",
                [integers("uint8", 6, 32), *PACKED[1:]],
                {"block_size": 16, "bits": 8},
            ),
            ("MatMulBnb4", BNB, BNB_SIZES | {"quant_type": 0}),
            ("MatMulBnb4", BNB, BNB_SIZES | {"quant_type": 1}),
            ("TransposeMatMul", [normal(3, 2), normal(3, 4)], {"transA": 1}),
            ("CDist", [normal(3, 2), normal(4, 2)], {"metric": "euclidean"}),
            ("Trilu", [IMAGE], {"upper": 0}),
            ("GridSample", [IMAGE, normal(1, 2, 2, 2) / 2], {"mode": "bilinear"}),
            ("GatherND", [IMAGE, [[0, 1, 3]]], {}),
            ("GroupQueryAttention", HEADS, GROUPS | {"smooth_softmax": 1}),
            ("GroupQueryAttention", HEADS, GROUPS | {"causal": 0}),
            ("GroupQueryAttention", [*HEADS, *[None] * 4, normal(4)], GROUPS),
            (
                "FusedGemm",
                [normal(2, 3), normal(3, 4)],
                {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 2.0},
            ),
        ]
    ),
]


@pytest.mark.parametrize(("operator", "inputs", "attributes"), NODES, ids=[x[0] for x in NODES])
def test_operators_that_only_onnxruntime_has(operator, inputs, attributes):
    check_node(operator, inputs, **attributes)


def test_a_branch_that_fits_only_another_rank():
    """TorchScript writes `squeeze(2)` and an LSTMCell's test for a batch axis as branches."""
    text = """g (float[b, 3, t] x, bool c) => (y) {
        y = If(c) <else_branch = e () => (r) { r = ReduceSum<keepdims=0>(x, two) },
                   then_branch = t () => (r) {
            length = Shape<start=2>(x)
            single = Equal(length, one)
            h = If(single) <then_branch = a () => (s) { s = Squeeze(x, two) },
                            else_branch = b () => (s) { s = Identity(x) }>
            shape = Shape(h)
            rank = Size(shape)
            lacks_batch = Less(rank, two)
            rows = If(lacks_batch) <then_branch = c () => (u) { u = Unsqueeze(h, one) },
                                    else_branch = d () => (u) { u = Identity(h) }>
            r = Concat<axis=0>(rows, w) }> }"""
    model = parsed(text, one=[1], two=[2], w=normal(3, 3))
    check_runs(model, x=normal(4, 3, 1), c=np.array(True))
