"""SameDiff's .fb files: the container, control flow, training state and refusals."""

import json
import struct
import zipfile

import numpy as np
import pytest
from flat_files import VARIABLE, FlatFile, flat_array

import samediff
from samediff import SameDiff, training
from samediff.cli import main
from samediff.formats.flatgraph.codec import decode
from samediff.formats.flatgraph.schema import FlatArray, UpdaterState

ROWS = np.arange(6.0).reshape(3, 2)
WEIGHTS = np.array([[0.5, -1.0], [2.0, 0.25]])
JAVA = "org.nd4j.linalg."


def again(sd, folder, **options):
    sd.save(folder / "again.fb")
    return samediff.load(folder / "again.fb", **options)


def dense_file():
    file = FlatFile()
    file.placeholder("x", "float64", [3, 2])
    file.stored("w", WEIGHTS, VARIABLE, order="f")
    file.op("reduce_mean", [file.op("mmul", ["x", "w"], name="y")], name="loss", op_type=5)
    file.graph.losses = ["loss"]
    return file


def test_names_kinds_and_column_major_weights(tmp_path, backend):
    sd = dense_file().load(tmp_path, backend=backend)
    assert [(x.name, x.kind) for x in sd.variables()] == [
        *[("x", "placeholder"), ("w", "variable"), ("y", "array"), ("loss", "array")]
    ]
    assert (sd.outputs, sd.losses) == (["loss"], ["loss"])
    np.testing.assert_allclose(sd["y"].eval({"x": ROWS}), ROWS @ WEIGHTS)


def test_the_bytes_follow_the_format(tmp_path):
    sd = SameDiff()
    x = sd.placeholder("x", "float32", ("batch", 2))
    sd.math.tanh(x + sd.var("w", np.float32([[1, 2]])))
    sd.save(tmp_path / "m.fb")
    data = (tmp_path / "m.fb").read_bytes()

    def read(kind, position):
        return struct.unpack_from("<" + kind, data, position)[0]

    def follow(position):
        return position + read("I", position)

    def field(table, slot):
        return table + read("H", table - read("i", table) + 4 + 2 * slot)

    def vector(table, slot, kind):
        start, size = follow(field(table, slot)), struct.calcsize(kind)
        places = [start + 4 + size * i for i in range(read("I", start))]
        return [follow(each) if kind == "I" else read(kind, each) for each in places]

    (x, w, *_), (add, tanh) = vector(follow(0), 1, "I"), vector(follow(0), 2, "I")
    assert (vector(x, 3, "q"), read("b", field(x, 2)), read("b", field(x, 6))) == ([-1, 2], 5, 3)
    array = follow(field(w, 4))
    assert vector(array, 0, "q") == [2, 1, 2, 2, 1, 8192, 1, 99]
    assert bytes(vector(array, 1, "B")) == struct.pack(">2f", 1, 2)
    assert bytes(vector(add, 16, "B")) == b"add"
    assert (read("b", field(add, 2)), read("q", field(add, 3))) == (21, -5176033361941572836)
    assert (read("b", field(tanh, 2)), read("q", field(tanh, 3))) == (3, 29)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint16", "int64", "float16", "bfloat16", "T"])
@pytest.mark.parametrize("shape", [(), (2, 0), (2, 3)])
def test_arrays_are_kept(dtype, shape, tmp_path):
    sd, value = SameDiff(), (np.arange(np.prod(shape, dtype=int)) * 7 + 1).reshape(shape)
    sd.constant("c", value.astype(dtype))
    np.testing.assert_array_equal(again(sd, tmp_path)["c"].value, value.astype(dtype), strict=True)


def test_strings_in_the_older_form(tmp_path):
    file = FlatFile()
    data = np.frombuffer(struct.pack(">4q", 2, 0, 1, 3) + b"abc", np.uint8)
    file.add("s", "bool", 1, array=FlatArray([1, 2, 1, 0, 1, 99], data, 50, 1))
    assert file.load(tmp_path)["s"].value.tolist() == ["a", "bc"]


