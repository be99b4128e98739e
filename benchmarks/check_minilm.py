"""Holds the MiniLM example against onnxruntime's outputs and PyTorch's gradients."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers

import samediff

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import minilm_saliency as example

# The checkpoint that the ONNX file was exported from.
CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"
TOLERANCE = 1e-4


def pair_weights(sd, model):
    """(Our name, PyTorch's parameter, whether it is transposed), matched by exact value."""
    ours = {x.value.tobytes(): x.name for x in sd.variables(kind="constant")}
    pairs = []
    for name, parameter in model.named_parameters():
        value = parameter.detach().numpy()
        found = [
            (ours.get(x.tobytes()), flipped) for x, flipped in ((value, False), (value.T, True))
        ]
        matches = [(ours_name, parameter, flipped) for ours_name, flipped in found if ours_name]
        if not matches:
            raise SystemExit(f"the ONNX file has no weight equal to the checkpoint's {name}")
        pairs.append(matches[0])
    return pairs


def torch_gradients(model, feeds, parameters):
    ids, mask, types = map(torch.from_numpy, feeds)
    vectors = model.embeddings.word_embeddings(ids)
    hidden = model(inputs_embeds=vectors, attention_mask=mask, token_type_ids=types)[0]
    embeddings = torch.nn.functional.normalize((hidden * mask[..., None]).sum(1))
    similarity = embeddings @ embeddings[0].detach()
    return [x.numpy() for x in torch.autograd.grad(similarity.sum(), [vectors, *parameters])]


def output_error(function):
    session = onnxruntime.InferenceSession(example.model_path())
    numbers, worst = np.random.default_rng(0), 0.0
    batches = [example.tokenize(example.SENTENCES)[1]]
    for shape in [(2, 5), (3, 17), (8, 128), (1, 1), (5, 5), (1, 512), (12, 32)]:
        mask = np.arange(shape[1]) < numbers.integers(1, shape[1] + 1, (shape[0], 1))
        batches.append(
            [
                numbers.integers(0, 30522, shape),
                mask.astype(np.int64),
                numbers.integers(0, 2, shape),
            ]
        )
    for feeds in batches:
        (want,) = session.run(None, dict(zip(example.INPUTS, feeds, strict=True)))
        worst = np.maximum(worst, np.abs(function(*feeds)[0] - want).max())
    return worst


def main():
    sd = samediff.load(example.model_path(), backend="cpu")
    forward = sd.function(example.INPUTS, sd.outputs)
    errors = {"outputs at 8 shapes against onnxruntime, absolute": output_error(forward)}

    model = transformers.AutoModel.from_pretrained(CHECKPOINT, add_pooling_layer=False).eval()
    names, parameters, flips = zip(*pair_weights(sd, model), strict=True)
    backward = sd.function(
        example.INPUTS, sd.grad(example.add_similarity(sd), [example.WORD_VECTORS, *names])
    )
    feeds = example.tokenize(example.SENTENCES)[1]
    (got, *got_weights), (want, *want_weights) = (
        backward(*feeds),
        torch_gradients(model, feeds, parameters),
    )
    errors["gradient for token vectors against PyTorch, relative to its largest"] = (
        np.abs(got - want).max() / np.abs(want).max()
    )
    # The key biases have a true gradient of zero, so no scale can be less than rounding noise.
    floor = 1e-3 * max(np.abs(x).max() for x in want_weights)
    errors[
        f"gradients for {len(names)} weights against PyTorch, relative to the largest of each"
    ] = np.max(
        [
            np.abs(ours - (theirs.T if flipped else theirs)).max()
            / max(np.abs(theirs).max(), floor)
            for ours, theirs, flipped in zip(got_weights, want_weights, flips, strict=True)
        ]
    )

    checks = {f"{label}: {error:.1e}": error <= TOLERANCE for label, error in errors.items()}
    checks[f"compilations for those shapes: {forward.compilations}"] = forward.compilations == 1
    checks["no host step"] = all("host steps: none" in x.explain() for x in (forward, backward))
    for label, passed in checks.items():
        print("ok    " if passed else "FAILED", label)
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
