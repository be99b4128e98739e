"""Adam steps of small classifiers. All contenders start from one set of weights.

A step returns its loss. Steps go round a few batches with random labels.
"""

import functools
import itertools
import math

import numpy as np

from workloads.base import DEVICE, Workload, for_samediff, for_torch, torch_call

RATE, BETA1, BETA2, EPSILON = 1e-4, 0.9, 0.999, 1e-8
BATCHES, CLASSES = 8, 10


class Mlp:
    input_shape = (128, 784)
    weight_shapes = ((784, 512), (512,), (512, 256), (256,), (256, CLASSES), (CLASSES,))
    # The first layer needs no gradient for its input.
    flops = 2 * 128 * (2 * 784 * 512 + 3 * 512 * 256 + 3 * 256 * CLASSES)

    @staticmethod
    def layers(relu, weights, x):
        w1, b1, w2, b2, w3, b3 = weights
        return relu(relu(x @ w1 + b1) @ w2 + b2) @ w3 + b3

    def samediff(self, sd, weights, x):
        return self.layers(sd.nn.relu, weights, x)

    def torch(self, weights, x):
        import torch

        w1, b1, w2, b2, w3, b3 = weights
        return torch.addmm(b3, torch.addmm(b2, torch.addmm(b1, x, w1).relu(), w2).relu(), w3)

    def jax(self, weights, x):
        import jax

        return self.layers(jax.nn.relu, weights, x)


class LeNet:
    """Two 5 x 5 convolutions of 20 and 50 channels, each pooled, and a layer of 500."""

    input_shape = (64, 1, 28, 28)
    weight_shapes = (
        *((20, 1, 5, 5), (20,), (50, 20, 5, 5), (50,)),
        *((800, 500), (500,), (500, CLASSES), (CLASSES,)),
    )
    flops = 2 * 64 * (2 * 576 * 25 * 20 + 3 * 64 * 500 * 50 + 3 * 800 * 500 + 3 * 500 * CLASSES)

    @staticmethod
    def layers(convolve, pool, relu, weights, x):
        k1, c1, k2, c2, w1, b1, w2, b2 = weights
        x = pool(relu(convolve(pool(relu(convolve(x, k1, c1))), k2, c2)))
        return relu(x.reshape((-1, 800)) @ w1 + b1) @ w2 + b2

    def samediff(self, sd, weights, x):
        convolve = functools.partial(sd.cnn.conv2d, weights_format="OIHW")
        return self.layers(convolve, lambda x: sd.cnn.max_pooling2d(x, 2), sd.nn.relu, weights, x)

    def torch(self, weights, x):
        import torch
        from torch.nn import functional

        def convolve(x, kernel, bias):
            # Channels last is the faster layout for PyTorch on a CPU.
            return functional.conv2d(x, kernel.to(memory_format=torch.channels_last), bias)

        return self.layers(convolve, lambda x: functional.max_pool2d(x, 2), torch.relu, weights, x)

    def jax(self, weights, x):
        import jax

        def convolve(x, kernel, bias):
            return jax.lax.conv(x, kernel, (1, 1), "VALID") + bias[:, None, None]

        def pool(x):
            return jax.lax.reduce_window(x, -np.inf, jax.lax.max, *[(1, 1, 2, 2)] * 2, "VALID")

        return self.layers(convolve, pool, jax.nn.relu, weights, x)


class Lstm:
    """It reads 64 features a step, and its last state is classified."""

    input_shape = (32, 50, 64)
    weight_shapes = ((64, 512), (128, 512), (512,), (128, CLASSES), (CLASSES,))
    flops = 2 * 32 * 50 * 512 * (2 * 64 + 3 * 128)

    def samediff(self, sd, weights, x):
        wx, wh, bias, w, b = weights
        return sd.rnn.lstm_layer(x, wx=wx, wh=wh, bias=bias, batch_first=True)[1] @ w + b

    def torch(self, weights, x):
        import torch

        wx, wh, bias, w, b = weights
        state, stored = [x.new_zeros(1, len(x), 128)] * 2, [wx, wh, bias, torch.zeros_like(bias)]
        # What nn.LSTM calls, which is oneDNN's fused layer.
        return torch.lstm(x, state, stored, True, 1, 0.0, True, False, True)[1][0] @ w + b

    def for_torch(self, weights):
        return [weights[0].T, weights[1].T, *weights[2:]]

    def jax(self, weights, x):
        import jax
        from jax.nn import sigmoid
        from jax.numpy import split, tanh, zeros

        wx, wh, bias, w, b = weights

        def step(state, projected):
            i, f, g, o = split(projected + state[0] @ wh, 4, axis=1)
            c = sigmoid(f) * state[1] + sigmoid(i) * tanh(g)
            return (sigmoid(o) * tanh(c), c), None

        start = (zeros((len(x), 128)),) * 2
        return jax.lax.scan(step, start, x.swapaxes(0, 1) @ wx + bias)[0][0] @ w + b


