"""What exporters write and the standard's text leaves open or reads otherwise.

Expected values come from onnxruntime, or from NumPy for the phase and the DFT.
"""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest

import samediff

NUMBERS = np.random.default_rng(0)


def floats(*shape):
    return NUMBERS.standard_normal(shape, np.float32)


@pytest.fixture
def load(tmp_path):
    def save_and_load(text, **weights):
        model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 19]>' + text)
        for name, value in weights.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        onnx.save(model, tmp_path / "model.onnx")
        return samediff.load(tmp_path / "model.onnx")

    return save_and_load


@pytest.fixture
def check(load, tmp_path):
    def compare(text, *calls, **weights):
        sd, session = load(text, **weights), onnxruntime.InferenceSession(tmp_path / "model.onnx")
        for feeds in calls:
            for got, want in zip(sd.output(feeds).values(), session.run(None, feeds), strict=True):
                np.testing.assert_allclose(got, want, 1e-5, 1e-6, strict=True)

    return compare


@pytest.mark.parametrize("rows", ["n", 3])
def test_unbind_drops_the_axis(rows, check):
    text = f"""g (float[{rows}, 2] x) => (float[] y) {{
        parts = SplitToSequence<keepdims = 0>(x, one)
        y = SequenceAt(parts, one) }}"""
    check(text, {"x": floats(3, 2)}, one=np.int64(1))


@pytest.mark.parametrize("count", ["ten", '""'])
def test_a_loop_without_a_condition_stops_at_a_break(count, check):
    text = f"""g (float x) => (float y, float[] rows) {{
        y, rows = Loop({count}, "", x) <body = b (int64 i, bool c, float a)
            => (bool goes_on, float doubled, float row) {{
            doubled = Add(a, a)
            row = Neg(a)
            goes_on = Less(doubled, bound) }}> }}"""
    calls = [{"x": np.array(x, np.float32)} for x in (1, 9, 1e-5)]
    check(text, *calls, ten=np.int64(10), bound=np.float32(5))


@pytest.mark.parametrize(
    ("start", "end"), [(-5, -(2**63)), (-2, 2**63 - 1), (9, 2**31 - 1), (-9, 0), (-1, -9)]
)
def test_a_backward_slice(start, end, check):
    bounds = {"start": [start], "end": [end], "axis": [-1], "step": [-2]}
    bounds = {name: np.int64(bound) for name, bound in bounds.items()}
    body = "=> (float[] y) { y = Slice(x, start, end, axis, step) }"
    check("g (float[2, n] x)" + body, *({"x": floats(2, n)} for n in (3, 7, 1)), **bounds)
    fed = ", ".join(f"int64[1] {name}" for name in bounds)
    check(f"g (float[2, n] x, {fed})" + body, {"x": floats(2, 3), **bounds})


def test_squeeze_with_an_empty_list_of_axes(check):
    text = "g (float[1, 2, 1] x) => (float[] y) { y = Squeeze(x, axes) }"
    check(text, {"x": floats(1, 2, 1)}, axes=np.int64([]))


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
def test_valid_pooling_rounds_up_with_ceil_mode(op_type, check):
    text = f"""g (float[1, 1, n] x) => (float[] y) {{
        y = {op_type}<kernel_shape = [3], strides = [2], auto_pad = "VALID", ceil_mode = 1>(x) }}"""
    check(text, {"x": floats(1, 1, 8)}, {"x": floats(1, 1, 7)})


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scale", [1.1, 0.6])
def test_resize_by_an_inexact_scale(mode, scale, check):
    text = f"""g (float[1, 1, n, 2] x) => (float[] y) {{
        y = Resize<mode = "{mode}", nearest_mode = "floor">(x, "", scales) }}"""
    calls = [{"x": floats(1, 1, n, 2)} for n in (5, 12)]
    check(text, *calls, scales=np.float32([1, 1, scale, 1]))


