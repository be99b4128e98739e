"""What an exported file holds besides its arithmetic, and what is refused."""

import os

import numpy as np
import onnx
import pytest
from exporting import assert_exports, assert_same, exported

import samediff
from samediff import SameDiff, math
from samediff.formats.onnx.export import files

ROWS = np.arange(-4, 4, dtype="float32").reshape(2, 4) / 4


@pytest.fixture
def sd():
    sd = SameDiff()
    x = sd.placeholder("x", "float32", ("batch", 4))
    w = sd.var("dense/w", np.linspace(-1, 1, 1200, dtype="float32").reshape(4, 300))
    bias = sd.constant("dense/bias", np.float32([0.5]))
    sd.nn.softmax(math.tanh(x @ w + bias, name="hidden"), name="y")
    return sd


def sizes_of(info):
    return [x.dim_param or x.dim_value for x in info.type.tensor_type.shape.dim]


def test_names_and_sizes_are_kept_and_only_what_is_needed(sd, tmp_path):
    (sd["y"] * sd.placeholder("labels", "float32", (None, 300))).sum()
    assert_exports(sd, [sd["y"]], tmp_path, {"x": ROWS})
    graph = onnx.load(tmp_path / "m.onnx").graph
    assert [(x.name, sizes_of(x)) for x in graph.input] == [("x", ["batch", 4])]
    assert [(x.name, sizes_of(x)) for x in graph.output] == [("y", ["batch", 300])]
    assert {"dense/w", "dense/bias"} <= {x.name for x in graph.initializer}
    assert "hidden" in {name for node in graph.node for name in node.output}


def test_outputs_that_are_inputs_weights_or_equal(sd, tmp_path):
    x = sd["x"]
    twins = [math.exp(x), math.exp(x), samediff.identity(x)]
    outputs = [x, sd["dense/w"], sd["dense/bias"], *twins, samediff.rank(x)]
    assert_exports(sd, outputs, tmp_path, {"x": ROWS})


def test_metadata_survives_both_formats(sd, tmp_path):
    notes = {"licence": "CC0", "onnx.doc_string": "Dense.", "onnx.model_version": "3"}
    sd.metadata.update(notes)
    sd.save(tmp_path / "m.samediff")
    samediff.load(tmp_path / "m.samediff").save(tmp_path / "m.onnx", outputs=["y"])
    model = onnx.load(tmp_path / "m.onnx")
    assert [(x.key, x.value) for x in model.metadata_props] == [("licence", "CC0")]
    assert (model.doc_string, model.model_version) == ("Dense.", 3)
    assert samediff.load(tmp_path / "m.onnx").metadata == notes
    sd.metadata["epochs"] = 3
    with pytest.raises(samediff.ArgumentError, match="'epochs': 3"):
        sd.save(tmp_path / "m.onnx")


@pytest.mark.parametrize("opset", [14, 17, 18, 20, 23, 26])
def test_a_choice_of_opset(sd, opset, tmp_path):
    outputs = [sd["y"], sd["y"].max(0), *sd.grad(sd["y"][:, ::-2].prod(), ["x"])]
    assert_exports(sd, outputs, tmp_path, {"x": ROWS}, opset=opset)
    assert onnx.load(tmp_path / "m.onnx").opset_import[0].version == opset


def test_an_opset_that_is_too_old_for_an_op_names_the_one_that_it_needs(tmp_path):
    sd = SameDiff()
    x = sd.placeholder("x", "float32", (2, 4))
    bits = samediff.execute("bitcast", x, "int32")
    with pytest.raises(samediff.UnsupportedError, match=r"bitcast.*needs BitCast of opset 26"):
        sd.save(tmp_path / "m.onnx", opset=21)
    assert_same(exported(sd, [bits], tmp_path)({x: ROWS}), [ROWS.view("int32")], 0)


