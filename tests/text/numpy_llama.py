"""A tiny Llama's logits in float64 NumPy, from the weights of `tiny_models`."""

import numpy as np
from scipy.special import expit, log_softmax, softmax


def llama_logits(config, weights, ids, vectors=None):
    """For one sequence. `vectors` take the place of its embeddings."""
    heads, groups = config["num_attention_heads"], config["num_key_value_heads"]
    size, length = config["hidden_size"] // heads, len(ids)
    frequencies = config["rope_theta"] ** (-np.arange(0, size, 2) / size)
    turns = np.exp(1j * np.arange(length)[:, None, None] * frequencies)

    def norm(x, module):
        mean_square = (x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]
        return x / np.sqrt(mean_square) * weights[f"{module}.weight"]

    def linear(x, module):
        return x @ weights[f"{module}.weight"].T

    def turned(x):
        z = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * turns
        return np.concatenate([z.real, z.imag], -1)

    x = weights["model.embed_tokens.weight"][ids].astype(float) if vectors is None else vectors
    for path in (f"model.layers.{n}" for n in range(config["num_hidden_layers"])):
        y = norm(x, f"{path}.input_layernorm")
        q, k, v = (linear(y, f"{path}.self_attn.{z}_proj").reshape(length, -1, size) for z in "qkv")
        k, v = (np.repeat(z, heads // groups, 1) for z in (turned(k), v))
        scores = np.einsum("qhd,khd->hqk", turned(q), k) / np.sqrt(size)
        shares = softmax(np.where(np.tri(length), scores, -np.inf), -1)
        attended = np.einsum("hqk,khd->qhd", shares, v).reshape(length, -1)
        x = x + linear(attended, f"{path}.self_attn.o_proj")
        y = norm(x, f"{path}.post_attention_layernorm")
        gate, up = (linear(y, f"{path}.mlp.{z}_proj") for z in ("gate", "up"))
        x = x + linear(gate * expit(gate) * up, f"{path}.mlp.down_proj")
    head = "lm_head" if "lm_head.weight" in weights else "model.embed_tokens"
    return linear(norm(x, "model.norm"), head)


def surprises(logits, next_ids):
    return -log_softmax(logits.astype(float), -1)[np.arange(len(next_ids)), next_ids]
