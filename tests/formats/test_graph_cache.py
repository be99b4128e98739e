"""A graph that is restored from the disk cache is the one that converting its file would give."""

import os

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import samediff
from samediff import onnx_backend
from samediff.formats import graph_cache
from samediff.formats.onnx import reader
from samediff.formats.onnx.converters import CONVERTERS

X = np.random.default_rng(0).standard_normal((2, 40), "float32")
W = np.random.default_rng(1).standard_normal((40, 40), "float32")
TEXT = """
    <ir_version: 8, opset_import: ["": 17], metadata_props: ["author": "nobody"]>
    model (float[n, 40] x, bool flag) => (float[n, 40] y) {
        product = MatMul(x, w)
        y = If(flag) <
            then_branch = then () => (float[n, 40] a) { a = Relu(product) },
            else_branch = else () => (float[n, 40] b) { b = LeakyRelu<alpha = %s>(product) }
        >
    }"""


@pytest.fixture(autouse=True)
def conversions(tmp_path, monkeypatch):
    def counted(*arguments):
        found.append(arguments[-1])
        import_model(*arguments)

    found, import_model = [], reader.import_model
    monkeypatch.setenv("SAMEDIFF_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(reader, "import_model", counted)
    monkeypatch.setattr(graph_cache, "_LEAST_TENSORS", 0)
    monkeypatch.setattr(graph_cache, "_is_enabled", True)
    return found


def write(folder, w=W, alpha=0.5, external=False):
    """The files always have the same size and time, so only their content tells them apart."""
    model = onnx.parser.parse_model(TEXT % alpha)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    (folder / "data").unlink(missing_ok=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=external, location="data")
    for file in folder.iterdir():
        os.utime(file, (1e9, 1e9))
    return folder / "model.onnx"


def check(sd, w=W, alpha=0.5):
    result = sd.output({"x": X, "flag": False}, backend="reference")["y"]
    assert_allclose(result, np.maximum(X @ w, alpha * (X @ w)), atol=1e-5)


@pytest.mark.parametrize("external", [False, True])
def test_a_restored_graph_is_the_same_and_stands_alone(tmp_path, conversions, external):
    file = write(tmp_path, external=external)
    converted, restored = samediff.load(file), samediff.load(file, backend="reference")
    assert len(conversions) == 1
    for each in (converted, restored):
        each.random.seed(0)
    assert restored.to_bytes() == converted.to_bytes()
    (entry,) = tmp_path.glob("cache/*.graph")
    assert W.tobytes()[:16] not in entry.read_bytes()
    write(tmp_path, -W, external=external)
    check(restored)
    assert not restored["w"].value.flags.writeable
    # It can be extended, and its named sizes are still those of the graph.
    more = restored["product"] + restored.placeholder("more", "float32", ("n", 40))
    assert more.shape == ("n", 40)
    assert_allclose(more.eval({"x": X, "more": X}), X @ W + X, atol=1e-5)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("change", [{"w": -W}, {"alpha": 0.25}], ids=["weight", "attribute"])
def test_a_change_of_content_misses(tmp_path, conversions, change, external):
    samediff.load(write(tmp_path, external=external))
    file = write(tmp_path, **change, external=external)
    for _ in range(2):
        check(samediff.load(file), **change)
    assert len(conversions) == 2


def test_faults_of_the_files_are_still_reported(tmp_path, monkeypatch):
    (folder := tmp_path / "model").mkdir()
    samediff.load(file := write(folder, external=True))
    with pytest.raises(samediff.ArgumentError, match="cannot be mapped"):
        samediff.load(file, mmap=True)
    with monkeypatch.context() as patch:
        patch.setattr("samediff.core.limits._configured", samediff.Limits(tensor_bytes=99))
        with pytest.raises(samediff.LimitError):
            samediff.load(file)
    (folder / "data").rename(tmp_path / "moved")
    (folder / "data").symlink_to(tmp_path / "moved")
    with pytest.raises(samediff.FormatError, match="outside the model's folder"):
        samediff.load(file)
    (folder / "data").unlink()
    (folder / "data").write_bytes(W.tobytes()[:-1])
    with pytest.raises(samediff.FormatError, match="cut short"):
        samediff.load(file)


def test_a_damaged_entry_is_replaced(tmp_path, conversions):
    samediff.load(file := write(tmp_path))
    (entry,) = tmp_path.glob("cache/*.graph")
    entry.write_bytes(entry.read_bytes()[:-1])
    for _ in range(2):
        check(samediff.load(file))
    assert len(conversions) == 2


def test_a_users_converter_is_not_bypassed(tmp_path, monkeypatch):
    samediff.load(file := write(tmp_path))
    monkeypatch.setitem(CONVERTERS, "MatMul", None)  # so that it is put back afterwards
    onnx_backend.register_converter("MatMul", replace=True)(lambda node: node.input(0) * 2)
    assert_array_equal(samediff.load(file)["product"].eval({"x": X}), X * 2)
