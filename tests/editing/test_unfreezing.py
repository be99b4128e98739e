"""Which constants `convert_to_variables()` takes for weights."""

import numpy as np
import pytest
import scipy.fft
import scipy.signal

import samediff
from samediff import SameDiff

ANGLES = np.arange(8)[:, None] / 100 ** np.linspace(0, 1, 2)
OFFSETS = np.arange(8)[:, None] - np.arange(8)
CAUSAL = np.tril(np.ones((8, 8)))


class Model:
    """Makes constants whose names say nothing, and remembers which are meant as weights."""

    def __init__(self):
        self.sd, self.weights = SameDiff(), []
        self.x = self.sd.placeholder("x", "float32", ("batch", 8, 4))
        self.ids = self.sd.placeholder("ids", "int64", ("batch", 8))
        self._generator = np.random.default_rng(0)

    def fixed(self, value, dtype="float32"):
        return self.sd.constant(f"c{len(list(self.sd))}", value, dtype)

    def statistic(self, *shape):
        return self.fixed(self._generator.uniform(0.5, 1, shape))

    def weight(self, *shape):
        self.weights.append(self.statistic(*shape))
        return self.weights[-1]

    def scores(self):
        return (self.x @ self.weight(4, 4)) @ self.x.transpose((0, 2, 1)) * self.fixed([0.5])


def layer_norm(m):
    centred = m.x - m.x.mean(-1, keepdims=True)
    variance = (centred ** m.fixed([2.0])).mean(-1, keepdims=True)
    return centred / np.sqrt(variance + m.fixed([1e-5] * 4)) * m.weight(4) + m.weight(4)


def batch_norm(m):
    scaled = (m.x - m.statistic(4)) / np.sqrt(m.statistic(4) + m.fixed([1e-5]))
    return scaled * m.weight(4).reshape((1, 1, 4)) + m.weight(4)


def tensorflow_batch_norm(m):
    factor = samediff.math.rsqrt(m.statistic(4) + 1e-3) * m.weight(4)
    return m.x * factor + (m.weight(4) - m.statistic(4) * factor)


def whole_batch_norm(m):
    parts = m.statistic(4), m.statistic(4), m.weight(4), m.weight(4)
    return samediff.execute("batchnorm", m.x, *parts, axis=-1)


def tied_to_a_statistic(m):
    ones = m.fixed(np.ones(4))
    return m.x / np.sqrt(ones + 1e-5) * ones


def rotary(m):
    cos, sin = (samediff.gather(m.fixed(np.tile(f(ANGLES), 2)), m.ids) for f in (np.cos, np.sin))
    return m.x * cos + m.x * sin


def snake(m):
    h, alpha = m.x @ m.weight(4, 4), m.weight(4)
    return h + np.sin(alpha * h) ** 2 * (1 / (alpha + 1e-9))


def snake_with_logarithms(m):
    h = m.x @ m.weight(4, 4)
    return h + np.sin(np.exp(m.weight(4)) * h) ** 2 / (np.exp(m.weight(4)) + 1e-9)


def cepstrum(m):
    frames = m.x.reshape((-1, 32)) * m.fixed(scipy.signal.get_window("hann", 32))
    fourier = np.fft.rfft(np.diag(np.hamming(32)))
    power = (frames @ m.fixed(fourier.real)) ** 2 + (frames @ m.fixed(fourier.imag)) ** 2
    bands = np.maximum(0, 1 - abs(np.arange(17)[:, None] - np.arange(1, 17, 2)) / 2.5)
    cosines = scipy.fft.dct(np.eye(8), norm="ortho")
    return np.log(power @ m.fixed(bands)) @ m.fixed(cosines) @ m.weight(8, 2)


def blurred(m):
    kernel = np.outer([1, 2, 1], [1, 2, 1]).reshape(3, 3, 1, 1) / 16
    return m.sd.cnn.conv2d(m.sd.cnn.conv2d(m.x[:, None], m.fixed(kernel)), m.weight(1, 1, 1, 2))


def new_layers(m):
    m.weights += [m.fixed(x) for x in (np.ones(4), np.zeros(4), np.eye(4), np.zeros((1, 1, 4)))]
    gain, bias, matrix, token = m.weights
    return samediff.concat([token, ((m.x * gain + bias) @ matrix)[:1]], 1)