def starting_point(model):
    numbers = np.random.default_rng(0)
    weights = [
        numbers.standard_normal(shape, np.float32) * (2 / math.prod(shape[::-1][1:])) ** 0.5 / 4
        for shape in model.weight_shapes
    ]
    batch = model.input_shape[0]
    batches = [
        (
            numbers.standard_normal(model.input_shape, np.float32),
            numbers.integers(0, CLASSES, batch),
        )
        for _ in range(BATCHES)
    ]
    return model, weights, batches


def steps_samediff(model, weights, batches):
    from samediff import SameDiff
    from samediff.training import Adam

    sd = SameDiff(backend=DEVICE)
    x = sd.placeholder("x", "float32", ("batch", *model.input_shape[1:]))
    labels = sd.placeholder("labels", "int64", ("batch",))
    logits = model.samediff(sd, [sd.var(f"w{i}", w) for i, w in enumerate(weights)], x)
    loss = sd.loss.sparse_softmax_cross_entropy(logits, labels).mean()
    step = sd.train_step(loss=loss, updater=Adam(RATE))
    feeds = itertools.cycle([{"x": x, "labels": y} for x, y in map(for_samediff, batches)])
    return lambda: [np.float32(step(next(feeds)))]


def torch_steps(loss_of, parameters, batches, *, compiled=None):
    """`compiled` is a mode of torch.compile."""
    import torch

    adam = torch.optim.Adam(parameters, RATE, (BETA1, BETA2), EPSILON, fused=True)
    feeds = itertools.cycle(list(map(for_torch, batches)))
    loss_of = torch.compile(loss_of, mode=compiled) if compiled else loss_of

    def step():
        adam.zero_grad()
        loss = loss_of(*next(feeds))
        loss.backward()
        adam.step()
        return [loss.detach()]

    return torch_call(step)


def steps_torch(model, weights, batches, *, compiled=None):
    import torch

    weights = getattr(model, "for_torch", list)(weights)
    parameters = [x.requires_grad_() for x in for_torch(w.copy() for w in weights)]

    def loss_of(x, labels):
        return torch.nn.functional.cross_entropy(model.torch(parameters, x), labels)

    return torch_steps(loss_of, parameters, batches, compiled=compiled)


def steps_jax(model, weights, batches):
    return jax_steps(model.jax, weights, batches)


def jax_steps(logits_of, weights, batches):
    """A batch is the model's inputs, and then the labels."""
    import jax
    from jax import numpy as jnp

    def loss_of(weights, *batch):
        scores = jax.nn.log_softmax(logits_of(weights, *batch[:-1]))
        return -jnp.take_along_axis(scores, batch[-1][:, None], 1).mean()

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state, *batch):
        weights, means, squares, t = state
        loss, slopes = jax.value_and_grad(loss_of)(weights, *batch)
        means = jax.tree.map(lambda m, g: BETA1 * m + (1 - BETA1) * g, means, slopes)
        squares = jax.tree.map(lambda v, g: BETA2 * v + (1 - BETA2) * g * g, squares, slopes)
        rate = RATE * jnp.sqrt(1 - BETA2**t) / (1 - BETA1**t)
        weights = jax.tree.map(
            lambda w, m, v: w - rate * m / (jnp.sqrt(v) + EPSILON), weights, means, squares
        )
        return (weights, means, squares, t + 1), loss

    zeros = [jax.tree.map(jnp.zeros_like, weights) for _ in range(2)]
    state = (jax.tree.map(jnp.array, weights), *zeros, jnp.float32(1))
    feeds = itertools.cycle(jax.device_put(batches))

    def step():
        nonlocal state
        state, loss = jax.block_until_ready(update(state, *next(feeds)))
        return [loss]

    return step


CONTENDERS = {
    "samediff": steps_samediff,
    "PyTorch": steps_torch,
    "torch.compile": functools.partial(steps_torch, compiled="default"),
    "JAX": steps_jax,
}


def _workload(model, mark, without=None):
    contenders = {name: steps for name, steps in CONTENDERS.items() if name != without}
    return Workload(lambda: starting_point(model), contenders, mark, 1e-4, flops=model.flops)


WORKLOADS = {
    "Adam step, 784-512-256-10 MLP, batch 128": _workload(Mlp(), 1.5),
    "Adam step, LeNet, batch 64": _workload(LeNet(), 3),
    # torch.compile leaves an LSTM to the eager layer.
    "Adam step, LSTM of 128 units, 50 steps, batch 32": _workload(Lstm(), 1.4, "torch.compile"),
}
