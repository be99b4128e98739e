"""`quantize`, `dequantize`, and adapters on quantised weights. onnxruntime runs the saved files."""

import json
from collections import Counter

import gguf
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_models import check_agrees, in_onnxruntime, normal, parsed
from processes import run_python

import samediff
from samediff import SameDiff, nn
from samediff.training import Adam

IDS = {"ids": np.array([[3, 0, 39], [7, 7, 1]])}
IMAGES = {"x": normal(4, 3, 12, 12)}


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def cosine(a, b):
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


def saved(sd, tmp_path, **options):
    sd.save(tmp_path / "model.onnx", **options)
    return onnx.load(tmp_path / "model.onnx")


def operators(model):
    return Counter(x.op_type for x in model.graph.node)


def language_model():
    """Its embedding is also the last weight, and one depth is no multiple of 32."""
    sd = SameDiff()
    table = sd.var("table", normal(40, 64))
    h = table[sd.placeholder("ids", "int64", (None, None))]
    h = nn.linear(h, sd.var("up", normal(64, 48) / 8), sd.var("bias", normal(48)))
    h = np.tanh(h) @ sd.var("down", normal(48, 64) / 8)
    (h @ table.T).rename("y")
    return sd


def network():
    """Imported, so that its file keeps its operators."""
    text = """g (float[n, 3, 12, 12] x) => (float[n, 10] y) {
        a = Conv<pads=[1, 1, 1, 1]>(x, w1, b1)  b = Relu(a)
        c = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(b)
        d = Conv<group=16, pads=[1, 1, 1, 1]>(c, w2, b2)  e = Clip(d, zero, six)
        f = Conv(e, w3)  g = Add(f, c)  h = Flatten(g)  y = Gemm<transB=1>(h, w4, b4) }"""
    shapes = (16, 3, 3, 3), (16, 1, 3, 3), (16, 16, 1, 1), (10, 576)
    weights = {f"w{i}": normal(*shape) / 4 for i, shape in enumerate(shapes, 1)}
    biases = {"b1": normal(16), "b2": -normal(16), "b4": normal(10)}
    return samediff.load(parsed(text, zero=np.float32(0), six=np.float32(6), **weights, **biases))


@pytest.mark.parametrize("format", ["q4_0", "q8_0"])
def test_blocks_are_those_of_ggml(format):
    sd, kind, w = SameDiff(), gguf.GGMLQuantizationType[format.upper()], normal(96, 20)
    w[:32, 0] = 0
    sd.placeholder("x", "float32", (None, 96)) @ sd.var("w", w)
    report, blocks = sd.quantize(format), gguf.quants.quantize(w.T.copy(), kind)
    assert_array_equal(sd["w"].eval(), gguf.quants.dequantize(blocks, kind).T)
    assert (report.quantized, report.bytes_after) == (["w"], blocks.nbytes)


@pytest.mark.parametrize(
    ("format", "bound", "expected"),
    [
        ("q4_0", 0.25, {"MatMulNBits": 3, "GatherBlockQuantized": 1}),
        ("q8_0", 0.02, {"MatMulNBits": 3, "GatherBlockQuantized": 1}),
        ("int8", 0.05, {"MatMulInteger": 3, "DynamicQuantizeLinear": 3, "DequantizeLinear": 0}),
    ],
)
@pytest.mark.parametrize("is_imported", [False, True])
def test_a_language_model(format, bound, expected, is_imported, tmp_path):
    sd = samediff.load(saved(language_model(), tmp_path)) if is_imported else language_model()
    before = sd["y"].eval(IDS)
    assert sorted(sd.quantize(format).quantized) == ["down", "table", "up"]
    after = sd["y"].eval(IDS)
    assert 0 < error(after, before) < bound
    assert sd.outputs == ["y"]
    assert_array_equal(SameDiff.from_bytes(sd.to_bytes())["y"].eval(IDS), after)
    model = saved(sd, tmp_path)
    assert {name: operators(model)[name] for name in expected} == expected
    check_agrees(sd, model, IDS, 1e-4)
    portable = saved(sd, tmp_path, opset=21)
    assert {x.domain for x in portable.graph.node} == {""}
    check_agrees(sd, portable, IDS, 1e-4)

    assert sorted(x.name for x in sd.dequantize()) == ["down", "table", "up"]
    assert error(sd["y"].eval(IDS), after) < (bound if format == "int8" else 1e-5)
    assert not [name for name in sd if "codes" in name or "scales" in name]
    assert len(sd.convert_to_variables(["up", "table"])) == 2


