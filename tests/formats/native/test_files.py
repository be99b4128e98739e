"""The `.samediff` file as bytes on a disk: whole, damaged, and while it is being replaced."""

import errno
import json
import mmap
import os
import signal
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import samediff
from samediff import FormatError, SameDiff
from samediff.core import dtypes
from samediff.training import Adam

GRAPH = "__samediff__.graph"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals, limits and mapping")


def model():
    sd = SameDiff(backend="reference")
    x = sd.placeholder("x", "float32", ("batch", 2))
    y = (x @ sd.var("w", [[1, 2], [3, 4]], "float32")).rename("y")
    sd.grad(samediff.cond(y.sum() > 0, lambda: y * 2, lambda: -y, name="z"), x)
    return sd


@pytest.fixture
def path(tmp_path):
    model().save(tmp_path / "m.samediff")
    return tmp_path / "m.samediff"


def header_of(data):
    return json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])


def test_the_safetensors_library_reads_it(path):
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata() == {"samediff_version": "2"}
        assert file.get_tensor("w").tolist() == [[1, 2], [3, 4]]
        assert json.loads(file.get_tensor(GRAPH).tobytes())["nodes"][0]["op"] == "matmul"


def test_checksums_are_as_documented(path):
    data, tensors = path.read_bytes(), safetensors.numpy.load_file(path)
    covered = [data[: 8 + int.from_bytes(data[:8], "little")]]
    covered += [tensors[name].tobytes() for name in list(header_of(data))[1:-1]]
    assert tensors["__samediff__.checksums"].view("<u4").tolist() == list(map(zlib.crc32, covered))


@posix_only
@pytest.mark.parametrize("is_mapped", [False, True])
def test_every_dtype_is_read_aligned_and_read_only(tmp_path, is_mapped):
    sd, random = SameDiff(), np.random.default_rng(0)
    for dtype in sorted(dtypes.ALL, key=str):
        for shape in [(), (0, 3), (3,), (7, 11), (64,)]:
            count = int(np.prod(shape)) * dtype.itemsize
            bits = random.integers(2 if dtype == "bool" else 256, size=count, dtype="uint8")
            sd.constant(f"{dtype}{shape}", bits.view(dtype).reshape(shape))
    sd.save(tmp_path / "m.samediff")
    listed = dict(safetensors.deserialize((tmp_path / "m.samediff").read_bytes()))
    assert listed["bfloat16(7, 11)"]["dtype"] == "BF16"
    for got, want in zip(
        samediff.load(tmp_path / "m.samediff", mmap=is_mapped).variables(),
        sd.variables(),
        strict=True,
    ):
        array = owner = got.value
        assert (got.name, array.dtype, array.shape) == (want.name, want.dtype, want.shape)
        assert array.tobytes() == want.value.tobytes()
        assert array.ctypes.data % array.itemsize == 0 or not array.size
        while isinstance(owner, np.ndarray):
            owner = owner.base
        # Constants that small are packed together, and copied out.
        if array.nbytes > 64:
            assert isinstance(owner and owner.obj, mmap.mmap) == is_mapped
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True


def test_any_name_works():
    names = [
        "__metadata__",
        GRAPH,
        "__samediff__.checksums",
        'a"\\\n\0',
        "é/重",
        "\udc80",
        "n" * 9999,
    ]
    sd = SameDiff()
    for value, name in enumerate(names):
        sd.var(name, float(value))
    data = sd.to_bytes()
    assert "é/重" in dict(safetensors.deserialize(data))
    loaded = SameDiff.from_bytes(data).variables()
    assert [(x.name, x.value) for x in loaded] == [(name, i) for i, name in enumerate(names)]


def test_the_header_does_not_grow_with_the_graph(monkeypatch):
    monkeypatch.setattr("samediff.formats.native.arrays._MAX_ENTRIES", 5)
    sd = SameDiff()
    total = sd.placeholder("x", "float64", ())
    for i in range(100):
        total = total + sd.var(f"w{i}", float(i)) * np.array(2.0)
    data = sd.to_bytes()
    assert len(header_of(data)) == 5 + 4
    assert SameDiff.from_bytes(data, backend="reference")[total.name].eval({"x": 0}) == 9900


def test_saving_over_the_source(path, backend):
    sd, before = samediff.load(path, backend=backend), path.read_bytes()
    other = samediff.load(path)
    other["w"].value = np.zeros((2, 2))
    other.save(path)
    assert sd["y"].eval({"x": [[1, 1]]}).tolist() == [[4, 6]]
    assert not samediff.load(path)["w"].value.any()
    sd.save(path)
    assert path.read_bytes() == before


