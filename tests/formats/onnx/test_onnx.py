"""The ONNX importer, against the standard's own test cases and onnx's reference evaluator."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import samediff
from samediff.formats.onnx.converters import CONVERTERS


@pytest.fixture
def load(tmp_path):
    def save_and_load(model, backend=None):
        onnx.save(model, tmp_path / "model.bin", format="protobuf")
        return samediff.load(tmp_path / "model.bin", backend=backend)

    return save_and_load


@pytest.fixture(scope="module")
def standard_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases()


def plain(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


# Their expected values are one draw from NumPy's generator, which the standard does not prescribe.
DRAWN = re.compile(r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?")


def is_for_a_tensor_converter(case):
    graph = case.model.graph
    first, *others = graph.node
    dense = all(x.type.HasField("tensor_type") for x in [*graph.input, *graph.output])
    simple = not others and not any(attribute.HasField("g") for attribute in first.attribute)
    return dense and simple and first.op_type in CONVERTERS and not DRAWN.fullmatch(case.name)


def test_standard_cases_pass(standard_cases, load):
    passed = 0
    for case in filter(is_for_a_tensor_converter, standard_cases):
        sd = load(case.model, "reference")
        for inputs, outputs in case.data_sets:
            results = sd.function(sd.inputs, sd.outputs)(*map(plain, inputs))
            for got, want in zip(results, map(plain, outputs), strict=True):
                dtype = np.dtype("T") if want.dtype.kind in "OU" else want.dtype
                assert (got.dtype, got.shape) == (dtype, want.shape), case.name
                if want.dtype.kind in "OU":
                    assert got.tolist() == want.tolist(), case.name
                    continue
                rtol = 2**-6 if want.dtype.name == "bfloat16" else case.rtol
                np.testing.assert_allclose(
                    got.astype(float), want.astype(float), rtol, case.atol, err_msg=case.name
                )
        passed += 1
    assert passed >= 1060


def model_of(text, **weights):
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


ENCODER = """
<ir_version: 6, opset_import: ["": 11]>
encoder (int64[batch, length] ids) => (float[batch, length, 8] out) {
    zero = Constant<value = int64[1] {0}>()
    one = Constant<value = int64[1] {1}>()
    two = Constant<value = int64[1] {2}>()
    heads = Constant<value = int64[2] {2, 4}>()
    flat = Constant<value = int64[3] {0, 0, -1}>()
    shape = Shape(ids)
    length = Slice(shape, one, two)
    placed = Slice(positions, zero, length)
    embedded = Gather(words, ids)
    x = Add(embedded, placed)
    split_shape = Concat<axis = 0>(shape, heads)
    projected = MatMul(x, w)
    split = Reshape(projected, split_shape)
    q = Transpose<perm = [0, 2, 1, 3]>(split)
    k = Transpose<perm = [0, 2, 3, 1]>(split)
    scores = MatMul(q, k)
    attention = Softmax<axis = 3>(scores)
    mixed = MatMul(attention, q)
    back = Transpose<perm = [0, 2, 1, 3]>(mixed)
    joined = Reshape(back, flat)
    mean = ReduceMean<axes = [-1]>(joined)
    centred = Sub(joined, mean)
    out = Erf(centred)
}
"""


@pytest.fixture
def encoder():
    numbers = np.random.default_rng(0)
    shapes = {"words": (30, 8), "positions": (16, 8), "w": (8, 8)}
    return model_of(
        ENCODER, **{k: numbers.normal(0, 0.5, v).astype("f4") for k, v in shapes.items()}
    )


def test_an_encoder_keeps_its_names_and_compiles_once(encoder, load):
    sd = load(encoder)
    assert (sd.inputs, sd.outputs, sd["w"].kind) == (["ids"], ["out"], "constant")
    assert sd["attention"].shape == ("batch", 2, "length", "length")
    function = sd.function(sd.inputs, ["out", "attention"])
    for shape in [(2, 3), (5, 16), (4, 4), (1, 1)]:
        ids = np.random.default_rng(1).integers(0, 30, shape)
        expected = ReferenceEvaluator(encoder).run(["out", "attention"], {"ids": ids})
        for got, want in zip(function(ids), expected, strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5)
    assert function.compilations == 1
    assert "host steps: none" in function.explain()


def test_an_imported_model_has_gradients(encoder, load):
    sd, feeds = load(encoder), {"ids": np.array([[3, 7, 3]])}
    gradient = sd.calculate_gradients(feeds, ["words"])["words"]
    direction = np.random.default_rng(2).normal(size=(30, 8))

    def total(step):
        moved = (sd["words"].value + step * direction).astype("f4")
        encoder.graph.initializer[0].CopyFrom(numpy_helper.from_array(moved, "words"))
        return ReferenceEvaluator(encoder).run(None, feeds)[0].sum(dtype=float)

    assert (gradient * direction).sum() == pytest.approx((total(2e-3) - total(-2e-3)) / 4e-3, 5e-3)


def test_errors_name_the_imported_node(encoder, load):
    sd = load(encoder)
    with pytest.raises(IndexError, match=r"(?s)index 30 .*Gather node 'embedded' of model\.bin"):
        sd.output({"ids": [[30]]})
    with pytest.raises(samediff.ShapeError, match=r"(?s)do not broadcast.*Add node 'x'"):
        sd.output({"ids": np.zeros((1, 17), int)})


def tiny(body, opset=11, signature="(float[2, 2, 2] x) => (float[2, 2, 2] y)"):
    return model_of(f'<ir_version: 6, opset_import: ["": {opset}]> tiny {signature} {{ {body} }}')


def test_softmax_before_opset_13_spans_the_trailing_axes(load):
    feeds = {"x": np.zeros((2, 2, 2))}
    assert (load(tiny("y = Softmax<axis = 1>(x)", 11)).output(feeds)["y"] == 0.25).all()
    assert (load(tiny("y = Softmax<axis = 1>(x)", 13)).output(feeds)["y"] == 0.5).all()


def test_integer_division_keeps_onnxs_type_and_rounding(load):
    sd = load(tiny("y = Div(a, b)", signature="(int32[2] a, int32[2] b) => (int32[2] y)"))
    np.testing.assert_array_equal(
        sd.output({"a": [-7, 7], "b": [2, 2]})["y"], np.int32([-3, 3]), strict=True
    )


# What the standard's cases lack: dynamic sizes, constant settings, old versions and compiled code.
ON_IMAGES = [
    (11, "y = Conv<pads = [1, 0, 2, 1], dilations = [2, 1]>(x, w)"),
    (11, "y = ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 1]>(x, w)"),
    (11, "y = MaxPool<kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1>(x)"),
    (7, "y = Pad<pads = [0, 0, 2, 0, 0, 0, 1, 3], value = 1.5>(x)"),
    (11, "a, y = Split<axis = 1, split = [1, 1]>(x)"),
    (13, 's = Constant<value = float[4] {1, 1, 2, 1.5}>() y = Resize<mode = "linear">(x, , s)'),
    (13, 's = Constant<value = float[4] {1, 1, 0.6, 3}>() y = Resize<mode = "cubic">(x, , s)'),
    (20, "g = Sin(x) t = Transpose<perm = [0, 2, 3, 1]>(g) y = GridSample(x, t)"),
]


@pytest.mark.parametrize(("opset", "body"), ON_IMAGES)
def test_images_of_dynamic_size(opset, body, load):
    numbers = np.random.default_rng(3)
    model = tiny(body, opset, "(float[n, 2, h, v] x) => (float[?, ?, ?, ?] y)")
    weights = numbers.normal(size=(2, 2, 3, 3)).astype("f4")
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    sd = load(model)
    for shape in [(2, 2, 5, 6), (1, 2, 8, 4)]:
        feeds = {"x": numbers.normal(size=shape).astype("f4")}
        (want,) = ReferenceEvaluator(model).run(None, feeds)
        np.testing.assert_allclose(sd.output(feeds)["y"], want, atol=1e-5, strict=True)


def test_hardmax_before_opset_13_spans_the_trailing_axes(load):
    marked = load(tiny("y = Hardmax<axis = 1>(x)")).output({"x": np.arange(8.0).reshape(2, 2, 2)})
    assert marked["y"].tolist() == [[[0, 0], [0, 1]]] * 2


def test_element_indices_do_not_broadcast(load):
    signature = "(float[2, 3] x, int64[1, 2] i) => (float[1, 2] y)"
    sd = load(tiny("y = GatherElements<axis = 1>(x, i)", 13, signature))
    assert sd.output({"x": [[1, 2, 3], [4, 5, 6]], "i": [[-1, 0]]})["y"].tolist() == [[3, 1]]


def test_a_padded_sequence_gives_what_it_gives_alone(load):
    numbers = np.random.default_rng(4)
    shapes = {"w": (2, 12, 2), "r": (2, 12, 3), "b": (2, 24)}
    weights = {name: numbers.normal(size=shape).astype("f4") for name, shape in shapes.items()}
    text = """<ir_version: 8, opset_import: ["": 14]>
        g (float[t, n, 2] x, int32[n] lengths) => (float[t, 2, n, 3] y, float[2, n, 3] h) {
            y, h = LSTM<direction = "%s", hidden_size = 3>(x, w, r, b%s)
        }"""
    x = numbers.normal(size=(4, 2, 2)).astype("f4")
    sd = load(model_of(text % ("bidirectional", ", lengths"), **weights))
    got = sd.output({"x": x, "lengths": [4, 2]})
    assert not got["y"][2:, :, 1].any()
    for way, step in enumerate([1, -1]):
        alone = model_of(text % ("forward", ""), **{k: v[way, None] for k, v in weights.items()})
        y, h = ReferenceEvaluator(alone).run(None, {"x": x[:2, 1:][::step]})
        np.testing.assert_allclose(got["y"][:2, way, 1], y[::step, 0, 0], atol=1e-5)
        np.testing.assert_allclose(got["h"][way, 1], h[0, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("body", "mean", "deviation"),
    [
        ("y = RandomNormal<shape = [20000], mean = 1.0, scale = 2.0>()", 1, 2),
        ("y = RandomUniformLike<low = 1.0, high = 3.0>(x)", 2, 3**-0.5),
        ("y = Bernoulli(x)", 0.2, 0.4),
        ("t = Constant<value = bool {1}>() y, kept = Dropout(x, , t)", 0.2, 0.2),
        (
            "p = Constant<value = float[1, 2] {0.8, 0.2}>() logits = Log(p) "
            "y = Multinomial<sample_size = 20000>(logits)",
            0.2,
            0.4,
        ),
    ],
)
def test_random_operators(body, mean, deviation, load):
    sd = load(tiny(body, 15, "(float[20000] x) => (float[20000] y)"), "reference")
    drawn = sd.output({"x": np.full(20000, 0.2)})["y"]
    assert (drawn.mean(), drawn.std()) == pytest.approx((mean, deviation), abs=0.04 * deviation)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (
            tiny("a = Unheard(x) b = Unheard(a) y = my.Thing(b)"),
            samediff.UnsupportedError,
            r"Unheard \(2, such as 'a'\), my.Thing \(1, such as 'y'\)",
        ),
        (tiny("y = Relu<slope = 2>(x)"), samediff.UnsupportedError, "attribute 'slope'"),
        (tiny("y = Add(x, x)", 6), samediff.UnsupportedError, "opset 6"),
        (tiny("y = Cast<to = 14>(x)"), samediff.UnsupportedError, "COMPLEX64"),
        (tiny("y = Relu(z)"), samediff.FormatError, "'z' is used .* before"),
        (tiny("y = Concat(x, x)"), samediff.FormatError, "'axis' is missing"),
        (tiny("y = Add(x)"), samediff.ArgumentError, "Add node 'y'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(model, error, message, load):
    with pytest.raises(error, match=message):
        load(model)


def test_files_that_are_not_models(tmp_path, encoder):
    path = tmp_path / "model.onnx"
    with pytest.raises(FileNotFoundError, match="there is no file"):
        samediff.load(path)
    for content, message in [
        (b"", "is empty"),
        (b"<html>", "an HTML page"),
        (encoder.SerializeToString()[:900], "cut short"),
    ]:
        path.write_bytes(content)
        with pytest.raises(samediff.FormatError, match=message):
            samediff.load(path)


def test_external_data_is_read_from_the_models_folder_only(tmp_path, encoder):
    words = numpy_helper.to_array(encoder.graph.initializer[0])
    path = tmp_path / "inside" / "model.onnx"
    path.parent.mkdir()
    onnx.save(encoder, path, save_as_external_data=True, location="weights", size_threshold=100)
    np.testing.assert_array_equal(samediff.load(path)["words"].value, words)

    (path.parent / "weights").rename(tmp_path / "weights")
    encoder.graph.initializer[0].external_data[0].value = "../weights"
    path.write_bytes(encoder.SerializeToString())
    with pytest.raises(samediff.FormatError, match="cannot read the tensor 'words'"):
        samediff.load(path)
