"""Softmax, dense layers, parametric activations and normalisation."""

import numpy as np
from scipy import special

from nd4j import graphs
from nd4j.case import Case, Fault, native, uniform
from nd4j.jvm import java
from samediff import nn

LOG_SOFTMAX_UNDERFLOW = Fault(
    "logSoftmax sparseSoftmaxCrossEntropy",
    "The result is infinite where the softmax underflows.",
    "The log-softmax of (0, -800) is (0, -800). Java takes the logarithm of the softmax (1, 0).",
)
EMPTY_BATCH = Fault(
    "softmax biasAdd", "An empty input crashes the JVM.", "The result is empty too."
)
ONE_ROW = Fault(
    "reluLayer",
    "It throws for a batch of one, and for a layer with one output.",
    'The message is "should be a 2D tensor, but got rank 2 instead".',
)
BATCH_NORM_GRADIENT = Fault(
    "batchNorm",
    "The backward op treats the given mean and variance as if they were those of the batch.",
    "The result is linear in x, with the slope gamma / sqrt(variance + epsilon). Java's gradient "
    "has further terms, and is 0 for the mean and the variance.",
)
BATCH_NORM_NO_GRADIENT = Fault(
    "batchNorm",
    "Differentiating it throws.",
    'The message is "Invalid axis argument", for an axis that the forward op accepts.',
)
LOG_SOFTMAX_NO_GRADIENT = Fault(
    "logSoftmax",
    "Differentiating it throws if it is given an axis.",
    "For the gradient g of its result, that of x is g - softmax(x) * sum(g) along the axis.",
)

MATRIX, CUBE, IMAGES = uniform(3, 4), uniform(2, 3, 4), uniform(2, 3, 2, 4)
CASES = []


def add(*args, **kwargs):
    CASES.append(Case(*args, **kwargs))


def softmax(label, x, *axis, **log_options):
    add(
        "nn.softmax",
        label,
        [x],
        lambda sd, x: sd.nn().softmax(x, *axis),
        lambda sd, x: nn.softmax(x, *axis),
    )
    add(
        "nn.logSoftmax",
        label,
        [x],
        lambda sd, x: sd.nn().logSoftmax(x, *axis),
        lambda sd, x: nn.log_softmax(x, *axis),
        **log_options,
    )


softmax("default", CUBE)
softmax("first", MATRIX, 0)
softmax("negative", CUBE.astype("f4"), -2)
softmax("last", IMAGES, 3)
softmax("vector", MATRIX[0], 0)
softmax("row", MATRIX[:1], 1)
softmax("row-first", MATRIX[:1], 0)
softmax("column", MATRIX[:, :1], 1)
softmax("half", MATRIX.astype("f2"), 1)
softmax(
    "large",
    MATRIX * 512,
    1,
    fault=LOG_SOFTMAX_UNDERFLOW,
    expected=lambda x: special.log_softmax(x, 1),
)
add(
    "nn.softmax",
    "empty",
    [MATRIX[:0]],
    lambda sd, x: sd.nn().softmax(x),
    fault=EMPTY_BATCH,
    expected=lambda x: x,
)
# A file cannot avoid that crash if the size is open.
add("nn.softmax", "fixed-empty", [], ours=lambda sd: nn.softmax(sd.constant("x", MATRIX[:0])))
add("nn.logSoftmax", "empty", [MATRIX[:0]], ours=lambda sd, x: nn.log_softmax(x))
for name, ours in {"softmax": nn.softmax, "logSoftmax": nn.log_softmax}.items():
    add(f"nn.{name}", "two-axes", [CUBE], ours=lambda sd, x, f=ours: f(x, (0, 2)))
    add(f"nn.{name}", "transposed", [CUBE], ours=lambda sd, x, f=ours: f(x.transpose((2, 0, 1))))
    add(
        f"nn.{name}",
        "masked",
        [np.where(MATRIX > 1, -np.inf, MATRIX)],
        ours=lambda sd, x, f=ours: f(x),
        differentiable=False,
    )
for axis in (0, -1):
    add(
        "nn.softmaxDerivative",
        f"axis{axis}",
        [CUBE, uniform(2, 3, 4)],
        lambda sd, x, g, axis=axis: sd.nn().softmaxDerivative(x, g, axis),
        lambda sd, x, g, axis=axis: nn.softmax_derivative(x, g, axis),
        differentiable=False,
    )
add(
    "op.log_softmax_bp",
    "first",
    [MATRIX, uniform(3, 4)],
    lambda sd, x, g: java.LogSoftMaxDerivative(sd, x, g, 0).outputVariable(),
    expected=lambda x, g: g - special.softmax(x, 0) * g.sum(0),
    differentiable=False,
)


def dense(label, *inputs, in_java=True):
    for name, ours in {"linear": nn.linear, "reluLayer": nn.relu_layer}.items():
        theirs = lambda sd, *a, name=name: getattr(sd.nn(), name)(*a)  # noqa: E731
        options = {}
        if name == "reluLayer" and label in ("one-row", "one-output"):
            options = {"fault": ONE_ROW, "expected": lambda x, w, b: np.maximum(x @ w + b, 0)}
        add(
            f"nn.{name}", label, inputs, in_java and theirs, lambda sd, *a, f=ours: f(*a), **options
        )