def test_an_empty_sequence_ends_in_a_state_of_zeros(check):
    text = """g (float[3, 2, 2] x, int32[2] lengths) => (float[] y, float[] last) {
        y, last = GRU<hidden_size = 2>(x, w, w, "", lengths, first) }"""
    feeds = {"x": floats(3, 2, 2), "lengths": np.int32([2, 0])}
    check(text, feeds, w=floats(1, 6, 2), first=floats(1, 2, 2))


@pytest.mark.parametrize("nodes", ["y = Gemm<alpha = 0.00000095367>(x, x)", "y = Sum(x, x, z)"])
def test_float16_does_not_overflow_within_an_operator(nodes, check):
    x = np.float16([[4e4]])
    check(f"g (float16[1, 1] x) => (float16[] y) {{ {nodes} }}", {"x": x}, z=-x)


ARCTAN2 = """
    slope = Div(im, re)
    angle = Atan(slope)
    up = Add(angle, pi)
    down = Sub(angle, pi)
    above = Greater(im, zero)
    turned = Where(above, up, down)
    left = Less(re, zero)
    y = Where(left, turned, angle)"""


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("pi", ["pi = Identity(given)", "pi = CastLike(single, re)"])
def test_pytorchs_arctan2(dtype, pi, load):
    kind = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    sd = load(
        f"g ({kind}[n] im, {kind}[n] re) => ({kind}[n] y) {{ {pi} {ARCTAN2} }}",
        given=np.array(np.pi, dtype),
        single=np.float32(np.pi),
        zero=np.zeros((), dtype),
    )
    im, re = np.array(list(itertools.product([-2, -0.0, 0, 1], repeat=2)), dtype).T
    y, slope = sd.function(["im", "re"], ["y", sd.grad(sd["y"], sd["im"])])(im, re)
    tolerance = 4 * np.finfo(dtype).eps
    np.testing.assert_allclose(y, np.arctan2(im, re), tolerance)
    np.testing.assert_allclose(slope, re / np.maximum(im * im + re * re, 1), tolerance)


@pytest.mark.parametrize(("pi", "zero"), [(3, 0), (np.pi, 0.5)])
def test_other_constants_do_not_make_an_arctan2(pi, zero, check):
    text = f"g (float[n] im, float[n] re) => (float[n] y) {{ {ARCTAN2} }}"
    check(text, {"im": floats(30), "re": floats(30)}, pi=np.float32(pi), zero=np.float32(zero))


@pytest.mark.parametrize(("onesided", "length"), [(1, 20), (0, 20), (0, 202)])
def test_the_phase_of_a_real_bin_is_never_minus_pi(onesided, length, load):
    sd = load(
        f"""g (float[b, n, 1] x) => (float[] y) {{
            z = DFT<onesided = {onesided}>(x)
            re = Gather<axis = 2>(z, first)
            im = Gather<axis = 2>(z, second) {ARCTAN2} }}""",
        first=np.int64(0),
        second=np.int64(1),
        pi=np.float32(np.pi),
        zero=np.float32(0),
    )
    x = np.concatenate([floats(15, length), np.zeros((1, length), np.float32)])
    ends = [0, length // 2]
    want = np.where(np.fft.rfft(x)[:, ends].real < 0, np.float32(np.pi), 0)
    np.testing.assert_array_equal(sd.output({"x": x[..., None]})["y"][:, ends], want)


@pytest.mark.parametrize("parts", [1, 2])
def test_the_inverse_dft_is_as_accurate_as_the_forward_one(parts, load):
    x, errors = floats(1, 100, parts) + 1000, []
    for inverse, transform in enumerate((np.fft.fft, np.fft.ifft)):
        text = f"g (float[1, n, {parts}] x) => (float[] y) {{ y = DFT<inverse = {inverse}>(x) }}"
        got = load(text).output({"x": x})["y"] @ [1, 1j]
        want = transform(x @ np.array([1, 1j])[:parts])
        errors.append(np.median(abs(got - want) / abs(want)))
    assert errors[1] < 4 * errors[0]
