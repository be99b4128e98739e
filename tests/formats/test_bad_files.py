"""A file that is not the model it should be is refused with its cause, and with what to do."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import parser
from tensorflow_files import Model, dense

import samediff
from samediff import ArgumentError, FormatError, SameDiff, SameDiffError, UnsupportedError
from samediff.cli import main

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"4d" * 32 + b"\nsize 123\n"
PAGE = b"\n<!DOCTYPE html>\n<html><head><title>404</title></head></html>"
FAILED_DOWNLOADS = [(POINTER, "a Git LFS pointer.*git lfs pull"), (PAGE, "an HTML page")]
SUFFIXES = [".samediff", ".onnx", ".fb", ".pb"]


def zipped(*names):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "{}")
    return content.getvalue()


def saved(path):
    if path.suffix == ".pb":
        m = Model()
        m("Mul", m.input("x", (300,)), np.arange(300.0), name="y")
        path.write_bytes(m.proto.SerializeToString())
    else:
        sd = SameDiff()
        (sd.placeholder("x", "float64", (300,)) * sd.var("w", np.arange(300.0))).rename("y")
        sd.save(path)
    return path


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        *FAILED_DOWNLOADS,
        (b"", "empty"),
        (bytes(4096), "all zeros"),
        (b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code>', "a server's error"),
        (b'{"error":"Invalid username or password."}', ".*text that starts .*Invalid username"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_failed_download(tmp_path, suffix, content, cause):
    (path := tmp_path / f"m{suffix}").write_bytes(content)
    with pytest.raises(FormatError, match=f"m{suffix} is {cause}"):
        samediff.load(path)


@pytest.mark.parametrize(("content", "cause"), [*FAILED_DOWNLOADS, (b"", "empty")])
def test_a_failed_download_wherever_it_is_read(tmp_path, capsys, content, cause):
    with pytest.raises(FormatError, match=f"the data is {cause}"):
        SameDiff.from_bytes(content)
    (tmp_path / "saved_model.pb").write_bytes(content)
    with pytest.raises(FormatError, match=f"saved_model.pb is {cause}"):
        samediff.load(tmp_path)
    for name in ("x.csv", "x.npy", "x.npz", "x.safetensors"):
        (tmp_path / name).write_bytes(content)
        assert main(["run", str(saved(tmp_path / "m.onnx")), str(tmp_path / name)]) == 1
        assert f"{name} is {cause.partition('.')[0]}" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_truncated_file(tmp_path, suffix):
    content = (path := saved(tmp_path / f"m{suffix}")).read_bytes()
    for length in (5, 20, len(content) // 2, len(content) - 700):
        path.write_bytes(content[:length])
        with pytest.raises(FormatError, match=r"cut short|truncated"):
            samediff.load(path)


def test_an_onnx_file_that_ends_between_two_fields(tmp_path):
    model = onnx.load(path := saved(tmp_path / "m.onnx"))
    del model.opset_import[:]
    onnx.save(model, path)
    with pytest.raises(FormatError, match="without an opset: it is cut short"):
        samediff.load(path)


@pytest.mark.parametrize("true", SUFFIXES)
def test_the_extension_does_not_matter(tmp_path, true):
    path = saved(tmp_path / f"m{true}")
    for suffix in (*SUFFIXES, ".h5", ""):
        path = path.rename(tmp_path / f"other{suffix}")
        assert samediff.load(path, backend="reference")["y"].eval({"x": np.ones(300)})[7] == 7


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (zipped("archive/data.pkl", "archive/data/0"), "PyTorch.*torch.onnx.export"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch.*torch.onnx.export"),
        (pickle.dumps({"weights": [1]}), "pickle"),
        (zipped("x.npy"), "NumPy"),
        (zipped("model.onnx"), "unpack it"),
        (gzip.compress(b"model"), "unpack it"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_another_format_is_named_whatever_its_extension(tmp_path, content, advice):
    for suffix in (".onnx", ".samediff", ".bin"):
        (path := tmp_path / f"m{suffix}").write_bytes(content)
        with pytest.raises(UnsupportedError, match=advice):
            samediff.load(path)


def test_a_zip_that_is_cut_short_is_named_so():
    with pytest.raises(FormatError, match="zip archive that is damaged or cut short"):
        samediff.load(zipped("model.onnx")[:40])


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "is empty"),
        (["notes.txt"], "no other model"),
        (["a.onnx", "1/saved_model.pb"], "name a model within it: '1', 'a.onnx'"),
        (["model.safetensors"], "weights without a graph"),
        (["config.json", "model.onnx"], "name a model within it: 'model.onnx'"),
        (["ckpt-1.index"], "a TensorFlow checkpoint"),
    ],
)
def test_a_folder_without_a_model(tmp_path, names, cause):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(FormatError, match=f"is a folder.*{cause}"):
        samediff.load(tmp_path)


def test_paths_that_lead_nowhere(tmp_path):
    (tmp_path / "link.onnx").symlink_to("blob")
    with pytest.raises(FileNotFoundError, match="links to blob, which is missing"):
        samediff.load(tmp_path / "link.onnx")
    with pytest.raises(ArgumentError, match="NUL"):
        samediff.load("m\0.onnx")


def with_external_data(folder, location):
    model = parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20]> g () => (float[2] y) { y = Neg(w) }'
    )
    weight = model.graph.initializer.add(name="w", dims=[2], data_type=1, data_location=1)
    weight.external_data.add(key="location", value=location)
    weight.external_data.add(key="length", value="8")
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


@pytest.mark.parametrize(
    ("content", "cause"),
    [*FAILED_DOWNLOADS, (b"1234", "cut short"), (None, "no file .*; copy it along")],
)
def test_missing_weights(tmp_path, content, cause):
    model = with_external_data(tmp_path, "w.data")
    shard = dense(tmp_path) / "variables/variables.data-00001-of-00002"
    for path, weights in ((model, tmp_path / "w.data"), (tmp_path, shard)):
        weights.unlink(missing_ok=True) if content is None else weights.write_bytes(content)
        with pytest.raises(FormatError, match=cause) as caught:
            samediff.load(path)
        assert weights.name in str(caught.value)


def test_weights_must_lie_in_the_models_folder(tmp_path):
    (private := tmp_path / "private").write_bytes(bytes(8))
    (folder := tmp_path / "model").mkdir()
    (folder / "link").symlink_to(private)
    for location in ("../private", str(private), "link", "a\0b"):
        with pytest.raises(FormatError, match="outside the model's folder"):
            samediff.load(with_external_data(folder, location))
    shard = dense(folder) / "variables/variables.data-00001-of-00002"
    shard.symlink_to(shard.replace(private))
    with pytest.raises(FormatError, match="outside the model's folder"):
        samediff.load(folder)


def test_a_saved_model_in_a_download_cache(tmp_path):
    (folder := tmp_path / "snapshot").mkdir()
    (blobs := tmp_path / "blobs").mkdir()
    for number, file in enumerate([x for x in dense(folder).rglob("*") if x.is_file()]):
        file.symlink_to(file.replace(blobs / str(number)))
    assert samediff.load(folder).outputs == ["y"]


def test_parts_of_a_saved_model(tmp_path):
    with pytest.raises(FormatError, match="part of a TensorFlow checkpoint"):
        samediff.load(dense(tmp_path) / "variables/variables.index")
    with pytest.raises(SameDiffError, match=r"must be named saved_model\.pb"):
        samediff.load((tmp_path / "saved_model.pb").rename(tmp_path / "renamed.pb"))
