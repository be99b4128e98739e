"""Embeds sentences with MiniLM's ONNX file, and shows which tokens make them like a query.

    pip install . --group examples
    python examples/minilm_saliency.py [QUERY SENTENCE ...]

The model, about 90 MB, is downloaded from Hugging Face on the first run.
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import samediff

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
INPUTS = ["input_ids", "attention_mask", "token_type_ids"]
# The intermediate of the file that holds the vector of each token.
WORD_VECTORS = "/embeddings/word_embeddings/Gather_output_0"
SENTENCES = [
    "Will I need an umbrella?",
    "Heavy rain is expected over the hills tomorrow.",
    "The film was a quiet delight from the first scene to the last.",
    "Take a coat, it is pouring.",
]


def model_path(name="model"):
    return hf_hub_download(REPOSITORY, f"onnx/{name}.onnx")


def tokenize(sentences):
    """The tokens of each sentence, and the model's three inputs."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(sentences)
    feeds = [
        np.array([getattr(x, field) for x in encoded])
        for field in ("ids", "attention_mask", "type_ids")
    ]
    return [x.tokens for x in encoded], feeds


def add_similarity(sd):
    """Extend the model with each sentence's cosine similarity to the first."""
    summed = (sd["last_hidden_state"] * sd["attention_mask"][..., None]).sum(axis=1)
    embeddings = summed * samediff.math.rsqrt((summed * summed).sum(axis=1, keepdims=True))
    return embeddings @ samediff.stop_gradient(embeddings[0])


def main(sentences):
    sd = samediff.load(model_path(), backend="cpu")
    similarity = add_similarity(sd)
    # A token's saliency is the length of the gradient with respect to its vector.
    gradient = sd.grad(similarity, WORD_VECTORS)
    saliency = samediff.math.sqrt((gradient * gradient).sum(axis=-1))
    function = sd.function(INPUTS, [similarity, saliency])

    tokens, feeds = tokenize(sentences)
    similarities, saliencies = function(*feeds)
    print(f"query: {sentences[0]}")
    for row in range(1, len(sentences)):
        print(f"\nsimilarity {similarities[row]:+.3f}: {sentences[row]}")
        for token, value in zip(tokens[row][: feeds[1][row].sum()], saliencies[row], strict=False):
            print(f"  {token:12} {value:.3f} {'#' * round(40 * value / saliencies[1:].max())}")
    print("", *function.explain().splitlines()[1:6], sep="\n")


if __name__ == "__main__":
    if len(sys.argv) == 2:  # a query alone, or --help
        sys.exit(__doc__)
    main(sys.argv[1:] or SENTENCES)
