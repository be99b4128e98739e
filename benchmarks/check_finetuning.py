"""Holds 20 steps of the MiniLM fine-tuning example against PyTorch's from the same start."""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from check_minilm import CHECKPOINT

import samediff
from samediff.training import Adam, Listener

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import minilm_finetune as example

EPOCHS, STEPS = 5, 20
TOLERANCE = 1e-3
BETA2, EPSILON = 0.999, 1e-8


class Losses(Listener):
    def __init__(self):
        self.seen = []

    def on_iteration_end(self, run, loss, values):
        self.seen.append(loss)


def torch_run(head):
    """Each step's loss, and the number of parameters."""
    # The ONNX file was exported without dropout.
    model = transformers.AutoModel.from_pretrained(CHECKPOINT, add_pooling_layer=False).eval()
    weights, bias = (torch.tensor(x, requires_grad=True) for x in head)
    parameters = [*model.parameters(), weights, bias]
    adam = torch.optim.Adam(parameters, example.LEARNING_RATE, betas=(0.9, BETA2))
    losses = []
    for step, batch in enumerate((x for n in range(EPOCHS) for x in example.batches(n)), 1):
        feeds = {name: torch.from_numpy(x) for name, x in batch.items()}
        labels, mask = feeds.pop("labels"), feeds["attention_mask"][..., None]
        pooled = (model(**feeds)[0] * mask).sum(1) / mask.sum(1)
        loss = torch.nn.functional.cross_entropy(pooled @ weights + bias, labels)
        adam.zero_grad()
        loss.backward()
        # PyTorch adds epsilon after correcting the second moment's bias, and we before.
        adam.param_groups[0]["eps"] = EPSILON / (1 - BETA2**step) ** 0.5
        adam.step()
        losses.append(loss.item())
    return losses, sum(x.numel() for x in parameters)


def main():
    sd = samediff.load(example.model_path(), backend="cpu")
    sd.convert_to_variables()
    loss, ours = example.add_head(sd), Losses()
    theirs, parameters = torch_run([sd["head/weights"].value, sd["head/bias"].value])
    updater = Adam(example.LEARNING_RATE)
    history = sd.fit(example.batches, loss=loss, updater=updater, epochs=EPOCHS, listeners=[ours])

    error = np.abs(np.subtract(ours.seen, theirs)).max()
    trained = history.trained_parameters
    checks = {
        f"{len(ours.seen)} steps, loss from {ours.seen[0]:.4f} to {ours.seen[-1]:.4f}": (
            len(ours.seen) == STEPS and ours.seen[-1] < ours.seen[0] / 2
        ),
        f"losses against PyTorch, absolute: {error:.1e}": error <= TOLERANCE,
        f"{trained:,} parameters trained, {parameters:,} in PyTorch": trained == parameters,
    }
    for label, passed in checks.items():
        print("ok    " if passed else "FAILED", label)
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