WEIGHTS, BIAS = uniform(4, 5), uniform(5)
dense("matrix", MATRIX, WEIGHTS, BIAS)
dense("float32", *(x.astype("f4") for x in (MATRIX, WEIGHTS, BIAS)))
dense("square", MATRIX, WEIGHTS[:, :4], BIAS[:4])
dense("one-row", MATRIX[:1], WEIGHTS, BIAS)
dense("one-output", MATRIX, WEIGHTS[:, :1], BIAS[:1])
dense("empty", MATRIX[:0], WEIGHTS, BIAS, in_java=None)
dense("no-bias", MATRIX, WEIGHTS, in_java=None)
dense("one-bias", MATRIX, WEIGHTS, BIAS[:1], in_java=None)
dense("batched", CUBE, WEIGHTS, BIAS, in_java=None)
add(
    "nn.linear",
    "transposed-weights",
    [MATRIX, WEIGHTS.T, BIAS],
    lambda sd, *a: native(sd, "xw_plus_b", a, ints=[1]),
    differentiable=False,
)


def bias_add(label, x, first):
    add(
        "nn.biasAdd",
        label,
        [x, uniform(x.shape[1 if first else -1], dtype=x.dtype)],
        lambda sd, x, b: sd.nn().biasAdd(x, b, first),
        lambda sd, x, b: nn.bias_add(x, b, 1 if first else -1),
    )


for first in (False, True):
    for x in (MATRIX, CUBE.astype("f4"), IMAGES, uniform(2, 3, 1, 2, 2), uniform(2, 3, 3, 3)):
        bias_add(f"{'first' if first else 'last'}-{'x'.join(map(str, x.shape))}", x, first)
bias_add("vector", MATRIX[0], False)
add(
    "nn.biasAdd",
    "empty",
    [MATRIX[:0], BIAS[:4]],
    lambda sd, *a: sd.nn().biasAdd(*a, False),
    lambda sd, *a: nn.bias_add(*a),
    fault=EMPTY_BATCH,
    expected=np.add,
)
add("nn.biasAdd", "axis2", [IMAGES, BIAS[:2]], ours=lambda sd, x, b: nn.bias_add(x, b, 2))
add(
    "nn.biasAdd",
    "int",
    [np.int32(MATRIX * 9), np.arange(4, dtype="i4")],
    ours=lambda sd, *a: nn.bias_add(*a),
)


def statistics(*shape, dtype="f8"):
    mean, gamma, beta = (uniform(*shape, dtype=dtype) for _ in range(3))
    return mean, uniform(*shape, low=0.5, dtype=dtype), gamma, beta


def batch_norm(label, x, axis, count=4):
    add(
        "nn.batchNorm",
        label,
        [x, *statistics(x.shape[axis], dtype=x.dtype)[:count]],
        (lambda sd, *a: sd.nn().batchNorm(*a, 0.125, [axis])) if count == 4 else None,
        lambda sd, *a: nn.batch_norm(*a, axis=axis, epsilon=0.125),
    )


batch_norm("matrix", MATRIX, 1)
batch_norm("first", IMAGES.astype("f4"), 1)
batch_norm("last", IMAGES, 3)
batch_norm("negative", CUBE, -1)
batch_norm("one-row", MATRIX[:1], 1)
batch_norm("no-beta", CUBE, 1, 3)
batch_norm("no-gamma", CUBE, 0, 2)
add(
    "nn.batchNorm",
    "two-axes",
    [CUBE, *statistics(2, 1, 4)],
    lambda sd, *a: sd.nn().batchNorm(*a, 0.125, [0, 2]),
)
add(
    "nn.batchNorm",
    "only-beta",
    [CUBE, *statistics(4)[:3]],
    lambda sd, x, m, v, b: java.BatchNorm(sd, x, m, v, None, b, 0.125, [2]).outputVariable(),
    lambda sd, x, m, v, b: nn.batch_norm(x, m, v, None, b, epsilon=0.125),
)


def batch_norm_gradients(x, mean, variance, gamma, beta, grad):
    scale = (variance + 0.125) ** -0.5
    slope = (grad * (x - mean)).sum(0) * scale
    return (
        grad * gamma * scale,
        -grad.sum(0) * gamma * scale,
        -slope * gamma * scale**2 / 2,
        slope,
        grad.sum(0),
    )


def batch_norm_backward(sd, *inputs):
    op = java.BatchNormDerivative(sd, list(inputs), None, None, False, True, True, 0.125, [1])
    return op.outputVariables()


add(
    "op.batchnorm_bp",
    "matrix",
    [MATRIX, *statistics(4), uniform(3, 4)],
    batch_norm_backward,
    fault=BATCH_NORM_GRADIENT,
    expected=batch_norm_gradients,
    differentiable=False,
)


