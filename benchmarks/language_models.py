"""Holds reading a prompt and decoding against llama.cpp and onnxruntime-genai.

    python benchmarks/language_models.py FOLDER [FILE ...]

FOLDER holds one model as Q4_0.gguf, Q4_K_M.gguf, Q8_0.gguf, hf (as transformers saves it), and
onnx-int4 and onnx-fp32 (from genai's model builder). Each side reads the same tokens, in a process
of its own, and gives the logits of each decoded one. The divergence is from transformers in
float32. Peak memory, in MiB, is that of a first process, which compiles, and of later ones, which
find their code on disk. It needs Linux's /proc.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from instruction_set import environment_for, hold_to_avx2
from lora_step import TEXT
from processes import apart, peak_mebibytes

PROMPT, DECODED, ROUNDS, REPEATS = 256, 128, 2, 3
THREADS = len(os.sched_getaffinity(0))


def ours(path):
    from samediff.text import LanguageModel

    model = LanguageModel.load(path)
    # The peers hold their tokenizers too.
    model.tokenizer.encode("A text")
    return lambda: model.session().extend


def llama(path):
    import llama_cpp

    threads = {"n_threads": THREADS, "n_threads_batch": THREADS}
    model = llama_cpp.Llama(str(path), n_ctx=PROMPT + DECODED, verbose=False, **threads)

    def extend(ids):
        model.eval(ids)
        logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
        return np.ctypeslib.as_array(logits, (model.n_vocab(),)).copy()

    return lambda: model.reset() or extend


def genai(path):
    import onnxruntime_genai as og

    og.disable_telemetry_events()
    config, options = og.Config(str(path)), {"intra_op_num_threads": THREADS}
    config.overlay(json.dumps({"model": {"decoder": {"session_options": options}}}))
    model = og.Model(config)
    tokenizer = og.Tokenizer(model)

    def start():
        tokenizer.encode("A text")
        settings = og.GeneratorParams(model)
        settings.set_search_options(max_length=PROMPT + DECODED + 1)
        generator = og.Generator(model, settings)

        def extend(ids):
            generator.append_tokens(np.array(ids, np.int32))
            return generator.get_logits().ravel()

        return extend

    return start


RACES = {
    "Q4_0.gguf": (llama, "Q4_0.gguf"),
    "Q4_K_M.gguf": (llama, "Q4_K_M.gguf"),
    "Q8_0.gguf": (llama, "Q8_0.gguf"),
    "onnx-int4": (genai, "onnx-int4"),
    "hf": (genai, "onnx-fp32"),
}


def measure(load, path, texts):
    """Tokens a second for each prompt and its decoding, the peak MiB, and the logits."""
    start, speeds = load(path), []
    start()(texts[0][:PROMPT])
    for ids in texts:
        extend, began = start(), time.perf_counter()
        extend(ids[:PROMPT])
        read = time.perf_counter()
        for token in ids[PROMPT:]:
            extend([token])
        speeds.append((PROMPT / (read - began), DECODED / (time.perf_counter() - read)))
    peak, extend = peak_mebibytes(), start()
    extend(ids[:PROMPT])
    return speeds, peak, np.stack([extend([token]) for token in ids[PROMPT:]])


def measure_apart(load, path, texts):
    with mock.patch.dict(os.environ, environment_for("onnxruntime") if load is genai else {}):
        return apart(measure, load, path, texts)[0]


def reference(folder):
    """The texts, and the float32 model's logits for the end of the last one of each round."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    ids = transformers.PreTrainedTokenizerFast.from_pretrained(folder / "hf").encode(TEXT)
    texts = np.resize(ids, (ROUNDS, REPEATS, PROMPT + DECODED))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "hf", dtype=torch.float32)
    with torch.no_grad():
        return texts.tolist(), model(torch.tensor(texts[:, -1])).logits[:, PROMPT:].numpy()


def divergence(expected, found):
    from scipy.special import log_softmax

    p, q = (log_softmax(np.float64(x), -1) for x in (expected, found))
    return (np.exp(p) * (p - q)).sum(-1).mean()


def main(folder, names):
    ((texts, expected),) = apart(reference, folder)
    print(
        "| File | Prompt, tokens/s | Ratio | Decoding, tokens/s | Ratio | KL | First peak | Later |"
    )
    print("|---" * 8 + "|")
    for name in names or RACES:
        (peer, file), figures = RACES[name], []
        sides = (ours, folder / name), (peer, folder / file)
        with tempfile.TemporaryDirectory() as os.environ["SAMEDIFF_CACHE_DIR"]:
            rounds = [[measure_apart(*side, each) for side in sides] for each in texts]
        for results in zip(*rounds, strict=True):
            speeds, peaks, logits = zip(*results, strict=True)
            medians = np.median(np.reshape(speeds, (-1, 2)), 0)
            figures.append(
                (
                    *medians,
                    statistics.mean(map(divergence, expected, logits)),
                    peaks[0],
                    max(peaks[1:]),
                )
            )
        prompt, decoding, kl, first, later = zip(*figures, strict=True)
        cells = [f"{a:.0f}, {b:.0f} | {a / b:.2f}" for a, b in (prompt, decoding)]
        cells += [
            "{:.2g}, {:.2g}".format(*kl),
            *("{:.0f}, {:.0f}".format(*x) for x in (first, later)),
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    hold_to_avx2()
    main(Path(sys.argv[1]), sys.argv[2:])