def test_a_feed_of_another_shape_warns_and_runs(tmp_path):
    sd = dense_file().load(tmp_path)
    sd.save(tmp_path / "m.samediff")
    for graph in (sd, samediff.load(tmp_path / "m.samediff")):
        assert graph["loss"].eval({"x": ROWS}) == pytest.approx((ROWS @ WEIGHTS).mean())
        with pytest.warns(UserWarning, match=r"'x' has shape \(3, 2\), but got \(2, 2\)") as caught:
            assert graph["loss"].eval({"x": ROWS[:2]}) == pytest.approx((ROWS[:2] @ WEIGHTS).mean())
        assert caught[0].filename == __file__


def test_training_resumes_from_the_stored_state(tmp_path):
    file = dense_file()
    rate = {"scheduleType": "EPOCH", "initialValue": 0.4, "decayRate": 0.5, "step": 1.0}
    fixed = {"@class": JAVA + "schedule.FixedSchedule", "value": 0.1}
    file.graph.training_config = json.dumps(
        {
            "updater": {
                "@class": JAVA + "learning.config.Nesterovs",
                "learningRate": "NaN",
                "learningRateSchedule": {"@class": JAVA + "schedule.StepSchedule", **rate},
                "momentum": 0.5,
            },
            "regularization": [
                {"@class": JAVA + "learning.regularization.L2Regularization", "l2": fixed}
            ],
            "minimize": True,
            "dataSetFeatureMapping": ["x"],
            "iterationCount": 7,
            "epochCount": 2,
        }
    )
    velocity = np.array([[1.0, 2], [3, 4]])
    file.graph.updater_state = [UpdaterState("w", ["V"], [flat_array(velocity.reshape(1, 4))])]
    gradient = ROWS.T @ np.full((3, 2), 1 / 6) + 0.1 * WEIGHTS
    expected = WEIGHTS - (0.5 * velocity - 1.5 * (0.5 * velocity - 0.1 * gradient))
    sd = file.load(tmp_path)
    for graph in (again(sd, tmp_path), sd):
        graph.train_step()({"x": ROWS})
        np.testing.assert_allclose(graph["w"].value, expected)
    written = json.loads(decode((tmp_path / "again.fb").read_bytes()).training_config)
    assert (written["dataSetFeatureMapping"], written["iterationCount"]) == (["x"], 7)
    assert written["updater"]["learningRateSchedule"].items() >= rate.items()
    assert written["regularization"][0]["l2"] == fixed


@pytest.mark.parametrize(
    "config",
    [
        training.TrainingConfig(training.AMSGrad(0.1, beta1=0.5), maximize=True),
        training.TrainingConfig(training.RmsProp(training.MapSchedule({0: 0.1, 1: 0.2}))),
        training.TrainingConfig(training.AdaGrad(training.CycleSchedule(0.1, 20, per="epoch"))),
        training.TrainingConfig(
            training.AdaDelta(), regularization=training.WeightDecay(0.1, apply_learning_rate=False)
        ),
    ],
)
def test_a_run_is_the_same_across_a_save(config, tmp_path):
    sd = dense_file().load(tmp_path, backend="reference")
    sd.training_config = config
    sd.train_step()({"x": ROWS})
    other = again(sd, tmp_path, backend="reference")
    assert other.training_config == config
    for graph in (sd, other):
        graph.train_step()({"x": -ROWS})
    np.testing.assert_array_equal(other["w"].value, sd["w"].value)