@pytest.mark.parametrize(("name", "opset"), [("m.onnx", 13), ("m.onnx", "21"), ("m.samediff", 21)])
def test_an_opset_that_makes_no_sense(sd, name, opset, tmp_path):
    with pytest.raises(samediff.ArgumentError, match="opset"):
        sd.save(tmp_path / name, opset=opset)


def test_one_error_lists_all_that_cannot_be_exported_and_the_old_file_stays(tmp_path):
    sd = SameDiff()
    x, axis = sd.placeholder("x", "float32", (3, 3)), sd.placeholder("axis", "int64", ())
    twice = sd.linalg.cholesky(sd.linalg.cholesky(x, name="first"))
    sd.cond(axis > 0, lambda: sd.linalg.matrix_inverse(twice), lambda: x)
    samediff.sum(x, axis, name="total")
    path = tmp_path / "m.onnx"
    path.write_bytes(b"old")
    with pytest.raises(samediff.UnsupportedError) as caught:
        sd.save(path)
    for part in ("cholesky (2 nodes, such as 'first')", "matrix_inverse", "('total'): a rank"):
        assert part in str(caught.value)
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("shape", "message"), [(None, "placeholder 'x'.*needs a rank"), ((None, 2), "squeeze.*a rank")]
)
def test_a_rank_is_never_guessed(shape, message, tmp_path):
    sd = SameDiff()
    samediff.squeeze(sd.placeholder("x", "float32", shape)) + 1
    with pytest.raises(samediff.UnsupportedError, match=message):
        sd.save(tmp_path / "m.onnx")


@samediff.op("export_bend", gradient=lambda grad, out, x: 3 * grad)
def bend(x):
    return x + np.sin(x)


@samediff.op("export_outside", result_type=lambda x: (x.dtype, x.shape))
def outside(x):
    return x


def test_a_composed_op_exports_with_its_own_gradient_and_a_callback_is_named(sd, tmp_path):
    y = bend(sd["x"])
    results = exported(sd, [y, *sd.grad(y, ["x"])], tmp_path)({"x": ROWS})
    assert_same(results, [ROWS + np.sin(ROWS), np.full_like(ROWS, 3)], 1e-6)
    with pytest.raises(samediff.UnsupportedError, match="the callback 'export_outside'"):
        sd.save(tmp_path / "m.onnx", outputs=[outside(y)])


def test_strings_and_packed_integers(tmp_path):
    sd = SameDiff()
    at = sd.placeholder("at", "int64", (None,))
    words = sd.constant("words", np.array(["no", "sí"]))[at]
    codes = samediff.cast_to(sd.constant("codes", np.array([-8, 7, -1], "int4")), "float32")
    found = exported(sd, [words, codes], tmp_path)({at: [1, 0]})
    assert [x.tolist() for x in found] == [["sí", "no"], [-8, 7, -1]]


def test_weights_that_do_not_fit_go_into_a_second_file(sd, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_FILE", 1000)
    for data in ("m.onnx.data", "m.onnx.1.data", "m.onnx.data"):
        sd["dense/w"].value = sd["dense/w"].value * 2
        assert_exports(sd, [sd["y"]], tmp_path, {"x": ROWS})
        assert {x.name for x in tmp_path.iterdir()} == {"m.onnx", data}


def test_a_failure_between_the_two_files_leaves_the_old_pair(sd, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_FILE", 1000)
    sd.save(tmp_path / "m.onnx")
    before, replace = {x: x.read_bytes() for x in tmp_path.iterdir()}, type(tmp_path).replace

    def refuse_the_model(source, target):
        if target.name == "m.onnx":
            raise OSError(28, os.strerror(28))
        return replace(source, target)

    monkeypatch.setattr(type(tmp_path), "replace", refuse_the_model)
    sd["dense/w"].value = sd["dense/w"].value * 2
    with pytest.raises(samediff.SaveError):
        sd.save(tmp_path / "m.onnx")
    assert {x: x.read_bytes() for x in tmp_path.iterdir()} == before