def batch_statistics(sd, x, gamma, beta):
    mean, variance = sd.mean(x, False, [0]), sd.variance(x, False, False, [0])
    return sd.nn().batchNorm(x, mean, variance, gamma, beta, 0.125, [1])


add("nn.batchNorm", "of-the-batch", [MATRIX, uniform(4), uniform(4)], batch_statistics)

for first, size in enumerate((4, 3)):
    inputs = [x.astype("f4") for x in (IMAGES, *statistics(size))]
    x, mean, variance, scale, offset = inputs
    settings = {"axis": 1 if first else -1, "epsilon": 1e-3}
    add(
        "nn.FusedBatchNorm",
        f"training-{first}",
        [x, scale, offset],
        lambda sd, *a, first=first: java.FusedBatchNorm(sd, *a, first, 1).outputVariables(),
        lambda sd, *a, settings=settings: nn.fused_batch_norm(*a, **settings),
    )
    add(
        "nn.FusedBatchNorm",
        f"inference-{first}",
        [x, scale, offset, mean, variance],
        lambda sd, *a, first=first: native(
            sd, "fused_batch_norm", a, ints=[first, 0], floats=[0.25]
        ),
        lambda sd, *a, settings=settings: nn.fused_batch_norm(*a, training=False, **settings),
        same=False,
    )
add(
    "nn.FusedBatchNorm",
    "running",
    [CUBE, *statistics(4)[::-1][:2], *statistics(4)[:2]],
    ours=lambda sd, *a: nn.fused_batch_norm(*a, momentum=0.25),
)


def layer_norm(label, x, first, axes, count=2):
    add(
        "nn.layerNorm",
        label,
        [x, *(uniform(x.shape[1 if first else -1], dtype=x.dtype) for _ in range(count))],
        lambda sd, *a: sd.nn().layerNorm(*a, first, axes),
        None if first else lambda sd, *a: nn.layer_norm(*a, axis=axes, epsilon=0.125),
        same=False,
    )


layer_norm("matrix", MATRIX, False, [1])
layer_norm("no-bias", MATRIX.astype("f4"), False, [1], 1)
layer_norm("sequence", CUBE, False, [2])
layer_norm("negative", CUBE, False, [-1])
layer_norm("images-last", IMAGES, False, [1, 2, 3])
layer_norm("images-first", IMAGES, True, [1, 2, 3])
layer_norm("channels-first", CUBE, True, [1], 1)
add(
    "nn.layerNorm",
    "constant-row",
    [np.vstack([MATRIX, np.ones(4)]), uniform(4)],
    lambda sd, *a: sd.nn().layerNorm(*a, False, [1]),
    lambda sd, *a: nn.layer_norm(*a),
    same=False,
    differentiable=False,
)
add("nn.layerNorm", "bare", [CUBE], ours=lambda sd, x: nn.layer_norm(x))


def prelu(label, x, shape, axes, same=True):
    add(
        "nn.prelu",
        label,
        [x, uniform(*shape, dtype=x.dtype)],
        lambda sd, x, alpha: sd.nn().prelu(x, alpha, axes),
        (lambda sd, x, alpha: nn.prelu(x, alpha, axes)) if same else None,
    )


prelu("images", IMAGES, [3], [2, 3])
prelu("float32", CUBE.astype("f4"), [1, 4], [1])
prelu("all-shared", MATRIX, [1], [1])
prelu("zero", CUBE, [3], [0], same=False)
prelu("negative", CUBE, [4], [-1], same=False)
add("nn.prelu", "broadcast", [CUBE, uniform(3, 1)], ours=lambda sd, *a: nn.prelu(*a))

for x in (MATRIX[0], MATRIX.astype("f4"), CUBE):
    add("nn.cReLU", f"rank{x.ndim}", [x], lambda sd, x: sd.nn().cReLU(x), lambda sd, x: nn.crelu(x))
add("nn.cReLU", "first", [MATRIX], ours=lambda sd, x: nn.crelu(x, 0))


def differentiated(op, inputs, layer, fault, expected):
    """Java differentiates the layer while it builds the graph, so that a throw is the result."""

    def build(sd, *x):
        result = layer(sd, *x)
        result.sum().rename("loss")
        graphs.gradients_in_java(sd, {f"in{i}": x for i, x in enumerate(inputs)}, ["in0"])
        return result

    add(op, "differentiated", inputs, build, fault=fault, expected=expected, differentiable=False)


differentiated(
    "nn.batchNorm",
    [MATRIX, *statistics(4)],
    lambda sd, *a: sd.nn().batchNorm(*a, 0.125, [1]),
    BATCH_NORM_NO_GRADIENT,
    lambda x, mean, variance, gamma, beta: (x - mean) / np.sqrt(variance + 0.125) * gamma + beta,
)
differentiated(
    "nn.logSoftmax",
    [MATRIX],
    lambda sd, x: sd.nn().logSoftmax(x, 0),
    LOG_SOFTMAX_NO_GRADIENT,
    lambda x: special.log_softmax(x, 0),
)
