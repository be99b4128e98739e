"""A pytest plugin that keeps each small model file that a test loads and runs, with its feeds."""

import pickle
import weakref
from pathlib import Path

import pytest
from google.protobuf.message import DecodeError
from onnx import ModelProto

from fuzzing.corpus import FORMATS, Sample, made
from samediff import formats
from samediff.formats.tensorflow.messages import GraphDef
from samediff.runtime.function import Function

_LARGEST = 20_000
_loaded, _samples = weakref.WeakKeyDictionary(), {}


def pytest_addoption(parser):
    parser.addoption("--harvest", type=Path, help="where to write the samples")


def _is_binary(path):
    """Whether a file is in the binary form of the format that its suffix names."""
    message = {"graphdef": GraphDef, "onnx": ModelProto}.get(FORMATS[path.suffix])
    try:
        return message is None or message.FromString(path.read_bytes()) is not None
    except DecodeError:
        return False


@pytest.fixture(autouse=True)
def _watched(monkeypatch):
    read_into, convert = formats.read_into, Function._arrays

    def reading(graph, path, **options):
        read_into(graph, path, **options)
        if not isinstance(path, str | Path) or options["converters"]:
            return
        path = Path(path)
        is_saved_model = (path / "saved_model.pb").is_file() and not options["signature"]
        if is_saved_model or (path.is_file() and path.suffix in FORMATS and _is_binary(path)):
            _loaded[graph] = Sample.of(path, {})

    def feeding(function, feeds):
        arrays = convert(function, feeds)
        if sample := _loaded.pop(function._graph, None):
            sample.feeds = {x.name: y.copy() for x, y in zip(function._inputs, arrays, strict=True)}
            if len(pickle.dumps(sample)) < _LARGEST:
                _samples[b"".join(sample.files.values())] = sample
        return arrays

    monkeypatch.setattr(formats, "read_into", reading)
    monkeypatch.setattr(Function, "_arrays", feeding)


def pytest_sessionfinish(session):
    session.config.getoption("harvest").write_bytes(pickle.dumps([*made(), *_samples.values()]))
