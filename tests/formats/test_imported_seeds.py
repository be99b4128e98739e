"""A seed in an ONNX or TensorFlow file starts a series of draws, as it does in their runtimes."""

import numpy as np
import onnx
import onnxruntime
import pytest
from tensorflow_files import F32, Model

import samediff
from samediff import SameDiff

HEADER = '<ir_version: 10, opset_import: ["": 21]>'
ONNX_DRAWS = {
    "RandomNormal": "RandomNormal<shape=[40] SEED>()",
    "RandomUniformLike": "RandomUniformLike<high=2.0 SEED>(x)",
    "Bernoulli": "Bernoulli<dtype=1 SEED>(x)",
    "Dropout": "Dropout<_ SEED>(x, half, on)",
    "Multinomial": "Multinomial<sample_size=40 SEED>(row)",
}
HALVES = {"x": np.full(40, 0.5, "float32")}


def onnx_file(folder, draw):
    seed = "seed=7" if "Dropout" in draw else "seed=7.0"
    seeded = draw.replace(" SEED", f", {seed}").replace("_, ", "")
    unseeded = draw.replace(" SEED", "").replace("<_>", "")
    model = onnx.parser.parse_model(f"""{HEADER} g (float[40] x) => (a, b, c)
        <float half = {{0.5}}, bool on = {{1}}, float[1, 3] row = {{0, 0, 0}}>
        {{ a = {seeded} b = {seeded} c = {unseeded} }}""")
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"


def series(sd, feeds=None):
    """For each output, its draws in two calls."""
    calls = [sd.output(feeds, backend="reference").values() for _ in range(2)]
    return [tuple(x.tobytes() for x in each) for each in zip(*calls, strict=True)]


def assert_seeded(load, feeds=None):
    (a, b, c), (again, _, other) = (series(load(), feeds) for _ in range(2))
    assert a == b == again
    assert len({*a, *c, *other}) == 6


@pytest.mark.parametrize("draw", ONNX_DRAWS.values(), ids=ONNX_DRAWS)
def test_an_onnx_seed_repeats_its_series_and_leaves_other_nodes_alone(draw, tmp_path):
    assert_seeded(lambda: samediff.load(onnx_file(tmp_path, draw)), HALVES)


def test_a_seed_survives_saving(tmp_path):
    sd = samediff.load(onnx_file(tmp_path, ONNX_DRAWS["RandomNormal"]))
    data = sd.to_bytes(outputs=sd.outputs)
    assert_seeded(lambda: SameDiff.from_bytes(data))
    sd.save(tmp_path / "out.onnx")
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1  # a forked test would wait for ever for a pool's threads
    sessions = [onnxruntime.InferenceSession(tmp_path / "out.onnx", settings) for _ in range(2)]
    first, second = ([x.run(["a"], HALVES)[0].tobytes() for _ in range(2)] for x in sessions)
    assert first == second
    assert first[0] != first[1]
    sd.save(tmp_path / "out.fb")
    assert len(set(series(samediff.load(tmp_path / "out.fb"), HALVES)[0])) == 2


def test_a_seeded_draw_in_a_loop_is_new_in_each_iteration(tmp_path, backend):
    model = onnx.parser.parse_model(f"""{HEADER} g () => (y) <int64 three = {{3}}> {{
        y = Loop(three, ) <body = b (int64 i, bool c) => (bool d, float[1] r) {{
            d = Identity(c) r = RandomUniform<shape=[1], seed=1.0>() }}> }}""")
    onnx.save(model, tmp_path / "m.onnx")
    first, second = (samediff.load(tmp_path / "m.onnx", backend=backend)["y"].eval() for _ in "12")
    np.testing.assert_array_equal(first, second)
    assert len(set(first.flat)) == 3


@pytest.mark.parametrize("op", ["RandomUniform", "TruncatedNormal", "RandomShuffle"])
def test_tensorflow_seeds(op, tmp_path):
    m = Model()
    operand, more = (np.arange(40.0), {}) if op == "RandomShuffle" else ([40], {"dtype": F32})
    for seeds in (87654321, 5), (87654321, 5), (0, 0):
        m(op, np.array(operand), seed=seeds[0], seed2=seeds[1], **more)
    assert_seeded(lambda: m.load(tmp_path))
