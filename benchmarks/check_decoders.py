"""Holds each decoder architecture against its peers, on tiny random models.

    PYTHONPATH=tests python benchmarks/check_decoders.py [--record] [CASE ...]

Folders and GGUF files are held against transformers, both as a graph and token by token. llama.cpp
then confirms the conventions of those GGUF files, and onnxruntime runs what onnxruntime-genai's
builder exports. `--record` also writes the logits that the tests expect.
"""

import contextlib
import io
import json
import logging
import runpy
import sys
import tempfile
from pathlib import Path
from unittest import mock

import llama_cpp
import numpy as np
import torch
import transformers
from text.decoder_cases import CASES, IDS, LENGTHS, PORTABLE, RECORD, RECORDED
from text.tiny_genai import onnxruntime_logits
from text.tiny_models import write_folder, write_gguf

from samediff.text import LanguageModel

TOLERANCE = 1e-4
# ggml's GELU is a table of float16.
GGML_TOLERANCE = 1e-2
# llama.cpp ignores the windows of these models.
UNLIKE_LLAMA_CPP = "mistral-window", "phi3-window"
# The case, the builder's precision, and its further options.
EXPORTS = [
    *((x, "fp32") for x in ("llama-llama3", "mistral-window", "gemma2")),
    *((x, "int4") for x in ("llama", "qwen2", "qwen3", "gemma", "phi3-longrope", "phi3-partial")),
    ("llama-tied-biased", "int4", "algo_config=k_quant_last"),
    ("llama", "int4", "op_types_to_quantize=MatMul/Gather"),
    ("llama", "int4", "op_types_to_quantize=MatMul/Gather", "is_symmetric=false"),
    ("qwen3", "int4", "fuse_qkv=false", "fuse_mlp_gate_up=true"),
]


def transformers_logits(folder):
    """Those of each position, for each of the lengths."""
    options = {"dtype": torch.float32, "attn_implementation": "eager"}
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, **options)
    with torch.no_grad():
        return [model(torch.from_numpy(IDS[None, :n])).logits[0].numpy() for n in LENGTHS]


def llama_cpp_logits(file):
    options = {"n_ctx": 512, "type_k": 0, "type_v": 0, "n_threads": 1, "n_threads_batch": 1}
    model = llama_cpp.Llama(str(file), logits_all=True, verbose=False, **options)
    model.eval(IDS.tolist())
    return np.array(model.scores[: len(IDS)])


def graph_logits(model, length):
    return model.graph.output({"input_ids": IDS[None, :length]})["logits"][0]


def error_of(path, expected):
    model, errors = LanguageModel.load(path), []
    session = model.session()
    steps = [session.extend([token]) for token in IDS]
    for length, logits in zip(LENGTHS, expected, strict=True):
        errors.append(abs(graph_logits(model, length) - logits).max())
        errors.append(abs(np.array(steps[length - 20 : length]) - logits[-20:]).max())
    return np.max(errors)


def check(name, place, record):
    model_type, settings = CASES[name]
    folder = write_folder(place / name, model_type, **settings)
    expected = transformers_logits(folder)
    record[name] = [[round(x, 6) for x in each[-1, RECORDED].tolist()] for each in expected]
    errors = {"folder": (error_of(folder, expected), TOLERANCE)}
    if name in PORTABLE:
        file = write_gguf(place / f"{name}.gguf", model_type, **settings)
        errors["GGUF"] = error_of(file, expected), TOLERANCE
        if name not in UNLIKE_LLAMA_CPP:
            errors["llama.cpp"] = abs(llama_cpp_logits(file) - expected[-1]).max(), GGML_TOLERANCE
    print(f"{name}: " + ", ".join(f"{key} {x:.0e}" for key, (x, _) in errors.items()), flush=True)
    return all(x < bound for x, bound in errors.values())


def check_export(place, name, precision, *options):
    model_type, settings = CASES[name]
    architectures = [f"{model_type.capitalize()}ForCausalLM"]
    source = write_folder(place / "source", model_type, architectures=architectures, **settings)
    target = Path(tempfile.mkdtemp(dir=place))
    arguments = ["-e", "cpu", "-p", precision, "-i", source, "-o", target, "-c", place / "cache"]
    arguments += ["--extra_options", "hf_token=false", *options]
    with (
        mock.patch("sys.argv", ["builder", *map(str, arguments)]),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")
    # The reference back end does not quantise activations.
    model = LanguageModel.load(target, backend="reference")
    errors = [graph_logits(model, n) - onnxruntime_logits(target, IDS[:n]) for n in LENGTHS]
    error = abs(np.concatenate(errors)).max()
    print(name, precision, *options, f"against onnxruntime: {error:.0e}", flush=True)
    return error < TOLERANCE


def main(*arguments):
    logging.disable(logging.WARNING)
    transformers.utils.logging.disable_progress_bar()
    names = [x for x in arguments if x != "--record"] or list(CASES)
    record = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    with tempfile.TemporaryDirectory() as place:
        passed = [check(name, Path(place), record) for name in names]
        if "--record" in arguments:
            lines = (f"{json.dumps(name)}: {json.dumps(x)}" for name, x in record.items())
            RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        passed += [check_export(Path(place), *x) for x in EXPORTS if x[0] in names]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
