"""The undamaged files."""

import contextlib
import io
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import dl4j_files
import dl4j_pack
import numpy as np
import op_cases
import safetensors.numpy
import tensorflow_cases
import tensorflow_files
import tflite_cases
from formats.keras import keras_files
from op_cases.running import build
from tensorflow_cases import single_node
from tensorflow_files import F64, Model
from text.tiny_genai import write_genai
from text.tiny_models import write_folder, write_gguf

import samediff
from samediff import SameDiff
from samediff.training import Adam

FORMATS = {".samediff": "samediff", ".fb": "fb", ".onnx": "onnx", ".pb": "graphdef"}
FORMATS |= {".bin": "onnx", ".h5": "h5", ".keras": "keras", ".tflite": "tflite"}
TABLES = [
    "a,b,c\n1,2.5,-3e2\n4,5,6\n",
    'sep=;\r\nTitle;;\r\n;"x y";z\r\n0;1,5;1.234,5\r\n1;-2,25;nan\r\n',
    "# p q\n1 2\n3 4\n",
    "1\ttrue\n2\tfalse\n",
    '"1,000.5"|7\n"2,000.25"|8\n',
]


@dataclass
class Sample:
    format: str
    # By path. The first is the one to load.
    files: dict[str, bytes]
    feeds: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, path, feeds):
        feeds = {getattr(x, "name", x): np.array(array) for x, array in feeds.items()}
        if path.is_file():
            return cls(FORMATS[path.suffix], {path.name: path.read_bytes()}, feeds)
        files = [path / "saved_model.pb", *sorted(path.glob("variables/*"))]
        contents = {x.relative_to(path).as_posix(): x.read_bytes() for x in files}
        return cls("savedmodel", contents, feeds)


def made(step=1):
    """Files with control flow and training state, and with every `step`-th op of the suites."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        graphs = [*_structured(), *_single_ops(step)]
        samples = [x for sd, feeds in graphs for x in _saved(sd, feeds, folder)]
        samples += [*_tensorflow(folder, step), *_language_models(folder), *_data_files()]
        return [*samples, *_keras(step), *_deeplearning4j(step), *_tflite(step)]


def _saved(sd, feeds, folder):
    for suffix in (".samediff", ".fb", ".onnx"):
        with contextlib.suppress(samediff.UnsupportedError):
            sd.save(folder / f"model{suffix}")
            yield Sample.of(folder / f"model{suffix}", feeds)


def _single_ops(step):
    for position, case in enumerate(op_cases.CASES[::step]):
        yield build(case, (lambda x: (None,) * x.ndim) if position % 3 == 0 else np.shape)[:2]


def _structured():
    def branch(x, w):
        return samediff.cond(x.sum() > 0, lambda: x @ w, lambda: -x)

    def loop(x, w):
        return samediff.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, h @ w), (0, x))[1]

    def scan(x, w):
        return samediff.scan(lambda h, row: (h @ w + row, h * 2), w[0], x)[1]

    feeds = {"x": np.float32([[1, 2], [3, -1], [0, 4]])}
    for body in (branch, loop, scan, samediff.matmul):
        for differentiated in (False, True):
            sd = SameDiff(backend="reference")
            w = sd.var("w", np.float32([[1, 0.5], [-1, 2]]))
            loss = body(sd.placeholder("x", "float32", ("rows", 2)), w).sum()
            if differentiated:
                sd.grad(loss, [w])
            else:
                sd.fit(feeds, loss=loss, updater=Adam(), epochs=1, verbose=False)
            yield sd, feeds


def _tensorflow(folder, step):
    for position, (op, inputs, attributes, _) in enumerate(tensorflow_cases.CASES[::step]):
        _, feeds = single_node(folder, op, inputs, attributes, open_sizes=position % 3 == 0)
        yield Sample.of(folder / "model.pb", feeds)
    m = Model()
    x = m.input("x", (None,), F64)
    _, doubled = m.loop(
        "loop", [0, x], [3], lambda i, _, n: m("Less", i, n), lambda i, y, n: [m("Add", i, 1), y]
    )
    test = m("Greater", m("Sum", doubled, 0), np.float64(0))
    m.cond(test, [x], lambda _, y: [m("Neg", y)], lambda _, y: [m("Exp", y)])
    m.load(folder)
    yield Sample.of(folder / "model.pb", {"x": np.ones(3)})
    for name in ("dense", "lstm"):
        (folder / name).mkdir()
    yield Sample.of(tensorflow_files.dense(folder / "dense"), {})
    weights = {"kernel": np.ones((5, 12), "f"), "bias": np.ones(12, "f")}
    tensorflow_files.write_lstm(folder / "lstm", weights)
    yield Sample.of(folder / "lstm", {})


def _keras(step):
    for name in keras_files.recorded_names()[::step]:
        yield Sample(FORMATS[Path(name).suffix], {name: keras_files.recorded_file(name)[0]})


def _deeplearning4j(step):
    for recording in list(dl4j_pack.read_pack().values())[::step]:
        yield Sample("dl4j", {"model.zip": dl4j_files.zipped(recording.members)})


def _tflite(step):
    for make in list(tflite_cases.CASES.values())[::step]:
        yield Sample("tflite", {"model.tflite": make().content})


def _language_models(folder):
    feeds = {"input_ids": np.array([[1, 7, 3]])}
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 8}
    yarn = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 256}
    few_tokens = {f"tokenizer.ggml.{x}": ["a", "b c"] for x in ("tokens", "merges")}
    few_tokens["tokenizer.ggml.token_type"] = [3, 1]
    for name, more in ("llama", {}), ("qwen3", {"rope_scaling": yarn}), ("gemma2", {}):
        file = write_gguf(folder / "m.gguf", name, "Q4_0", fields=few_tokens, **sizes, **more)
        yield Sample("gguf", {file.name: file.read_bytes()}, feeds)
        place = write_folder(folder / name, name, "bfloat16", **sizes, **more)
        files = "config.json", "model.safetensors"
        yield Sample("transformers", {x: (place / x).read_bytes() for x in files}, feeds)
        place = write_genai(folder / f"{name}-genai", name, 4, **sizes)
        files = "genai_config.json", "model.onnx", "model.onnx.data"
        yield Sample("genai", {x: (place / x).read_bytes() for x in files}, feeds)


def _data_files():
    for text in TABLES:
        for encoding in ("utf-8", "utf-8", "utf-8-sig", "utf-16"):
            yield Sample("csv", {"data.csv": text.encode(encoding)})
    array = np.arange(6.0).reshape(2, 3)
    for suffix, save in (("npy", np.save), ("npz", np.savez), ("npz", np.savez_compressed)):
        save(content := io.BytesIO(), array)
        yield Sample("arrays", {f"data.{suffix}": content.getvalue()})
    yield Sample("arrays", {"data.safetensors": safetensors.numpy.save({"x": array})})