@pytest.mark.parametrize("calibration", [None, IMAGES, [IMAGES, {"x": normal(1, 3, 12, 12)}]])
def test_a_convolutional_network(calibration, tmp_path):
    sd = network()
    before = sd["y"].eval(IMAGES)
    sd.quantize("int8", calibration=calibration)
    function = sd.function(["x"], ["y"])
    assert error(function(IMAGES["x"])[0], before) < 0.04
    assert function.explain().count("in integers") == 3
    model = saved(sd, tmp_path)
    assert error(in_onnxruntime(model, IMAGES)[0], function(IMAGES["x"])[0]) < 0.01
    if calibration:
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(tmp_path / "fused.onnx")
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        fused = operators(onnx.load(tmp_path / "fused.onnx"))
        assert (fused["QLinearConv"], fused["QLinearAdd"], fused["Conv"]) == (3, 1, 0)
    for each in sd, samediff.load(model):
        each.dequantize()
        assert error(each["y"].eval(IMAGES), before) < 0.04
        assert not [name for name in operators(saved(each, tmp_path)) if "Linear" in name]


def test_the_report_says_what_stays_in_floats():
    sd = SameDiff()
    x, spoilt = sd.placeholder("x", "float32", (None, 40)), normal(40, 3)
    spoilt[5, 1] = np.nan
    y = (x @ sd.var("nan", spoilt) + x @ sd.var("odd", normal(40, 3))) @ sd.var(
        "tiny", normal(3, 2)
    )
    report = sd.quantize("Q4_0")
    assert report.quantized == ["odd"]
    assert "NaN" in report.skipped["nan"]
    assert "tiny stays in floats: it has only 3 values" in str(report)
    assert np.isnan(y.eval({"x": normal(2, 40)})).all()
    with pytest.raises(samediff.GraphError, match="'nan' has NaN"):
        sd.quantize("q4_0")


@pytest.mark.parametrize(
    ("arguments", "options", "kind", "message"),
    [
        (["q3"], {}, samediff.ArgumentError, "q4_0, q8_0, int8"),
        (["q4_0"], {"calibration": IMAGES}, samediff.ArgumentError, "no calibration"),
        (["int8"], {"calibration": []}, samediff.ArgumentError, "no batches"),
        (["int8"], {"calibration": IMAGES["x"]}, samediff.ArgumentError, "dict of feeds"),
        (["int8"], {"calibration": {"x": IMAGES["x"] * np.nan}}, samediff.NonFiniteError, "finite"),
        (["int8", "b1"], {}, samediff.ArgumentError, "'b1'"),
        (["q4_0", "w1"], {}, samediff.GraphError, "convolution"),
    ],
)
def test_a_refusal_changes_nothing(arguments, options, kind, message):
    sd = network()
    before = sd.summary()
    with pytest.raises(kind, match=message):
        sd.quantize(*arguments, **options)
    assert sd.summary() == before
    with pytest.raises(samediff.GraphError, match="nothing"):
        sd.dequantize()


def test_gradients_pass_through_rounding_and_not_through_saturation(backend):
    sd = SameDiff(backend=backend)
    x = sd.placeholder("x", "float32", (2, 3))
    codes = nn.quantize_linear(x, 0.5, 10).T.max(1)
    y = nn.dequantize_linear(codes, 0.5, 10) * np.float32([2, 3, 4])
    feeds = {"x": [[0.3, 9, 900], [1.1, -2, 0]]}
    assert_array_equal(sd.grad(y.sum(), x).eval(feeds), [[0, 3, 0], [2, 0, 0]])
    inside = sd.cond(x.sum() > 0, lambda: codes.astype("float32"), lambda: x[0])
    with pytest.raises(samediff.GradientError, match="quantised integers enter"):
        sd.grad(inside.sum(), x).eval(feeds)


