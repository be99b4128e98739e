"""An Adam step over all of MiniLM and a new head, without dropout."""

import itertools

import numpy as np

from workloads import models
from workloads.base import Workload
from workloads.training import BATCHES, CLASSES, RATE, torch_steps

INPUTS = ("input_ids", "attention_mask", "token_type_ids", "labels")


def starting_point(batch=8, length=64):
    numbers = np.random.default_rng(0)
    head = numbers.standard_normal((384, CLASSES), np.float32) / 20
    batches = [
        (*models.minilm_inputs(batch, length, seed), numbers.integers(0, CLASSES, batch))
        for seed in range(BATCHES)
    ]
    return models.minilm_path(), head, batches


def steps_samediff(path, head, batches):
    import samediff
    from samediff.training import Adam

    sd = samediff.load(path, backend="cpu")
    sd.convert_to_variables()
    logits = sd["last_hidden_state"].mean(axis=1) @ sd.var("head", head)
    labels = sd.placeholder("labels", "int64", (None,))
    loss = sd.loss.sparse_softmax_cross_entropy(logits, labels).mean()
    step = sd.train_step(loss=loss, updater=Adam(RATE))
    feeds = itertools.cycle([dict(zip(INPUTS, batch, strict=True)) for batch in batches])
    return lambda: [np.float32(step(next(feeds)))]


def steps_torch(path, head, batches):
    import torch
    import transformers

    checkpoint = models.MINILM_CHECKPOINT
    model = transformers.AutoModel.from_pretrained(checkpoint, add_pooling_layer=False).eval()
    head = torch.tensor(head, requires_grad=True)

    def loss_of(ids, mask, types, labels):
        tokens = model(input_ids=ids, attention_mask=mask, token_type_ids=types)[0]
        return torch.nn.functional.cross_entropy(tokens.mean(1) @ head, labels)

    return torch_steps(loss_of, [*model.parameters(), head], batches)


WORKLOADS = {
    "MiniLM fine-tuning step, 8 x 64": Workload(
        starting_point,
        {"samediff": steps_samediff, "PyTorch": steps_torch},
        1.4,
        # PyTorch adds Adam's epsilon after correcting the bias, and we before.
        2e-3,
        flops=3 * models.minilm_flops(8, 64),
    )
}
