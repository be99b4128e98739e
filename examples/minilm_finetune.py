"""Gives MiniLM's ONNX file a new head, and fine-tunes all of it to tell three topics apart.

    pip install . --group examples
    python examples/minilm_finetune.py [--int8] [OUTPUT.onnx]

With --int8 it starts from the quantised file, trains adapters, and merges them into its integers.
It ends by exporting the classifier, and running that in onnxruntime.
The model, about 90 MB, is downloaded from Hugging Face on the first run. The sentences are
model-written and model-labelled, and far too few to measure anything by.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from minilm_saliency import INPUTS, model_path, tokenize

import samediff
from samediff.training import Adam

SENTENCES = {
    "weather": [
        "Fog until noon.",
        "A cold front will bring sleet to the northern valleys overnight.",
        "It has not rained for six weeks.",
        "Gusts may reach gale force along the coast, easing slowly towards the morning.",
        "What a scorching afternoon!",
        "Frost is likely where the sky stays clear.",
        "Thunder rolled in from the west just before the first hailstones hit the roof.",
        "Tomorrow looks mild and cloudy.",
    ],
    "cooking": [
        "Add more salt.",
        "Let the dough rise under a damp cloth until it has doubled.",
        "The onions should be soft but not brown.",
        "Whisk the yolks with the sugar, then pour in the hot milk a little at a time.",
        "Is the oven hot yet?",
        "This stew tastes better on the second day.",
        "Toast the cumin in a dry pan and grind it together with the garlic.",
        "Drain the noodles and rinse them.",
    ],
    "travel": [
        "Mind the gap.",
        "Our connecting flight leaves from the other terminal in forty minutes.",
        "I would like a return ticket to Lisbon.",
        "The night train was full, so we slept at a hostel and took the first ferry instead.",
        "Where is my passport?",
        "The hotel will keep our bags until evening.",
        "You need a visa if you plan to stay in the country for more than a month.",
        "The airport bus stops outside.",
    ],
}
UNSEEN = [
    "Snow is drifting across the fields.",
    "Simmer the lentils for half an hour.",
    "We missed the last tram to the station.",
]
LEARNING_RATE, ADAPTERS_RATE = 5e-5, 1e-3


def batches(epoch, size=6):
    """An epoch's batches, each padded only to its own longest sentence."""
    examples = [(text, label) for label, texts in enumerate(SENTENCES.values()) for text in texts]
    order = np.random.default_rng(epoch).permutation(len(examples))
    for start in range(0, len(order), size):
        texts, labels = zip(*(examples[i] for i in order[start : start + size]), strict=True)
        yield {**feeds_for(texts), "labels": np.array(labels)}


def feeds_for(texts):
    return dict(zip(INPUTS, tokenize(list(texts))[1], strict=True))


def add_head(sd):
    """Classify the mean of a sentence's token vectors. Gives the loss."""
    mask = sd["attention_mask"][..., None]
    pooled = (sd["last_hidden_state"] * mask).sum(axis=1) / mask.sum(axis=1)
    start = np.random.default_rng(0).normal(0, 0.05, (384, len(SENTENCES)))
    weights = sd.var("head/weights", start, "float32")
    bias = sd.var("head/bias", np.zeros(len(SENTENCES), "float32"))
    logits = (pooled @ weights + bias).rename("logits")
    labels = sd.placeholder("labels", "int64", (None,))
    return sd.loss.sparse_softmax_cross_entropy(logits, labels).mean()


def tuned(in_int8, verbose=False):
    sd = samediff.load(model_path("model_quantized" if in_int8 else "model"))
    if in_int8:
        sd.add_lora("onnx::MatMul_*", rank=8)
    else:
        sd.convert_to_variables()
    updater = Adam(ADAPTERS_RATE if in_int8 else LEARNING_RATE)
    sd.fit(batches, loss=add_head(sd), updater=updater, epochs=5, verbose=verbose)
    if in_int8:
        sd.merge_lora()
    return sd


def main(path=None, in_int8=False):
    sd = tuned(in_int8, verbose=True)
    probabilities = sd.nn.softmax(sd["logits"], name="probabilities").eval(feeds_for(UNSEEN))
    for text, row in zip(UNSEEN, probabilities, strict=True):
        print(f"{list(SENTENCES)[row.argmax()]:8} {row.max():.2f}  {text}")

    with tempfile.TemporaryDirectory() as folder:
        path = path or Path(folder, "topics.onnx")
        sd.save(path, outputs=["probabilities"])
        (served,) = onnxruntime.InferenceSession(path).run(None, feeds_for(UNSEEN))
    print(f"onnxruntime differs by at most {np.abs(served - probabilities).max():.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", help="the ONNX file to write")
    parser.add_argument("--int8", dest="in_int8", action="store_true", help="tune in int8")
    main(**vars(parser.parse_args()))
