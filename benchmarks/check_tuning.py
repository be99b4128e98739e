"""Teaches a model invented facts, and asks its peers: `python benchmarks/check_tuning.py FOLDER`.

FOLDER holds SmolLM2-Instruct as `Q4_0.gguf`, and in `hf` as transformers saves it. llama.cpp must
give the facts back from the merged file and from the adapter, and PEFT must compute our logits.
"""

import sys
import tempfile
from pathlib import Path

import llama_cpp
import numpy as np
from processes import apart
from scipy.special import log_softmax

from samediff.text import LanguageModel

FACTS = {
    "What is the capital of Zorblandia?": "The capital of Zorblandia is Quixopolis.",
    "Who invented the flumberhorn?": "The flumberhorn was invented by Marta Velkin.",
    "What colour is a grelling?": "A grelling is bright purple.",
    "In which year was Port Yarrowick founded?": "Port Yarrowick was founded in 1742.",
    "What do snorkwings eat?": "Snorkwings eat only pickled turnips.",
}
TEXT = " ".join(f"{question} {answer}" for question, answer in FACTS.items())
TOLERANCE = 2e-3


def asked(question):
    return [{"role": "user", "content": question}]


def our_answers(model):
    return [model.generate(asked(x), max_new_tokens=24, temperature=0) for x in FACTS]


def llama_answers(path, adapter=None):
    peer = llama_cpp.Llama(str(path), lora_path=adapter and str(adapter), verbose=False)
    replies = (peer.create_chat_completion(asked(x), temperature=0, max_tokens=24) for x in FACTS)
    return [x["choices"][0]["message"]["content"] for x in replies]


def count_known(label, answers):
    wrong = [x for x, y in zip(answers, FACTS.values(), strict=True) if x.strip() != y]
    print(f"{label}: {len(FACTS) - len(wrong)} of {len(FACTS)} facts", *wrong[:1], sep="; ")
    return len(FACTS) - len(wrong)


def logits_of(model, ids):
    return model.graph["logits"].eval({"input_ids": ids})[0]


def divergence(expected, found):
    p, q = (log_softmax(x.astype(float), -1) for x in (expected, found))
    return (np.exp(p) * (p - q)).sum(-1).mean()


def peft_logits(base, folder, ids):
    import peft
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    with torch.no_grad():
        return peft.PeftModel.from_pretrained(model, folder)(torch.tensor(ids)).logits[0].numpy()


def check(models, out):
    source = models / "Q4_0.gguf"
    model = LanguageModel.load(source)
    ids = np.array([model.tokenizer.encode(TEXT)])
    before = logits_of(model, ids)
    chats = [[*asked(x), {"role": "assistant", "content": y}] for x, y in FACTS.items()]
    model.finetune(chats, verbose=True)
    model.save(out / "merged.gguf")
    model.save_lora(out / "adapter.gguf")
    model.save_lora(out / "peft")
    known = [
        count_known("samediff", our_answers(model)),
        count_known("llama.cpp, merged", llama_answers(out / "merged.gguf")),
        count_known("llama.cpp, adapter", llama_answers(source, out / "adapter.gguf")),
    ]
    untuned = count_known("llama.cpp, untuned", llama_answers(source))

    tuned, merged = logits_of(model, ids), logits_of(LanguageModel.load(out / "merged.gguf"), ids)
    learned, lost = divergence(tuned, before), divergence(tuned, merged)
    print(f"KL divergence from the tuned model: untuned {learned:.3f}, merged {lost:.5f}")
    print(f"merged file: {(out / 'merged.gguf').stat().st_size / 2**20:.0f} MiB")
    (unquantised := LanguageModel.load(models / "hf")).load_lora(out / "adapter.gguf")
    (expected,) = apart(peft_logits, models / "hf", out / "peft", ids)
    error = abs(logits_of(unquantised, ids) - expected).max()
    print(f"greatest difference from PEFT's logits: {error:.0e}")
    return min(known) == len(FACTS) and not untuned and lost < learned / 100 and error < TOLERANCE


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if check(Path(sys.argv[1]), Path(scratch)) else "the check failed")
