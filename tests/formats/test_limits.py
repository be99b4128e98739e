"""A file that asks for too much is refused quickly, and the limits can be changed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import hostile_files
import numpy as np
import pytest
from onnx import TensorProto

import samediff
from samediff import ArgumentError, LimitError, Limits, SameDiff

# Each file gets a process with 256 MiB more memory, and 5 seconds of CPU time.
CAPPED = """
import json, os, resource, sys, tempfile
from pathlib import Path
import numpy as np, hostile_files, samediff
from samediff.cli.array_files import read_arrays
import samediff.formats.onnx.reader, samediff.formats.tensorflow.reader
import samediff.formats.flatgraph.reader

def attempt(path):
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**28,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (5, 5))
    if path.suffix == ".npz":
        return read_arrays(path)
    sd = samediff.load(path)
    sd.output({name: np.ones(2, sd[name].dtype) for name in sd.inputs})

for write in hostile_files.CAUSES:
    path = write(Path(sys.argv[1]))
    if not os.fork():
        try:
            attempt(path)
        except samediff.SameDiffError as error:
            print(json.dumps([write.__name__, str(error)]), flush=True)
        os._exit(0)
    os.wait()
"""


@pytest.fixture(autouse=True)
def default_limits():
    yield
    samediff.set_limits()


def python(script, *arguments, **variables):
    paths = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    environment = os.environ | {"PYTHONPATH": paths} | variables
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    done = python(CAPPED, tmp_path_factory.mktemp("hostile"))
    return dict(map(json.loads, done.stdout.splitlines())), done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
@pytest.mark.parametrize("write", hostile_files.CAUSES, ids=lambda write: write.__name__)
def test_refused_under_a_cap_on_memory_and_time(write, refusals):
    messages, log = refusals
    assert write.__name__ in messages, log
    assert hostile_files.CAUSES[write] in messages[write.__name__]


@pytest.mark.parametrize("suffix", [".samediff", ".onnx", ".fb"])
@pytest.mark.parametrize(
    "limit", [{"rank": 2}, {"nodes": 5}, {"depth": 1}, {"tensor_bytes": 95}], ids=str
)
def test_each_limit_binds_files_alone(tmp_path, suffix, limit):
    samediff.set_limits(**limit)
    sd = SameDiff(backend="reference")
    x = sd.placeholder("x", "float32", (2, 3, 4))

    def inner():
        return samediff.cond(x.max() > 1, lambda: x * 2, lambda: x + 1)

    y = samediff.cond(x.sum() > 0, inner, lambda: -x).rename("y")
    assert y.eval({x: np.ones((2, 3, 4))}).sum() == 48
    sd.save(path := tmp_path / f"m{suffix}")
    with pytest.raises(LimitError, match=rf"m{suffix}: .*set_limits\({next(iter(limit))}="):
        samediff.load(path)
    samediff.set_limits()
    assert samediff.load(path, backend="reference")["y"].eval({"x": np.ones((2, 3, 4))}).sum() == 48


def test_a_limit_can_be_raised(tmp_path):
    path = hostile_files.onnx_rank_of_a_result(tmp_path)
    samediff.set_limits(rank=41)
    assert samediff.get_limits() == Limits(rank=41)
    assert samediff.load(path)["y"].ndim == 41


def test_weights_that_share_their_bytes_count_each_time(tmp_path):
    def add_weights(graph):
        for i in range(20):
            weight = TensorProto(name=f"w{i}", dims=[25_000], data_type=1, data_location=1)
            weight.external_data.add(key="location", value="w.data")
            graph.initializer.append(weight)

    (tmp_path / "w.data").write_bytes(bytes(100_000))
    path = hostile_files.onnx_file(tmp_path, "y = Neg(w0)", amend=add_weights)
    assert samediff.load(path).outputs == ["y"]
    samediff.set_limits(unpacked_bytes=1_000_000)
    with pytest.raises(LimitError, match="bytes unpack to 1,500,000"):
        samediff.load(path)


def test_the_environment_gives_the_defaults():
    script = "import samediff as s; s.set_limits(rank=3); print(s.get_limits())"
    assert "rank=3, nodes=7," in python(script, SAMEDIFF_MAX_NODES="7").stdout
    assert "SAMEDIFF_MAX_DEPTH must be an integer" in python(script, SAMEDIFF_MAX_DEPTH="x").stderr


@pytest.mark.parametrize("limit", [{"rank": 65}, {"nodes": 0}, {"depth": 1.5}], ids=str)
def test_a_limit_must_make_sense(limit):
    with pytest.raises(ArgumentError, match="must be an integer from 1"):
        samediff.set_limits(**limit)
