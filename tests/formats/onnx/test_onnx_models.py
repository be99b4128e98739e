"""What exported models ask of the importer: computed shapes, loops that grow, large files."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import samediff
from samediff.formats.onnx import external

HEADER = '<ir_version: 10, opset_import: ["": 21]>'


@pytest.fixture
def load(tmp_path):
    def save_and_load(text):
        onnx.save(onnx.parser.parse_model(HEADER + text), tmp_path / "model.onnx")
        return samediff.load(tmp_path / "model.onnx")

    return save_and_load


def compiled(sd):
    return sd.function(sd.inputs, sd.outputs)


def test_one_compile_serves_an_expand_by_a_difference_of_sizes(load):
    # PyTorch's exporter asks of each size whether it is -1.
    run = compiled(
        load("""
        g (float[total] mask, float[past] cache) => (float[1, new] y)
            <int64[1] keep = {-1}, int64[1] one = {1}, float[1, 1] x = {5}> {
            a = Shape(mask) b = Shape(cache) new = Sub(a, b)
            wanted = Concat<axis = 0>(keep, new)
            is_kept = Equal(wanted, keep)
            shape = Where(is_kept, one, wanted)
            y = Expand(x, shape)
        }""")
    )
    for total, past in [(7, 4), (4, 0), (9, 8), (3, 3)]:
        assert run(np.zeros(total), np.zeros(past))[0].tolist() == [[5] * (total - past)]
    assert run.compilations == 1
    assert run(np.zeros(2), np.zeros(3))[0].tolist() == [[5]]


@pytest.mark.parametrize(
    ("operator", "function"),
    [
        ("Div", lambda a: int(a / 3)),
        ("Mod", lambda a: a % 3),
        ("Mod<fmod = 1>", lambda a: np.fmod(a, 3)),
    ],
)
def test_a_quotient_of_sizes_compiles_once_for_each_sign(operator, function, load):
    run = compiled(
        load(f"""
        g (float[n] x) => (float[m] y) <int64[1] five = {{5}}, int64[1] three = {{3}}> {{
            n = Shape(x) a = Sub(n, five) b = {operator}(a, three) c = Add(b, five)
            y = ConstantOfShape(c)
        }}""")
    )
    for n in range(12):
        assert run(np.zeros(n))[0].shape == (function(n - 5) + 5,)
    assert run.compilations <= 2


def test_one_compile_serves_every_length_that_data_decides(load):
    run = compiled(
        load("""
        g (int64[n] durations) => (float[n, frames] y) {
            n = Shape(durations) frames = ReduceSum(durations)
            shape = Concat<axis = 0>(n, frames)
            y = ConstantOfShape(shape)
        }""")
    )
    for durations in ([1, 2], [4, 4], [1], [3, 2, 9]):
        assert run(durations)[0].shape == (len(durations), sum(durations))
    assert run.compilations == 1
    assert run([0, 0])[0].shape == (2, 0)
    with pytest.raises(samediff.ShapeError, match="negative"):
        run([1, -3])


def test_a_slice_from_a_difference_of_sizes_keeps_its_rank(load):
    sd = load("""
        g (float[n, 2] x, float[m] z) => (float[k, 2] y) <int64[1] end = {99}> {
            n = Shape<end = 1>(x) m = Shape(z) start = Sub(m, n)
            y = Slice(x, start, end)
        }""")
    assert sd["y"].shape == (None, 2)
    x = np.arange(8).reshape(4, 2)
    for m in range(10):
        np.testing.assert_array_equal(sd["y"].eval({"x": x, "z": np.zeros(m)}), x[m - 4 :])


def assert_matches_onnxruntime(tmp_path, run, *feeds):
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    names = [x.name for x in session.get_inputs()]
    wanted = session.run(None, dict(zip(names, map(np.asarray, feeds), strict=True)))
    for got, want in zip(run(*feeds), wanted, strict=True):
        np.testing.assert_allclose(got, want, 1e-5, 1e-5, strict=True)


# Appends the sum of the last two numbers, until one is over 20. There are six positions to look up.
GENERATION = """
    g (int64 most, float[n] prompt) => (float[m] text, float[k] scores)
        <bool go = {1}, float[6] positions = {1, 2, 3, 4, 5, 6}> {
        text, scores = Loop(most, go, prompt) <body = b (int64 i, bool c, float[?] old)
            => (bool on, float[?] new, float score)
            <int64[1] start = {-2}, int64[1] end = {99}, float top = {20}> {
            tail = Slice(old, start, end)
            next = ReduceSum(tail)
            new = Concat<axis = 0>(old, next)
            last = Squeeze(next)
            weight = Gather(positions, i)
            score = Mul(last, weight)
            on = LessOrEqual(last, top)
        }> }"""


def test_a_loop_that_lengthens_its_value_runs_differentiates_and_saves(load, tmp_path):
    sd = load(GENERATION)
    assert (sd["text"].shape, sd["scores"].shape) == ((None,), (None,))
    sd.grad("text", "prompt").rename("slope")
    sd.save(tmp_path / "model.samediff")
    run = samediff.load(tmp_path / "model.samediff").function(sd.inputs, [*sd.outputs, "slope"])
    text, scores, slope = run(2**63 - 1, [1, 1])
    assert text.tolist() == [1, 1, 2, 3, 5, 8, 13, 21]
    assert scores.tolist() == [2, 6, 15, 32, 65, 126]
    assert slope.tolist() == [21, 33]
    compilations = run.compilations
    assert run(2**63 - 1, [7, 7, 1, 1])[0].tolist()[2:] == text.tolist()
    assert run.compilations == compilations
    assert run(2, [1, 1])[0].tolist() == [1, 1, 2, 3]
    assert [x.tolist() for x in run(0, [1, 1])] == [[1, 1], [], [1, 1]]
    assert run(9, [30])[0].tolist() == [30, 30]
    with pytest.raises(samediff.OutOfRangeError):
        run(9, [0, 1])


def test_a_loop_may_gather_a_number_of_elements_that_data_decides(load, tmp_path):
    sd = load("""
        g (float[n, 3] x) => (int64[1, ?] places) <int64[1, 0] none = {}> {
            shape = Shape<end = 1>(x) count = Squeeze(shape)
            places = Loop(count, "", none) <body = b (int64 i, bool c, int64[1, ?] old)
                => (bool on, int64[1, ?] new) {
                on = Identity(c) row = Gather(x, i) found = NonZero(row)
                new = Concat<axis = 1>(old, found)
            }> }""")
    for x in ([[1, 0, 1], [0, 0, 0], [0, 4, 0]], [[1, 1, 1]]):
        assert_matches_onnxruntime(tmp_path, compiled(sd), np.float32(x))


def test_sequences_of_dynamic_length(load, tmp_path):
    sd = load("""
        g (float[2, n] x) => (float[?, ?] joined, float[?, ?, ?] stacked, int64 length, float[?] y)
            <int64 last = {-1}, bool go = {1}, float[2, 1] first = {8, 9}> {
            columns = SplitToSequence<axis = 1>(x)
            count = SequenceLength(columns)
            start = SequenceConstruct(first)
            sums, total = Loop(count, go, start, first) <body = b
                (int64 i, bool c, seq(float[2, 1]) s, float[2, 1] a)
                => (bool on, seq(float[2, 1]) u, float[2, 1] b) {
                on = Identity(c) column = SequenceAt(columns, i) b = Add(a, column)
                t = SequenceInsert(s, b) u = Identity(t)
            }>
            joined = ConcatFromSequence<axis = -2>(sums)
            stacked = ConcatFromSequence<axis = -1, new_axis = 1>(sums)
            length = SequenceLength(sums)
            vectors = SplitToSequence<axis = -1, keepdims = 0>(x)
            y = SequenceAt(vectors, last)
        }""")
    run = compiled(sd)
    for n in (3, 1):
        assert_matches_onnxruntime(tmp_path, run, np.arange(2 * n, dtype="f").reshape(2, n))
    assert run.compilations == 1
    with pytest.raises(samediff.UnsupportedError, match="is a sequence"):
        load("g (float[n] x) => (seq(float[1]) y) { y = SplitToSequence(x) }")


def test_one_compile_suppresses_boxes_for_any_number_of_images_and_classes(load, tmp_path):
    sd = load("""
        g (float[b, n, 4] boxes, float[b, c, n] scores) => (int64[?, 3] kept)
            <int64[1] most = {3}, float[1] overlap = {0.2}, float[1] least = {0.3}> {
            kept = NonMaxSuppression(boxes, scores, most, overlap, least)
        }""")
    run, numbers = compiled(sd), np.random.default_rng(0)
    for b, c, n in [(2, 3, 9), (1, 1, 5), (3, 2, 4)]:
        feeds = numbers.random((b, n, 4), "f"), numbers.random((b, c, n), "f")
        assert_matches_onnxruntime(tmp_path, run, *feeds)
    assert run.compilations == 1
    assert run(np.zeros((2, 0, 4)), np.zeros((2, 3, 0)))[0].shape == (0, 3)


@pytest.mark.parametrize(
    "attributes",
    [
        "pads = [1, 0, 1, 0, 1, 1], strides = [2, 1, 2], ceil_mode = 1",
        "storage_order = 1, dilations = [2, 1, 1]",
        'auto_pad = "SAME_LOWER"',
    ],
)
def test_max_pool_gives_the_first_places_in_three_axes(attributes, load, tmp_path):
    sd = load(f"""g (float[b, 2, 4, 5, 6] x) => (float[?, ?, ?, ?, ?] y, int64[?, ?, ?, ?, ?] at) {{
        y, at = MaxPool<kernel_shape = [2, 3, 2], {attributes}>(x) }}""")
    x = np.random.default_rng(0).integers(0, 9, (2, 2, 4, 5, 6)).astype("f")
    assert_matches_onnxruntime(tmp_path, sd.function(["x"], ["y", "at"], backend="reference"), x)


def test_stft_takes_a_signal_without_its_last_axis(load, tmp_path):
    sd = load("""g (float[1, n] x) => (float[1, ?, 3, 2] y) <int64 step = {2}, int64 size = {4}> {
        y = STFT(x, step, "", size) }""")
    assert_matches_onnxruntime(tmp_path, compiled(sd), np.float32([[3, 1, 4, 1, 5, 9, 2, 6]]))


def test_interpolated_integers_are_rounded_and_saturate(load):
    sd = load("""g (uint8[4] x) => (uint8[8] y) <float[1] scales = {2}> {
        y = Resize<mode = "cubic">(x, "", scales) }""")
    # Keys's weights at a quarter are -27, 225, 67 and -9, over 256.
    assert sd.output({"x": [0, 0, 255, 255]})["y"].tolist() == [0, 0, 0, 58, 197, 255, 255, 255]


WEIGHTS = {"odd": np.int8([1, 2, 3]), "w": np.float32([[1, 2], [3, 4]]), "b": np.array([True])}


@pytest.fixture
def external_model(tmp_path):
    model = onnx.parser.parse_model(HEADER + "g (float[2] x) => (float[2] y) { y = MatMul(x, w) }")
    weights = {"first": np.float32([7, 8])} | WEIGHTS
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    path = tmp_path / "inside" / "model.onnx"
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def test_a_loaded_model_does_not_depend_on_its_files(external_model):
    sd = samediff.load(external_model)
    for file in external_model.parent.iterdir():
        with file.open("r+b") as stream:
            stream.write(bytes(file.stat().st_size))
    for name, want in WEIGHTS.items():
        np.testing.assert_array_equal(sd[name].value, want, strict=True)
    assert sd.output({"x": [1, 1]})["y"].tolist() == [4, 6]


def test_weights_that_are_replaced_while_they_are_read_are_refused(external_model, monkeypatch):
    weights, viewed = external_model.with_name("weights"), external._viewed

    def replace_them(content, tensor):
        weights.with_name("new").write_bytes(bytes(weights.stat().st_size))
        weights.with_name("new").replace(weights)
        return viewed(content, tensor)

    monkeypatch.setattr(external, "_viewed", replace_them)
    with pytest.raises(samediff.FormatError, match="changed while it was being read"):
        samediff.load(external_model)


def test_a_model_and_its_weights_may_both_be_links_into_a_cache(external_model, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for name in ("model.onnx", "weights"):
        (snapshot / name).symlink_to(external_model.with_name(name))
    assert samediff.load(snapshot / "model.onnx")["first"].value.tolist() == [7, 8]

    (snapshot / "model.onnx").unlink()
    (snapshot / "model.onnx").write_bytes(external_model.read_bytes())
    with pytest.raises(samediff.FormatError, match="outside the model's folder"):
        samediff.load(snapshot / "model.onnx")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("length", "4", "4 bytes are not float32 of shape"),
        ("offset", "999", "so not 8 from byte 999"),
        ("offset", "-8", "so not 8 from byte -8"),
        ("offset", "x", "invalid literal"),
        ("location", "lost", "there is no file"),
        ("location", "", "there is no file"),
    ],
)
def test_bad_external_data_is_refused(key, value, message, external_model):
    model = onnx.load(external_model, load_external_data=False)
    next(x for x in model.graph.initializer[0].external_data if x.key == key).value = value
    external_model.write_bytes(model.SerializeToString())
    with pytest.raises(samediff.FormatError, match=f"the tensor 'first': .*{message}"):
        samediff.load(external_model)
