"""The `samediff` command, on a small ONNX file whose results NumPy gives."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import TensorProto, helper, numpy_helper
from scipy.special import log_softmax, softmax

import samediff
from samediff.cli import main

W = np.array([[0.5, -1], [2, 0.25], [-0.75, 1]], "float32")
X = np.random.default_rng(0).normal(size=(40, 3)).astype("float32")
Y = (X[:, 0] > X[:, 2]).astype("int64")
# It would be an error as Rich markup.
OUT = "[/bold]p"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["x", "w"], ["logits"]),
            helper.make_node("Softmax", ["logits"], [OUT]),
        ],
        "model",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3])],
        [helper.make_tensor_value_info(OUT, TensorProto.FLOAT, ["batch", 2])],
        [numpy_helper.from_array(W, "w")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "m.onnx")
    np.save("x.npy", X)
    np.save("y.npy", Y)
    np.savez("both.npz", x=X, y=Y)
    safetensors.numpy.save_file({"rows": X}, "x.safetensors")
    np.savetxt("x.csv", X, delimiter=";")
    np.savetxt("all.csv", np.c_[X, Y], delimiter=",", header="a,b,c,y", comments="")


@pytest.fixture
def text(capsys):
    def text(line):
        status = main(line.split())
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return printed.out

    return text


@pytest.fixture
def report(text):
    return lambda line: json.loads(text(f"{line} --json"), parse_constant=pytest.fail)


def test_inspect(text, report):
    found = report("inspect m.onnx")
    assert found["inputs"] == [
        {"name": "x", "kind": "placeholder", "dtype": "float32", "shape": ["batch", 3]}
    ]
    assert (found["constant_values"], found["ops"]) == (6, {"matmul": 1, "softmax": 1})
    assert OUT in text("inspect m.onnx")
    assert "logits" in text("inspect m.onnx --all")


@pytest.mark.parametrize(
    "data",
    ["x.npy", "x=x.npy", "both.npz", "x=both.npz:x", "x.safetensors", "x.csv", "all.csv:a,2-3"],
)
def test_run_reads_each_format(report, data):
    values = report(f"run m.onnx {data}")[OUT]["values"]
    np.testing.assert_allclose(values, softmax(X @ W, axis=1), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("r.npy", np.load),
        ("r.npz", lambda path: dict(np.load(path))["logits"]),
        ("r.safetensors", lambda path: safetensors.numpy.load_file(path)["logits"]),
        ("r.csv", lambda path: np.loadtxt(path, delimiter=",")),
    ],
)
def test_run_writes_each_format(text, name, read):
    text(f"run m.onnx x.npy --output logits -o {name}")
    np.testing.assert_allclose(read(name), X @ W, atol=1e-6)


def test_json_spells_what_is_not_finite(report):
    Path("odd.csv").write_text("nan,0,0\ninf,0,0\n")
    values = report("run m.onnx odd.csv --output logits")["logits"]["values"]
    assert values == [["NaN", "NaN"], ["Infinity", "-Infinity"]]


def test_grad(report):
    found = report("grad m.onnx x.npy --of logits --index 1")
    np.testing.assert_allclose(found["x"]["values"], np.tile(W[:, 1], (len(X), 1)))
    found = report("grad m.onnx x.npy --of logits --wrt w")
    np.testing.assert_allclose(found["w"]["values"], X.T @ np.ones((len(X), 2)), rtol=1e-5)


def test_the_gradient_of_a_whole_softmax_gets_a_note(capsys):
    for options, is_noted in ("", True), ("--index 0", False), ("--of logits", False):
        assert main(f"grad m.onnx x.npy {options}".split()) == 0
        assert ("--index picks a class" in capsys.readouterr().err) == is_noted


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect absent.onnx", "there is no file absent.onnx"),
        ("inspect x.csv", "x.csv"),
        ("run m.onnx", "no data for 'x' (float32[batch, 3])"),
        ("run m.onnx x=absent.npy", "there is no file absent.npy"),
        ("train m.onnx x.npy --labels kind -o t.samediff", "for a column, write FILE:kind"),
        ("grad m.onnx x.npy --index 9", "--index 9 is not on the last axis of"),
        ("run m.onnx z=x.npy", "no placeholder 'z'"),
        ("run m.onnx x=x.npy both.npz", "'x' is given twice"),
        ("run m.onnx x.npy y.npy", "more files than placeholders"),
        ("run m.onnx y.npy", "rank 1 instead of 2"),
        ("run m.onnx all.csv", "40 rows of 4 columns"),
        ("run m.onnx both.npz:z", "no array 'z'"),
        ("run m.onnx pickled.npy", "never unpickled"),
        ("run m.onnx short.npy", "cannot read short.npy"),
        ("run m.onnx x.npy --output logit", "did you mean 'logits'"),
        ("run m.onnx x.npy --output r.csv", "to write r.csv, use -o"),
        ("run m.onnx x.npy -o r.txt", "must end in"),
        ("run m.onnx x.npy -o absent/r.npy", "there is no folder"),
        ("run m.onnx x.npy --output x --output w -o r.npy", "can hold one array"),
        ("run m.onnx x.npy -o link.npy", "is also an input"),
        ("convert m.onnx ./m.onnx", "is also an input"),
        ("draw m.onnx -o m.onnx", "is also an input"),
        ("profile m.onnx x.npy --trace x.npy", "is also an input"),
        ("train m.onnx x.npy --labels y.npy -o y.npy", "is also an input"),
        ("train m.onnx x.npy --labels y.npy -o t.samediff", "pass --loss"),
        ("train m.onnx x.npy --loss cross-entropy -o t.samediff", "--labels"),
        ("train m.onnx x.npy --labels y.npy --loss cross-entropy -o t.txt", ".samediff"),
        ("train m.onnx x.npy --labels y.npy --loss binary-cross-entropy -o t.samediff", "logits"),
    ],
)
def test_an_error_is_a_short_message_and_changes_no_file(capsys, line, message):
    np.save("pickled.npy", np.array([{}]))
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-5])
    Path("link.npy").hardlink_to("x.npy")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(line.split()) == 1
    printed = capsys.readouterr()
    last = printed.err.splitlines()[-1]
    assert last.startswith("error: ")
    assert message in last
    assert "TRACEBACK" not in last
    assert not printed.out
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_force_replaces_an_input(text):
    text("run m.onnx x.npy --output logits -o x.npy --force")
    np.testing.assert_allclose(np.load("x.npy"), X @ W, atol=1e-6)


def test_the_module_runs_and_exits_with_a_status():
    done = subprocess.run([sys.executable, "-m", "samediff", "run"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "MODEL" in done.stderr


def test_convert_to_onnx(text, report):
    text("convert m.onnx part.onnx --output logits --opset 18")
    assert onnx.load("part.onnx").opset_import[0].version == 18
    assert report("run part.onnx x.npy") == report("run m.onnx x.npy --output logits")


def test_convert(text, report):
    text("convert m.onnx part.samediff --output logits --dtype float64")
    found = report("run part.samediff x.npy")["logits"]
    np.testing.assert_allclose(found["values"], X.astype("float64") @ W, atol=1e-12)


def test_draw_and_profile(text, report):
    text("draw m.onnx -o m.svg")
    for picture in Path("m.svg").read_text(), text("draw m.onnx"):
        assert "softmax" in "".join(ElementTree.fromstring(picture).itertext())
    assert "matmul" in json.dumps(report("profile m.onnx x.npy --trace t.json")["ops"])
    assert json.loads(Path("t.json").read_text())["traceEvents"]


def descend(weights, x, y, rate):
    return weights - rate * x.T @ (softmax(x @ weights, axis=1) - np.eye(2)[y]) / len(x)


def cross_entropy(weights, x, y):
    return -log_softmax(x @ weights, axis=1)[np.arange(len(x)), y].mean()


SGD = "--updater sgd --learning-rate 0.5 --batch-size 40 --epochs 1"


@pytest.mark.parametrize("data", ["x.npy --labels y.npy", "all.csv --labels all.csv:y"])
def test_train_adds_a_loss_and_can_continue_from_its_file(report, data):
    found = report(f"train m.onnx {data} --loss cross-entropy {SGD} -o t.samediff")
    assert found["epochs"][0]["loss"] == pytest.approx(cross_entropy(W, X, Y), rel=1e-5)
    once = descend(W, X, Y, 0.5)
    np.testing.assert_allclose(
        report("run t.samediff x.npy")[OUT]["values"], softmax(X @ once, axis=1), atol=1e-5
    )
    report(f"train t.samediff {data} --epochs 1 --batch-size 40 -o u.samediff")
    twice = samediff.load("u.samediff")["w"].value
    np.testing.assert_allclose(twice, descend(once, X, Y, 0.5), atol=1e-5)


def test_train_validates(report):
    np.savez("held.npz", x=X[:7], y=Y[:7])
    found = report(
        f"train m.onnx x.npy --labels y.npy --loss cross-entropy {SGD} -o t.samediff "
        "--validation held.npz --validation-labels held.npz:y"
    )
    trained, (epoch,) = descend(W, X, Y, 0.5), found["epochs"]
    assert epoch["validation_loss"] == pytest.approx(cross_entropy(trained, X[:7], Y[:7]), rel=1e-5)
    right = (X[:7] @ trained).argmax(axis=1) == Y[:7]
    assert epoch["validation_accuracy"] == pytest.approx(right.mean())


def test_held_out_rows_are_not_trained_on(report):
    np.save("eye.npy", np.eye(3, dtype="float32"))
    np.save("goal.npy", W + 1)
    found = report(
        f"train m.onnx eye.npy --labels goal.npy --loss mse --prediction logits {SGD} "
        "--unfreeze w --validation-split 0.34 -o t.samediff"
    )
    assert found["epochs"][0]["validation_loss"] == pytest.approx(1)
    assert (samediff.load("t.samediff")["w"].value == W).all(axis=1).sum() == 1


def test_the_demo_learns(report):
    found = report("demo")
    assert found["test_accuracy"] >= 0.97
    assert Path(found["picture"]).read_bytes().startswith(b"\x89PNG")
    assert samediff.load(found["model"]).outputs == ["logits"]


def test_the_demo_needs_no_extra(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["demo", "--json"]) == 0
    printed = capsys.readouterr()
    found = json.loads(printed.out)
    assert (found["digits"], found["picture"]) == ("generated", None)
    assert found["test_accuracy"] >= 0.95
    assert "for handwritten digits and the picture: pip install 'samediff[demo]'" in printed.err


def test_strings_and_narrow_types_are_written_without_pickling():
    sd = samediff.SameDiff()
    words = sd.placeholder("words", "string", (None,))
    words[::-1].rename("back")
    words.astype("int4").rename("small")
    sd.save("s.samediff")
    np.save("words.npy", ["1", "-02"])
    assert main(["run", "s.samediff", "words.npy", "-o", "out.npz"]) == 0
    assert {k: x.tolist() for k, x in np.load("out.npz").items()} == {
        "back": ["-02", "1"],
        "small": [1, -2],
    }
    assert main(["run", "s.samediff", "words.npy", "-o", "out.safetensors"]) == 1


def test_complex_results_keep_both_parts(report, text, capsys):
    sd = samediff.SameDiff()
    (sd.placeholder("z", "complex64", (None,)) * 1j).rename("y")
    sd.save("turn.samediff")
    np.save("z.npy", np.array([1 + 2j]))
    assert report("run turn.samediff z.npy")["y"]["values"] == [[-2, 1]]
    text("run turn.samediff z.npy -o turned.npy")
    assert np.load("turned.npy").tolist() == [-2 + 1j]
    assert main(["run", "turn.samediff", "z.npy", "-o", "turned.csv"]) != 0
    assert "cannot hold complex numbers" in capsys.readouterr().err
