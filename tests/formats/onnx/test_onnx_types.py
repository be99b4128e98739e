"""ONNX's narrow types, strings and rarer operators, against its evaluator and onnxruntime."""

import io
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.special
from exporting import assert_same, exported
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import samediff
from samediff import onnx_backend
from samediff.formats.onnx.converters import CONVERTERS


def model_of(op_type, inputs, outputs=1, opset=22, **attributes):
    domain, _, op_type = op_type.rpartition(".")
    names, results = [f"x{i}" for i in range(len(inputs))], [f"y{i}" for i in range(outputs)]
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim
        )
        for name, x in zip(names, inputs, strict=True)
    ]
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    graph = helper.make_graph([node], "g", declared, [onnx.ValueInfoProto(name=y) for y in results])
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 5)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def by_reference(model, inputs):
    return ReferenceEvaluator(model).run(None, {f"x{i}": x for i, x in enumerate(inputs)})


def by_onnxruntime(model, inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {f"x{i}": x for i, x in enumerate(inputs)})


@pytest.fixture
def load(tmp_path):
    """By way of our own format, which every imported graph must survive."""

    def imported(model, backend=None):
        onnx.save(model, tmp_path / "m.onnx")
        samediff.load(tmp_path / "m.onnx").save(tmp_path / "m.samediff")
        return samediff.load(tmp_path / "m.samediff", backend=backend)

    return imported


@pytest.fixture
def compare(load):
    def run(peer, op_type, *feeds, backend=None, rtol=0, **attributes):
        model = model_of(op_type, feeds[0], **attributes)
        sd = load(model, backend)
        function = sd.function(sd.inputs, sd.outputs)
        for inputs in feeds:
            for got, want in zip(function(*inputs), peer(model, inputs), strict=True):
                if want.dtype.kind in "OU":
                    assert got.tolist() == want.tolist()
                else:
                    assert (got.dtype, got.shape) == (want.dtype, want.shape)
                    np.testing.assert_allclose(got.astype(float), want.astype(float), rtol)
        return function

    return run


def strings(*rows):
    return [np.array(rows, object)]


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_casts_to_powers_of_two(mode, compare):
    x = np.float32([1, 1.1, 1.5, 1.9, 3, 5e-30, 2.0**-127, 2.0**127, np.nan])
    compare(by_reference, "Cast", [x], opset=24, to=TensorProto.FLOAT8E8M0, round_mode=mode)


def test_casts_to_powers_of_two_follow_the_standards_table_at_the_ends():
    def cast(saturate):
        node = helper.make_node("Cast", ["x"], ["y"], to=TensorProto.FLOAT8E8M0, saturate=saturate)
        return onnx_backend.run_node(node, [np.float32([0, 1e-44, 3e38, np.inf])])[0].astype(float)

    assert cast(1).tolist() == [2.0**-127, 2.0**-127, 2.0**127, 2.0**127]
    assert np.isnan(cast(0)).all()


@pytest.mark.parametrize("dtype", ["int4", "uint2", "float8_e5m2", "float6_e2m3fn"])
def test_quantisation_fuses(dtype, compare):
    x = np.random.default_rng(0).normal(0, 9, (3, 70)).astype("f4") ** 3
    scale, zero = np.float32([0.5, 3, 90]), np.zeros(3, dtype)
    options = {"opset": 28, "axis": 0}
    quantize = compare(by_reference, "QuantizeLinear", [x, scale, zero], **options)
    (codes,) = quantize(x, scale, zero)
    dequantize = compare(by_reference, "DequantizeLinear", [codes, scale, zero], **options)
    for function in (quantize, dequantize):
        steps = function.explain()
        assert "host steps: none" in steps
        # The other, if there is one, unpacks the three zero points.
        assert "kernels: 1 " in steps or "kernels: 2 " in steps


def test_8_bit_floats_are_classified():
    x = np.float32([1, np.nan, -np.inf]).astype("float8_e5m2")
    for op_type, expected in [("IsNaN", [False, True, False]), ("IsInf", [False, False, True])]:
        node = helper.make_node(op_type, ["x"], ["y"])
        assert onnx_backend.run_node(node, [x])[0].tolist() == expected