@posix_only
def test_links_and_permissions_are_kept(path):
    link = path.with_name("link.samediff")
    link.symlink_to(path)
    path.chmod(0o640)
    SameDiff().save(link)
    assert link.is_symlink()
    assert (list(samediff.load(path)), path.stat().st_mode & 0o777) == ([], 0o640)


def test_bytes_that_the_caller_changes_are_not_shared():
    data = bytearray(model().to_bytes())
    sd = SameDiff.from_bytes(data)
    data[:] = bytes(len(data))
    assert sd["w"].value.tolist() == [[1, 2], [3, 4]]


def test_the_format_is_recognised_by_content(path):
    assert "w" in samediff.load(path.rename(path.with_suffix(".onnx")))
    safetensors.numpy.save_file({"w": np.ones(2)}, path)
    with pytest.raises(FormatError, match="safetensors file that holds no graph"):
        samediff.load(path)
    path.write_text("<html>Not found</html>")
    with pytest.raises(FormatError, match="an HTML page"):
        samediff.load(path)


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("m.pt", samediff.ArgumentError, r"extension \.pt"),
        ("m", samediff.ArgumentError, "no extension"),
        ("missing/m.samediff", OSError, "cannot save .* No such file"),
    ],
)
def test_a_path_that_cannot_be_saved_to(tmp_path, name, error, message):
    with pytest.raises(error, match=message) as caught:
        model().save(tmp_path / name)
    assert isinstance(caught.value, samediff.SameDiffError)
    assert not list(tmp_path.iterdir())


def test_every_truncation_is_called_that(path):
    data = path.read_bytes()
    for length in range(1, len(data)):
        with pytest.raises(FormatError, match="is truncated"):
            SameDiff.from_bytes(data[:length], verify=False)
    for length in (5, 20, len(data) - 1):
        path.write_bytes(data[:length])
        with pytest.raises(FormatError, match=r"m\.samediff is truncated"):
            samediff.load(path)


def test_every_damaged_byte_is_called_corruption():
    data = model().to_bytes()
    for position in range(len(data)):
        damaged = bytearray(data)
        damaged[position] ^= 1 << position % 8
        is_version = data[:position].endswith(b'"samediff_version":"')
        with pytest.raises(FormatError, match="corrupted|newer" if is_version else "is corrupted"):
            SameDiff.from_bytes(damaged)
    with pytest.raises(FormatError, match="is corrupted"):
        SameDiff.from_bytes(data + b"\n")


def test_a_damaged_weight_is_named_unless_the_caller_opts_out(path):
    path.write_bytes(path.read_bytes().replace(struct.pack("<2f", 3, 4), struct.pack("<2f", 3, 5)))
    with pytest.raises(FormatError, match="corrupted: 'w' does not match its checksum"):
        samediff.load(path)
    assert samediff.load(path, verify=False)["w"].value[1, 1] == 5


def test_a_newer_version_is_called_that():
    data = model().to_bytes().replace(b'"samediff_version":"2"', b'"samediff_version":"3"')
    with pytest.raises(FormatError, match=r"newer release: it has version 3 .* upgrade"):
        SameDiff.from_bytes(data)


def load_with_graph(data, text):
    tensors = safetensors.numpy.load(data) | {GRAPH: np.frombuffer(text.encode(), "uint8")}
    changed = safetensors.numpy.save(tensors, {"samediff_version": "2"})
    return SameDiff.from_bytes(changed, verify=False, backend="reference")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"matmul"', '"teleport"', "newer release: it uses the op 'teleport'"),
        ('"arguments":{', '"arguments":{"tilt":1,', "newer release: .* argument 'tilt'"),
        ('"inputs":[0,1]', '"inputs":[0,2]', "'y' is used before anything defines it"),
        ('"inputs":[0,1]', '"inputs":[0,-1]', "-1 is not a size, position or count"),
        ('"shape":[2,2]', '"shape":[2,3]', "runs past the end of 'w'"),
        ('["batch",2]', '["batch",5]', "(?s)matmul.* malformed graph"),
        ('"name":"y"', '"name":"w"', "duplicate name 'w'"),
        ('"losses"', '"gains"', "'losses' is missing"),
        ("{", "[" * 100_000, "nested too deeply"),
    ],
    ids=range(9),
)
def test_a_malformed_graph_is_explained(old, new, message):
    data = model().to_bytes()
    text = safetensors.numpy.load(data)[GRAPH].tobytes().decode()
    with pytest.raises(FormatError, match=message):
        load_with_graph(data, text.replace(old, new))


