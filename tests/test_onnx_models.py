"""What exported models ask of the importer: shapes that are computed, and large files."""

import mmap

import numpy as np
import onnx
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
    [("Div", lambda a: int(a / 3)), ("Mod", lambda a: a % 3), ("Mod<fmod = 1>", lambda a: np.fmod(a, 3))],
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


def owner(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return getattr(array, "obj", array)


@pytest.mark.parametrize("is_large", [False, True])
def test_only_a_large_file_of_weights_is_mapped(is_large, external_model, monkeypatch):
    if is_large:
        monkeypatch.setattr(external, "SMALLEST_MAPPED", 1)
    sd = samediff.load(external_model)
    assert isinstance(owner(sd["first"].value), mmap.mmap) == is_large
    for name, want in WEIGHTS.items():
        np.testing.assert_array_equal(sd[name].value, want, strict=True)
    assert sd.output({"x": [1, 1]})["y"].tolist() == [4, 6]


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