def dynamically_quantised(m):
    product = m.x.astype("int32") @ m.fixed(CAUSAL[:4], "int32")
    return product.astype("float32") * (m.x.max() * m.statistic(8)) + m.weight(8)


def in_a_loop(m):
    w, mean = m.weight(4, 4), m.statistic(4)
    return m.sd.while_loop(lambda x: x.sum() < 9, lambda x: (x - mean) @ w, m.x)


MODELS = {
    **{f.__name__: f for f in (layer_norm, batch_norm, tensorflow_batch_norm, whole_batch_norm)},
    **{f.__name__: f for f in (tied_to_a_statistic, rotary, in_a_loop)},
    **{f.__name__: f for f in (snake, snake_with_logarithms, cepstrum, blurred, new_layers)},
    "dynamically quantised": dynamically_quantised,
    "input scaling": lambda m: (m.x / 255 * m.statistic(4) + m.statistic(4)) @ m.weight(4, 2),
    "input affine alone": lambda m: m.x * m.weight(4) + m.weight(4),
    "relative positions": lambda m: m.sd.nn.softmax(m.scores() + m.weight(1, 8, 8)),
    "alibi": lambda m: m.sd.nn.softmax(m.scores() + m.fixed(-0.25 * abs(OFFSETS))),
    "affine flow": lambda m: (m.x - m.weight(4)) * np.exp(-m.weight(4)),
    "mask token": lambda m: np.where(m.ids[..., None] > 0, m.x, m.weight(4)),
    "views": lambda m: m.x @ m.weight(6, 4).astype("float64").T[:, :3] + m.weight(3),
    "one output": lambda m: (m.x @ m.weight(4, 1) + m.weight(1)) * m.fixed([3.0]),
    "classifier": lambda m: m.sd.nn.softmax(m.x @ m.weight(4, 3) + m.weight(3)),
    "linear": lambda m: m.sd.nn.linear(m.x, m.weight(4, 3), m.weight(3)),
    "convolution": lambda m: m.sd.cnn.conv2d(m.x[:, None], m.weight(1, 1, 1, 2), m.weight(2)),
    "embeddings": lambda m: samediff.gather(m.weight(9, 4), m.ids) * 2 + m.weight(1, 8, 4),
    "sinusoids": lambda m: m.x + m.fixed(np.c_[np.sin(ANGLES), np.cos(ANGLES)]),
    "frequencies": lambda m: np.cos(m.ids[..., None].astype("float32") @ m.statistic(1, 4)),
    "positions": lambda m: samediff.gather(m.weight(8, 4), m.fixed(np.ones(8)).astype("int64")),
    "additive mask": lambda m: m.sd.nn.softmax(m.scores() + m.fixed(100 * CAUSAL - 100)),
    "infinite mask": lambda m: m.x + m.fixed([0, 0, -np.inf, 0]),
    "boolean mask": lambda m: np.where(m.fixed(CAUSAL) > 0, m.scores(), m.fixed([-9.0])),
    "pruned": lambda m: m.x @ (m.weight(8, 4) * m.fixed(CAUSAL[:, :4])).T,
    "quantised": lambda m: m.x @ (m.fixed(CAUSAL[:4], "int8").astype("float32") * m.statistic(8)),
    "moving average": lambda m: m.statistic(4) * 0.9 + m.x.mean((0, 1)) * 0.1,
    "inverse deviation": lambda m: (m.x - m.statistic(4)) * m.statistic(4) * m.weight(4),
    "class token": lambda m: samediff.concat([m.weight(1, 4), m.x[0], m.fixed([[0] * 4])], 0),
}


@pytest.mark.parametrize("name", MODELS)
def test_only_weights_are_unfrozen(name):
    model = Model()
    MODELS[name](model)
    model.statistic(3, 3)
    assert [x.name for x in model.sd.convert_to_variables()] == [x.name for x in model.weights]


def test_a_pattern_gives_adapters_only_to_weights():
    model = Model()
    cepstrum(model)
    (weight,) = model.weights
    assert [x.name for x in model.sd.add_lora("*", rank=1)] == [
        f"{weight.name}/lora_{factor}" for factor in "ab"
    ]
    (bands,) = (x for x in model.sd.variables(kind="constant") if x.shape == (17, 8))
    assert len(model.sd.add_lora(bands, rank=1)) == 2
