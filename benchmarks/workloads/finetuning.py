"""An Adam step over all of MiniLM and a new head, without dropout."""

import itertools

import numpy as np

from workloads import models
from workloads.base import DEVICE, Workload, for_samediff
from workloads.training import BATCHES, CLASSES, RATE, jax_steps, torch_steps

INPUTS = ("input_ids", "attention_mask", "token_type_ids", "labels")


def starting_point(batch=8, length=64, files=models.minilm_files):
    numbers = np.random.default_rng(0)
    head = numbers.standard_normal((384, CLASSES), np.float32) / 20
    batches = [
        (*models.minilm_inputs(batch, length, seed), numbers.integers(0, CLASSES, batch))
        for seed in range(BATCHES)
    ]
    return files(), head, batches


def steps_samediff(files, head, batches):
    import samediff
    from samediff.training import Adam

    sd = samediff.load(files[0], backend=DEVICE)
    sd.convert_to_variables()
    logits = sd[sd.outputs[0]].mean(axis=1) @ sd.var("head", head)
    labels = sd.placeholder("labels", "int64", (None,))
    loss = sd.loss.sparse_softmax_cross_entropy(logits, labels).mean()
    step = sd.train_step(loss=loss, updater=Adam(RATE))
    feeds = itertools.cycle([dict(zip(INPUTS, for_samediff(x), strict=True)) for x in batches])
    return lambda: [np.float32(step(next(feeds)))]


def steps_torch(files, head, batches, *, compiled=None):
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(files[1], add_pooling_layer=False)
    model = model.eval().to(DEVICE)
    head = torch.tensor(head, requires_grad=True, device=DEVICE)

    def loss_of(ids, mask, types, labels):
        tokens = model(input_ids=ids, attention_mask=mask, token_type_ids=types)[0]
        return torch.nn.functional.cross_entropy(tokens.mean(1) @ head, labels)

    return torch_steps(loss_of, [*model.parameters(), head], batches, compiled=compiled)


def steps_jax(files, head, batches):
    """BERT's encoder, written out, since transformers has no JAX models."""
    import jax
    from safetensors.numpy import load_file

    def logits_of(weights, ids, mask, types):
        def dense(x, name):
            return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

        def normalised(x, name):
            x = jax.nn.standardize(x, epsilon=1e-12)
            return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

        picks = {"word": ids, "token_type": types, "position": slice(ids.shape[1])}
        x = sum(weights[f"embeddings.{kind}_embeddings.weight"][at] for kind, at in picks.items())
        x, visible = normalised(x, "embeddings"), mask[:, None, None] > 0
        for layer in (f"encoder.layer.{number}" for number in range(6)):
            parts = (dense(x, f"{layer}.attention.self.{y}") for y in ("query", "key", "value"))
            heads = (y.reshape(*ids.shape, 12, -1) for y in parts)
            y = jax.nn.dot_product_attention(*heads, mask=visible).reshape(x.shape)
            y = dense(y, f"{layer}.attention.output.dense")
            x = normalised(x + y, f"{layer}.attention.output")
            y = jax.nn.gelu(dense(x, f"{layer}.intermediate.dense"), approximate=False)
            x = normalised(x + dense(y, f"{layer}.output.dense"), f"{layer}.output")
        return x.mean(1) @ weights["head"]

    return jax_steps(
        logits_of, load_file(f"{files[1]}/model.safetensors") | {"head": head}, batches
    )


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