FORMATS = {"q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20)}
FORMATS |= {"q5_0": (32, 22), "q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36)}
FORMATS |= {"q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144), "q5_k": (256, 176)}
FORMATS |= {"q6_k": (256, 210), "q8_k": (256, 292), "iq4_nl": (32, 18), "iq4_xs": (256, 136)}
FORMATS |= {"tq1_0": (256, 54), "tq2_0": (256, 66), "mxfp4": (32, 17), "nvfp4": (64, 36)}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", FORMATS)
def test_packed_formats(name, compare):
    (elements, length), blocks = FORMATS[name], 900 if name.endswith("fp4") else 6
    x = np.random.default_rng(0).integers(0, 256, blocks * length, "uint8")
    options = {"format": f"gguf:{name}", "shape": [3, blocks // 3 * elements]}
    backend = "cpu" if name in ("q5_k", "nvfp4") else "reference"
    compare(by_reference, "DequantizePacked", [x], opset=29, backend=backend, **options)


def test_split_and_normalised_strings_take_their_size_from_each_call(compare, backend):
    feeds = strings("a b  c", " d"), strings("É e", "f", ""), strings("the", "The")
    compare(by_reference, "StringSplit", *feeds, outputs=2, delimiter=" ", backend=backend)
    compare(by_reference, "StringSplit", *feeds, outputs=2, maxsplit=1, backend=backend)
    normalize = model_of(
        "StringNormalizer", feeds[0], stopwords=["THE"], case_change_action="LOWER"
    )
    results = [onnx_backend.prepare(normalize).run(x)[0].tolist() for x in feeds[1:]]
    assert results == [["é e", "f", ""], [""]]


PATTERNS = [r"\d+", r"\w+\s?", r"a$\n?", r"(?m)a$\nb", r"[[:alpha:]\d]+", r"[^\W\d]+", r"a{,2}"]
PATTERNS += [r"(?i)É\S*", r"\Qa.\E.*", r"[]a-b]+", r"\x{e9}\b.", r"(?P<n>a|b)*\z", r"a.\B.?"]
PATTERNS += [r"\pL+", r"[[:^alpha:]]+", r"(?U)a+", r"\C\C"]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_patterns_are_read_as_re2_reads_them(pattern, compare):
    x = strings(
        "12", "٣", "a", "a\n", "a\v", "a\nb", "é", "éa", "aa", "a{,2}", "a.", "a1", "]b", ""
    )
    compare(by_onnxruntime, "RegexFullMatch", x, pattern=pattern, backend="reference")


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_ngrams_of_strings(mode, compare):
    x = np.random.default_rng(0).choice(["a", "b", "c"], (4, 9)).astype(object)
    options = {"pool_strings": list("acabbbabc"), "ngram_counts": [0, 2, 6], "mode": mode}
    options |= {"ngram_indexes": [4, 0, 3, 1, 2], "weights": [0.5, 1, 2, 3, 4]}
    lengths = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2}
    compare(by_onnxruntime, "TfIdfVectorizer", [x], [x[:2, :2]], **options, **lengths)


def test_labels_are_encoded_both_ways(compare):
    encoder, keys = "ai.onnx.ml.LabelEncoder", [1.0, float("nan"), 3.0]
    x = [np.float32([[3, np.nan, 2]])]
    compare(by_onnxruntime, encoder, x, keys_floats=keys, values_strings=["a", "b", "c"])
    compare(
        by_onnxruntime, encoder, strings("b", "z"), keys_strings=list("abc"), values_floats=keys
    )


def test_images_are_decoded_and_a_damaged_one_is_empty(load):
    from PIL import Image

    pixels, stream = np.random.default_rng(0).integers(0, 256, (5, 7, 4), "uint8"), io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG")
    content = np.frombuffer(stream.getvalue(), "uint8")
    decode = load(model_of("ImageDecoder", [content], pixel_format="BGR")).function("x0", "y0")
    assert decode(content)[0].tolist() == pixels[..., 2::-1].tolist()
    assert decode(content[:60])[0].shape == (0, 0, 3)


def test_regions_are_pooled_and_differentiated(compare, load, backend):
    numbers = np.random.default_rng(0)
    x = numbers.normal(size=(2, 3, 9, 11)).astype("f4")
    regions = np.c_[numbers.integers(0, 2, 40), numbers.integers(-5, 28, (40, 4))].astype("f4")
    options = {"pooled_shape": [3, 2], "spatial_scale": 0.5, "opset": 21}
    compare(by_onnxruntime, "MaxRoiPool", [x, regions], backend=backend, **options)
    sd = load(model_of("MaxRoiPool", [x, regions], pooled_shape=[1, 1]), backend)
    slope = sd.calculate_gradients({"x0": x, "x1": [[1, 0, 0, 10, 8]]}, ["x0"], loss="y0")["x0"]
    assert slope.tolist() == [
        (0 * x[0]).tolist(),
        (x[1] == x[1].max((1, 2))[:, None, None]).tolist(),
    ]


@pytest.mark.parametrize(("aggregate", "transform"), [(0, 0), (1, 1), (2, 2), (3, 0)])
def test_tree_ensembles(aggregate, transform, compare):
    numbers, tensor = np.random.default_rng(0), numpy_helper.from_array
    # Three trees of seven nodes, of which the last four lead to two leaves each.
    children = np.array([[1, 2], [3, 4], [5, 6], [0, 1], [2, 3], [4, 5], [6, 7]])
    is_leaf = np.arange(7) > 2
    places = np.concatenate([children + tree * (7 + is_leaf[:, None]) for tree in range(3)])
    options = {
        "tree_roots": [0, 7, 14],
        "nodes_modes": tensor(np.arange(21, dtype="uint8") % 7),
        "membership_values": tensor(np.float32([0, 2, np.nan, 1, np.nan, 1, 2, 3, np.nan])),
        "nodes_featureids": numbers.integers(0, 3, 21).tolist(),
        "nodes_splits": tensor(numbers.integers(1, 3, 21).astype("f4")),
        "nodes_missing_value_tracks_true": numbers.integers(0, 2, 21).tolist(),
        "leaf_targetids": numbers.integers(0, 2, 24).tolist(),
        "leaf_weights": tensor(numbers.uniform(-2, 2, 24).astype("f4")),
    }
    for side, column in zip(("true", "false"), places.T, strict=True):
        options[f"nodes_{side}nodeids"] = column.tolist()
        options[f"nodes_{side}leafs"] = np.tile(is_leaf, 3).astype(int).tolist()
    options |= {"n_targets": 2, "aggregate_function": aggregate, "post_transform": transform}

    def peer(model, inputs):
        # onnxruntime 1.32 swaps the standard's numbers for softmax and the logistic function.
        plain = model_of("ai.onnx.ml.TreeEnsemble", inputs, **options | {"post_transform": 0})
        (scores,) = by_onnxruntime(plain, inputs)
        return [[scores, scipy.special.softmax(scores, 1), scipy.special.expit(scores)][transform]]

    x = numbers.integers(0, 4, (60, 3)).astype("f4")
    backend = "reference" if aggregate else "cpu"
    compare(peer, "ai.onnx.ml.TreeEnsemble", [x], rtol=1e-5, backend=backend, **options)


def test_a_half_softmax_rounds_as_its_body_does_but_does_not_overflow(compare, backend):
    x = np.random.default_rng(0).normal(size=(50, 6)).astype("float16")
    softmax = compare(by_reference, "Softmax", [x], backend=backend)
    assert (softmax(np.zeros((1, 2**17), "float16"))[0] == 2.0**-17).all()
    assert softmax(x[:, :0])[0].shape == (50, 0)


@pytest.mark.parametrize(
    ("op_type", "x", "attributes", "message"),
    [
        ("RegexFullMatch", strings("a"), {"pattern": r"(a)\1"}, r"\\1 is not supported"),
        ("RegexFullMatch", strings("a"), {"pattern": "(?=a)a"}, r"\(\?= is not supported"),
        ("RegexFullMatch", strings("a"), {"pattern": "a("}, "cannot use the pattern"),
        ("StringNormalizer", strings("a"), {"locale": "tr_TR"}, "'tr_TR' is not supported"),
        ("Relu", strings("a"), {}, "cannot compute with string"),
        ("StringConcat", [np.zeros(1), np.zeros(1)], {}, "takes strings, got float64"),
        ("DequantizePacked", [np.zeros(1, "u1")], {"format": "gguf:iq1_s", "shape": [0]}, "iq1_s"),
    ],
)
def test_refusals(op_type, x, attributes, message, load):
    with pytest.raises(samediff.SameDiffError, match=message):
        load(model_of(op_type, x, opset=29, **attributes))


def test_re2_logs_nothing(load, capfd):
    with pytest.raises(samediff.ArgumentError, match="missing \\)"):
        load(model_of("RegexFullMatch", strings("a"), pattern="a("))
    assert capfd.readouterr().err == ""


def test_a_pattern_without_re2_names_the_extra(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "re2", None)
    with pytest.raises(samediff.UnsupportedError, match=r"samediff\[regex\]"):
        load(model_of("RegexFullMatch", strings("a"), pattern="without re2"))


def test_the_one_error_covers_bodies_that_depend_on_input_types(monkeypatch, load):
    monkeypatch.delitem(CONVERTERS, "GatherElements")
    model = model_of("SoftmaxCrossEntropyLoss", [np.zeros((2, 3), "f4"), np.zeros(2, int)])
    model.graph.node.append(helper.make_node("Unheard", ["y0"], ["z"]))
    with pytest.raises(samediff.UnsupportedError, match=r"GatherElements \(1, .*, Unheard \(1, "):
        load(model)


def test_strings_and_narrow_types_are_exported(load, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 4]>
        g (string[n] s, float[n] x) => (string[n, k] parts, bool[n] hit, float[n] y, float[n] z) {
            twice = StringConcat(s, s)
            parts, counts = StringSplit<delimiter = "-">(twice)
            hit = RegexFullMatch<pattern = "a.*">(s)
            w = ai.onnx.ml.LabelEncoder<keys_strings = ["b", "a-"], values_floats = [2.0, 9.0]>(s)
            small = Cast<to = 17>(x)
            y = Cast<to = 1>(small)
            tiny = Cast<to = 22>(w)
            z = Cast<to = 1>(tiny)
        }
    """)
    sd, feeds = (
        load(model),
        {"s": np.array(["a-", "b", "c"], object), "x": np.float32([1.1, 1e4, 0])},
    )
    results = exported(sd, [sd[name] for name in sd.outputs], tmp_path)(feeds)
    parts = [["a", "a", ""], ["bb", "", ""], ["cc", "", ""]]
    expected = [parts, [True, False, False], [1.125, 448, 0], [-7, 2, 0]]
    assert [x.tolist() for x in results] == expected
    assert [x.tolist() for x in sd.output(feeds).values()] == expected


SIGNAL = np.random.default_rng(0).uniform(-1, 1, (2, 4, 3, 2)).astype("f4")


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("DFT", [SIGNAL], {}),
        ("DFT", [SIGNAL[..., :1].copy()], {}),
        ("DFT", [SIGNAL[..., :1].copy()], {"onesided": 1}),
        ("GridSample", [SIGNAL, SIGNAL], {}),
        ("ScatterND", [SIGNAL, np.array([[1, 2], [0, 3]]), -SIGNAL[0, :2]], {}),
        ("QuantizeLinear", [SIGNAL.ravel() + 1, np.float32([0.125])], {}),
    ],
)
def test_a_size_that_the_operator_implies_may_be_dynamic(
    op_type, inputs, attributes, load, tmp_path
):
    model = model_of(op_type, inputs, **attributes)
    sd, expected = load(model, "reference"), by_onnxruntime(model, inputs)
    feeds = dict(zip(sd.inputs, inputs, strict=True))
    assert_same(sd.output(feeds).values(), expected, 1e-5)
    assert_same(exported(sd, [sd["y0"]], tmp_path)(feeds), expected, 1e-5)


def test_a_signal_of_three_parts_is_refused_in_the_call(load):
    x = np.zeros((1, 4, 3), "f4")
    sd = load(model_of("DFT", [x]), "reference")
    with pytest.raises(samediff.ShapeError):
        sd.output({"x0": x})
