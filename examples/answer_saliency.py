"""Shows which tokens of a prompt an answer depends on, from gradients of a 4-bit language model.

    pip install '.[text]'
    python examples/answer_saliency.py MODEL [PROMPT]

MODEL is anything that `LanguageModel.load` reads, such as SmolLM2's Q4_0 GGUF file. The backward
pass multiplies by the same packed weights as the forward pass.
"""

import sys

import numpy as np

import samediff
from samediff.text import LanguageModel

PROMPT = "Yesterday we climbed the Eiffel Tower, and had a long walk through the streets of"
ANSWER_TOKENS = 2


def likeliest_answer(model, prompt_ids):
    session, answer = model.session(), []
    while len(answer) < ANSWER_TOKENS:
        answer.append(int(session.extend(answer[-1:] or prompt_ids).argmax()))
    return answer


def saliency_function(sd):
    """From a sequence's ids and those of its answer, to the answer's loss and each token's part."""
    answer = sd.placeholder("answer", "int64", (None,))
    logits = sd["logits"][0, -samediff.size_at(answer, 0) :]
    surprise = samediff.loss.sparse_softmax_cross_entropy(logits, answer).sum()
    # A token's saliency is the length of the gradient with respect to its vector.
    gradient = sd.grad(surprise, "token_vectors")[0]
    return sd.function(["input_ids", answer], [surprise, np.sqrt((gradient**2).sum(axis=-1))])


def main(path, prompt=PROMPT):
    model = LanguageModel.load(path)
    decode, ids = model.tokenizer.decode, model.tokenizer.encode(prompt)
    answer = likeliest_answer(model, ids)
    surprise, saliencies = saliency_function(model.graph)([ids + answer[:-1]], answer)
    print(f"answer {decode(answer)!r}, with probability {np.exp(-surprise):.3f}\n")
    saliencies = saliencies[: len(ids)]
    for token, value in zip(ids, saliencies, strict=True):
        print(f"  {decode([token])!r:14} {value:7.3f} {'#' * round(40 * value / saliencies.max())}")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
