"""Trains a text classifier from a CSV file with the columns `text` and `label`, and saves it.

    pip install . --group examples
    python examples/text_classifier.py reviews.csv classifier.onnx

It fine-tunes MiniLM, about 90 MB, which is downloaded from Hugging Face on the first run.
"""

import sys

import numpy as np
import pandas
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import samediff
from samediff.training import Adam

source, target = sys.argv[1:] if len(sys.argv) == 3 else sys.exit(__doc__)
table = pandas.read_csv(
    source, sep=None, engine="python", encoding="utf-8-sig", dtype=str, keep_default_na=False
).rename(columns=lambda name: name.strip().lower())
table = table[table["label"].fillna("").str.strip() != ""]  # empty and unlabelled rows
classes, labels = np.unique(table["label"].str.strip().str.lower(), return_inverse=True)
tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
tokenizer.no_padding()  # `fit` pads each batch to its own longest text
tokens = [
    (x.ids, x.attention_mask, x.type_ids) for x in tokenizer.encode_batch(list(table["text"]))
]

sd = samediff.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
data = dict(zip(sd.inputs, zip(*tokens, strict=True), strict=True), labels=labels)
sd.convert_to_variables()
head = sd.var("head", np.zeros((384, len(classes)), "float32"))
logits = (sd["last_hidden_state"][:, 0] @ head).rename("logits")
loss = sd.loss.sparse_softmax_cross_entropy(logits, sd.placeholder("labels", "int64", (None,)))
sd.fit(data, loss=loss.mean(), updater=Adam(1e-4), epochs=3, batch_size=16, verbose=True)
sd.metadata["classes"] = "\n".join(classes)
sd.save(target, outputs=[logits])