@pytest.mark.parametrize("calibration", [None, IMAGES])
def test_gradients_are_near_those_of_the_float_model(calibration):
    gradients = []
    for is_quantised in False, True:
        sd = network()
        if is_quantised:
            sd.quantize("int8", calibration=calibration)
        function = sd.function(["x"], [sd.grad(np.square(sd["y"]).sum(), sd["x"])])
        gradients += function(IMAGES["x"])
    assert function.explain().count("by int8") == 3
    assert cosine(*gradients) > 0.95


W = np.rint(normal(64, 24) * 20).astype("int8")
SCALES = np.float32(0.004 + abs(normal(24)) / 999)
NUMBERS = {
    "w": W,
    "ws": SCALES,
    "wz": np.zeros(24, "int8"),
    "s": np.float32(0.04),
    "z": np.uint8(128),
}
ROUNDED = "q = QuantizeLinear(x, s, z) "
AS_IMAGE = "i = Reshape(q, shape) "
FILTERS = {"w": W.T.reshape(24, 64, 1, 1).copy(), "shape": [-1, 64, 1, 1]}
BIAS = {"b": np.int32(normal(24) * 999)}
PRODUCTS = {
    "MatMulInteger": (
        """q, xs, xz = DynamicQuantizeLinear(x)  p = MatMulInteger(q, w, xz, wz)  f = Cast<to=1>(p)
        both = Mul(xs, ws)  y = Mul(f, both)""",
        {},
    ),
    "ConvInteger": (
        f"""q, xs, xz = DynamicQuantizeLinear(x)  {AS_IMAGE} p = ConvInteger(i, w, xz, wz)
        f = Cast<to=1>(p)  both = Mul(xs, ws)  r = Mul(f, both)  y = Flatten(r)""",
        {
            **FILTERS,
            "w": (FILTERS["w"].astype(int) + 128).astype("uint8"),
            "ws": SCALES[0],
            "wz": np.uint8(128),
        },
    ),
    "DynamicQuantizeMatMul": ("y = com.microsoft.DynamicQuantizeMatMul(x, w, ws, wz)", {}),
    "QLinearMatMul": (
        ROUNDED + "p = QLinearMatMul(q, s, z, w, ws, wz, s, z)  y = DequantizeLinear(p, s, z)",
        {},
    ),
    "QGemm": (ROUNDED + "y = com.microsoft.QGemm(q, s, z, w, ws, wz, b)", BIAS),
    "QLinearConv": (
        ROUNDED
        + AS_IMAGE
        + "p = QLinearConv(i, s, z, w, ws, wz, s, z, b)  "
        + "r = DequantizeLinear(p, s, z)  y = Flatten(r)",
        FILTERS | BIAS,
    ),
    "Gemm": (
        ROUNDED
        + """d = DequantizeLinear(q, s, z)  v = DequantizeLinear(w, ws, wz)
        c = DequantizeLinear<axis=0>(b, bs)  y = Gemm(d, v, c)""",
        BIAS | {"bs": SCALES * np.float32(0.04)},
    ),
    "MatMulNBits": (
        "y = com.microsoft.MatMulNBits<K=64, N=24, block_size=32>(x, w, ws, wz)",
        {
            "w": np.random.default_rng(0).integers(0, 256, (24, 2, 16), "uint8"),
            "ws": np.repeat(SCALES, 2) * 4,
            "wz": np.full(24, 0x97, "uint8"),
        },
    ),
}


