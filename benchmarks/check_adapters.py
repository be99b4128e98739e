"""Passes LoRA adapters to PEFT and back: `python benchmarks/check_adapters.py FOLDER`.

FOLDER holds the files that `check_round_trips.py` has written.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import peft
import torch
import transformers
from check_onnx_models import Positional
from onnx_files import TEXT, normal, sentences
from workloads.models import MINILM_CHECKPOINT

import samediff

TOLERANCE = 1e-4


def ours(sd):
    return sd[sd.outputs[0]].eval(dict(zip(sd.inputs, sentences(), strict=True)))


def theirs(model):
    feeds = dict(zip(TEXT, map(torch.from_numpy, sentences()), strict=True))
    return model.eval()(**feeds)[0].detach().numpy()


def check(path):
    sd = samediff.load(path)
    before = ours(sd)
    for x in sd.add_lora(["*query*", "*intermediate*dense*"], rank=4, alpha=8):
        x.value = normal(*x.shape) / 20
    with tempfile.TemporaryDirectory() as folder:
        sd.save_lora(folder)
        base = transformers.AutoModel.from_pretrained(MINILM_CHECKPOINT)
        # Adapters have the paths of the module that was exported, here with its wrapper.
        exported = Positional(base, TEXT) if "dynamo" in str(path) else base
        model = peft.PeftModel.from_pretrained(exported, folder)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        (again := samediff.load(path)).load_lora(folder)
    expected = theirs(base)
    effect, there, back = (abs(x - expected).max() for x in (before, ours(sd), ours(again)))
    print(f"{path}: adapters move it by {effect:.2f}; to PEFT {there:.0e}, back {back:.0e}")
    return np.max([there, back]) < TOLERANCE < effect / 100


if __name__ == "__main__":
    paths = [Path(sys.argv[1], name, "model.onnx") for name in ("MiniLM", "MiniLM-dynamo")]
    sys.exit(0 if all(list(map(check, paths))) else "the results differ")