def test_a_warm_up_is_written_as_a_table_or_refused(tmp_path):
    sd = dense_file().load(tmp_path)
    sd.training_config = training.TrainingConfig(training.Sgd(training.RampSchedule(1.0, 4)))
    rate = again(sd, tmp_path).training_config.updater.learning_rate
    assert rate == training.MapSchedule({0: 0.25, 1: 0.5, 2: 0.75, 3: 1.0})
    decaying = training.RampSchedule(training.StepSchedule(1.0, 0.5, 2), 4)
    sd.training_config = training.TrainingConfig(training.Sgd(decaying))
    with pytest.raises(samediff.UnsupportedError, match="RampSchedule of a StepSchedule"):
        again(sd, tmp_path)


def test_a_loop_as_java_builds_it(tmp_path):
    file = FlatFile()
    x, factor = file.placeholder("x", "float64", []), file.stored("factor", 3.0, VARIABLE)
    start, outer = (file.op("enter", [each], fields={"frameName": "f"}) for each in (x, factor))
    merged = file.op("merge", [start, start])
    merge = file.graph.nodes[0]
    test = file.op("lessthan_scalar", [merged], "bool", scalar=20.0, op_type=11)
    done, going = file.ops("switch", [merged, test], ["float64"] * 2)
    following = file.op("next_iteration", [file.op("multiply", [going, outer])])
    merge.inputs[1] = file.variables[following].id
    file.op("exit", [done], name="y")
    sd = file.load(tmp_path)
    assert sd["y"].eval({"x": 1.0}) == 27
    assert sd.calculate_gradients({"x": 1.0}, ["factor"], loss="y")["factor"] == 27


def test_a_tensor_array_as_java_builds_it(tmp_path):
    file = FlatFile()
    handle, flow = file.ops("tensorarrayv3", [], ["bool", "float32"])
    for i in (1, 0):
        inputs = [handle, file.stored(f"i{i}", np.int32(i)), file.stored(f"v{i}", ROWS[i]), flow]
        flow = file.op("tensorarraywritev3", inputs, "float32")
    file.op("tensorarrayreadv3", [handle, "i1"], name="second")
    file.op("tensorarraygatherv3", [handle, file.stored("all", np.int32(-1)), flow], name="both")
    results = file.load(tmp_path).output({}, ["second", "both"])
    assert (results["second"].tolist(), results["both"].tolist()) == ([2, 3], [[0, 1], [2, 3]])


def test_an_assertion_is_kept(tmp_path):
    file = FlatFile()
    file.op("Assert", [file.placeholder("holds", "bool", [])], "bool", name="check")
    file.op("neg", [file.placeholder("x", "float64", [])], name="y", control_deps=["check"])
    for sd in (file.load(tmp_path), again(file.load(tmp_path), tmp_path)):
        assert sd["y"].eval({"holds": True, "x": 2.0}) == -2
        with pytest.raises(samediff.ExecutionError, match="assertion"):
            sd["y"].eval({"holds": False, "x": 2.0})


def test_nested_control_flow_is_written(tmp_path, backend):
    sd = SameDiff()
    xs = sd.placeholder("xs", "float64", ("time", 2))
    w = sd.var("w", np.array(2.0))

    def step(total, x):
        grown, _ = sd.while_loop(lambda y, _: y.sum() < 10, lambda y, _: (y * w + 1, w), [x, w])
        return total + sd.cond(x[0] > 1, lambda: grown, lambda: np.ones(2)), grown

    total, rows = sd.scan(step, np.zeros(2), xs, reverse=True)
    total.rename("total"), rows.rename("rows")
    results = again(sd, tmp_path, backend=backend).output({"xs": ROWS}, ["total", "rows"])
    assert results["rows"].tolist() == [[3, 7], [5, 7], [9, 11]]
    assert results["total"].tolist() == [15, 19]


def test_a_gradient_is_written_for_sizes_that_broadcast(tmp_path):
    sd = SameDiff()
    x, y = (sd.placeholder(name, "float64", (None,)) for name in "xy")
    sd.grad(np.sin(x * y), [x])[0].rename("slope")
    slope, y = again(sd, tmp_path)["slope"], ROWS[:, 1]
    np.testing.assert_allclose(slope.eval({"x": y, "y": y}), y * np.cos(y * y))
    np.testing.assert_allclose(slope.eval({"x": [2.0], "y": y}), [(y * np.cos(2 * y)).sum()])