@pytest.mark.parametrize("operator", PRODUCTS)
def test_adapters_on_every_quantised_product(operator, tmp_path):
    text, weights = PRODUCTS[operator]
    sd = samediff.load(
        parsed(f"g (float[n, 64] x) => (float[n, 24] y) {{ {text} }}", **NUMBERS | weights)
    )
    feeds = {"x": normal(50, 64)}
    start = sd["y"].eval(feeds)
    target = start + feeds["x"] @ normal(64, 1) @ normal(1, 24) / 20
    factors = sd.add_lora("w", rank=2)
    assert [x.name for x in factors] == ["w/lora_a", "w/lora_b"]
    assert error(sd["y"].eval(feeds), start) < 0.01
    step = sd.train_step(loss=np.square(sd["y"] - target).mean(), updater=Adam(0.02))
    for _ in range(80):
        step.run(feeds)
    assert step.frozen_parameters >= 64 * 24
    sd = sd.cut(outputs=["y"])
    tuned = sd["y"].eval(feeds)
    assert error(tuned - start, target - start) < 0.2
    sd.merge_lora()
    merged = sd["y"].eval(feeds)
    assert error(merged - start, tuned - start) < (0.3 if operator == "MatMulNBits" else 0.1)
    model = saved(sd, tmp_path)
    assert operator in operators(model) or operator == "ConvInteger"
    assert error(in_onnxruntime(model, feeds)[0], merged) < 0.01


@pytest.mark.parametrize("format", ["q4_0", "q4_k"])
def test_a_merge_keeps_an_update_smaller_than_a_step(format):
    sd, w = SameDiff(), normal(512, 64)
    x = sd.placeholder("x", "float32", (None, 512))
    if format == "q4_0":
        y = x @ sd.var("w", w)
        sd.quantize(format)
    else:
        data = np.random.default_rng(0).integers(0, 256, (64, 2, 144), "uint8")
        data[..., :4] = np.float16([0.005, 0.03]).view("uint8")
        y = x @ nn.dequantize_blocks(sd.constant("w", data.reshape(64, -1)), format).T
    direction = {"x": normal(1, 512)}
    start, (a, b) = y.eval(direction), sd.add_lora("w", rank=1)
    a.value, b.value = direction["x"].T / 40, normal(1, 64)
    tuned = y.eval(direction)
    sd.merge_lora()
    assert error(y.eval(direction) - start, tuned - start) < 0.25


def test_a_merge_leaves_a_tied_table_alone(tmp_path):
    sd = language_model()
    sd.quantize("q8_0")
    table, (_, b) = sd["table"].eval(), sd.add_lora("table", rank=2)
    b.value = normal(*b.shape)
    tuned = sd["y"].eval(IDS)
    sd.save_lora(tmp_path)
    sd.merge_lora()
    assert_array_equal(sd["table"].eval(), table)
    assert error(sd["y"].eval(IDS), tuned) < 0.02
    assert sd.outputs == ["y"]
    (again := language_model()).quantize("q8_0")
    again.load_lora(tmp_path)
    assert_allclose(again["y"].eval(IDS), tuned, 1e-5, 1e-5)


def test_gradients_pass_through_rounding_in_a_loop(backend):
    sd = SameDiff(backend=backend)
    x = sd.placeholder("x", "float32", (3,))

    def step(carry, row):
        return 2 * nn.dequantize_linear(*nn.dynamic_quantize_linear(carry)), row

    last, _ = sd.scan(step, x, np.arange(4))
    assert_allclose(sd.grad(last.sum(), x).eval({"x": [0.3, 1, -0.6]}), [16] * 3, 1e-6)


def test_the_command(tmp_path):
    network().save(tmp_path / "in.onnx")
    np.save(tmp_path / "x.npy", IMAGES["x"])
    files = [str(tmp_path / x) for x in ("in.onnx", "out.onnx", "x.npy")]
    code = "import sys; from samediff.cli import main; sys.exit(main({}))"
    report = json.loads(
        run_python(code.format(["convert", *files, "--quantize", "int8", "--calibrate", "--json"]))
    )
    before, after = (in_onnxruntime(onnx.load(x), IMAGES)[0] for x in files[:2])
    assert report["errors"]["y"] == pytest.approx(error(after, before), 0.2)
    assert report["bytes"] == (tmp_path / "out.onnx").stat().st_size
    assert sorted(report["quantized"]) == ["w1", "w2", "w3", "w4"]