def field_paths(tree):
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from field_paths(tree[key])


def test_any_wrong_field_gives_one_of_our_errors_or_a_graph_that_runs():
    data = model().to_bytes()
    document = json.loads(safetensors.numpy.load(data)[GRAPH].tobytes())
    refused = 0
    for holder, key in list(field_paths(document)):
        right = holder[key]
        for holder[key] in (None, -1, 1, 2**70, "x", [], {}):
            try:
                sd = load_with_graph(data, json.dumps(document))
            except FormatError:
                refused += 1
                continue
            try:
                sd.summary()
                sd.output({"x": [[1, 1]]})
            except samediff.SameDiffError:
                refused += 1
        holder[key] = right
    assert refused > 1000


def save_in_a_process(path, preparation):
    script = f"""
import os, resource, signal, sys, zlib, numpy, samediff
sd = samediff.SameDiff()
for name in "abcd":
    sd.var(name, numpy.ones(100_000))
{preparation}
try:
    sd.save(sys.argv[1])
except samediff.SameDiffError as error:
    print(error.errno, error)
"""
    command = [sys.executable, "-B", "-c", script, path]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@posix_only
def test_a_kill_during_a_save_leaves_the_old_file(path):
    before = path.read_bytes()
    # Each piece is summed just before it is written, so the fourth call comes halfway.
    preparation = """
crc32, calls = zlib.crc32, []
def dying(*args):
    calls.append(args)
    if len(calls) == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    return crc32(*args)
zlib.crc32 = dying
"""
    assert save_in_a_process(path, preparation).returncode == -signal.SIGKILL
    assert path.read_bytes() == before
    (partial,) = path.parent.glob(".m.samediff.*.partial")
    with pytest.raises(FormatError, match=r"truncated: it has 1,6"):
        samediff.load(partial)


@posix_only
def test_a_full_disk_leaves_the_old_file_and_no_other(path):
    before = path.read_bytes()
    process = save_in_a_process(path, "resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))")
    assert process.stdout.startswith(f"{errno.EFBIG} cannot save {path}: ")
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("content", [b"", b"\1" * 900_000], ids=["emptied", "overwritten"])
def test_a_loaded_model_does_not_depend_on_its_file(tmp_path, content):
    sd, path = SameDiff(), tmp_path / "m.samediff"
    sd.train_step(loss=sd.var("w", np.ones(20_000)), updater=Adam(0))()
    sd.save(path)
    loaded = samediff.load(path, verify=False)
    path.write_bytes(content)
    assert loaded["w"].value.sum() == 20_000
    assert loaded.updater_state("w")["M"].mean() == pytest.approx(0.1)


def test_only_our_own_format_can_be_mapped(tmp_path):
    sd = SameDiff()
    sd.placeholder("x", "float32", (2,)) + 1
    sd.save(tmp_path / "m.onnx")
    with pytest.raises(samediff.ArgumentError, match="cannot be mapped"):
        samediff.load(tmp_path / "m.onnx", mmap=True)


def test_a_file_for_inference_holds_nothing_of_the_training_data():
    sd = SameDiff(backend="reference")
    y = sd.placeholder("x", "float64", (3,)) * sd.var("w", np.zeros(3))
    sd.fit([{"x": [31, 41, 59]}], loss=y, updater=Adam(0.1, beta1=0.5))
    gradients = np.array([15.5, 20.5, 29.5]).tobytes()
    assert gradients in sd.to_bytes()
    assert gradients not in sd.to_bytes(outputs=y)
    loaded = SameDiff.from_bytes(sd.to_bytes(outputs=y))
    assert (loaded.updater_state("w"), loaded.iteration) == ({}, 0)


@pytest.mark.parametrize("seed", [None, 0])
def test_loads_of_a_file_for_inference_draw_alike_only_if_seeded(seed):
    sd = SameDiff()
    sd.random.seed(seed)
    data = sd.to_bytes(outputs=sd.random.normal(shape=(), name="y"))
    draws = {float(SameDiff.from_bytes(data)["y"].eval(backend="reference")) for _ in range(2)}
    assert len(draws) == (2 if seed is None else 1)