def test_a_loop_is_written_in_its_converted_dtype(tmp_path):
    sd = SameDiff()
    x, w = sd.placeholder("x", "float32", ()), sd.var("w", np.float32(3))
    sd.while_loop(lambda y: y < 20, lambda y: y * w, x).rename("y")
    sd.convert_dtypes("float64")
    assert again(sd, tmp_path)["y"].eval({"x": 1 + 2**-40}) == 27 * (1 + 2**-40)


def test_random_draws_are_written_with_their_parameters(tmp_path):
    sd = SameDiff()
    sd.random.normal(5, 0.5, (4000,), name="drawn")
    sd.random.normal(5, 0.5, sd.placeholder("shape", "int64", (1,)), name="shaped")
    for drawn in again(sd, tmp_path).output({"shape": [4000]}, ["drawn", "shaped"]).values():
        assert (drawn.size, drawn.mean(), drawn.std()) == pytest.approx((4000, 5, 0.5), abs=0.05)


def test_unsupported_ops_are_listed_and_the_rest_runs(tmp_path, capsys):
    file = dense_file()
    file.ops("unheard", [file.op("knn_unknown", ["y"])], ["float64"] * 2, name="beyond")
    file.op("mmul", ["x", "w"], ints=[0, 0, 0, 1], name="surplus")
    sd = file.load(tmp_path)
    np.testing.assert_allclose(sd["y"].eval({"x": ROWS}), ROWS @ WEIGHTS)
    with pytest.raises(samediff.UnsupportedError, match=r"knn_unknown .* mmul .*4 int.* unheard"):
        sd["beyond:1"].eval({"x": ROWS})
    assert not main(["inspect", str(tmp_path / "model.fb")])
    assert "unheard (unsupported)" in capsys.readouterr().out


def test_what_cannot_be_written_is_listed_and_leaves_no_file(tmp_path):
    sd = SameDiff()
    x = sd.placeholder("x", "float64", (2, 2))
    samediff.fft.rfft(x), samediff.linalg.eigh(x)
    sd.training_config = training.TrainingConfig(training.Adam(), clip_norm=1)
    with pytest.raises(samediff.UnsupportedError, match=r"rfft .*\n.*eigh .*\n.*clip_norm"):
        sd.save(tmp_path / "m.fb")
    assert not list(tmp_path.iterdir())


def test_newer_containers_are_named(tmp_path):
    (tmp_path / "a").write_bytes(b"SDNB" + bytes(60))
    with zipfile.ZipFile(tmp_path / "b", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "a", "model")
    for name, kind in (("a", "sdnb"), ("b", "sdz")):
        with pytest.raises(samediff.UnsupportedError, match=rf"\.{kind} format"):
            samediff.load(tmp_path / name)


def test_a_damaged_file_opens_or_gives_our_error(tmp_path):
    path, random = dense_file().save(tmp_path), np.random.default_rng(0)
    content, refused = path.read_bytes(), 0
    for trial in range(300):
        damaged = bytearray(content[: random.integers(1, len(content))] if trial < 30 else content)
        damaged[random.integers(len(damaged))] = random.integers(256)
        path.write_bytes(damaged)
        try:
            samediff.load(path)
        except samediff.SameDiffError:
            refused += 1
    assert refused > 60


def test_convert_to_and_from_other_formats(tmp_path):
    source = dense_file().save(tmp_path)
    for name in ("a.samediff", "b.fb", "c.onnx", "d.fb"):
        assert not main(["convert", str(source), str(tmp_path / name)])
        source = tmp_path / name
    assert samediff.load(source)["loss"].eval({"x": ROWS}) == pytest.approx((ROWS @ WEIGHTS).mean())
