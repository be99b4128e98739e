"""Dense and normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, DType
from samediff.core.errors import ArgumentError, ShapeError
from samediff.graph_api.registry import op
from samediff.ops.activations import relu
from samediff.ops.arithmetic import add
from samediff.ops.products import matmul
from samediff.ops.promotion import promote_to_float, widen
from samediff.ops.reductions import average
from samediff.ops.settings import Axes, Sizes, read_axes, read_axis
from samediff.primitives import Value
from samediff.shapes import guards, sizes
from samediff.tracing.mode import is_training


def float_type(*values: Value | None) -> DType:
    """The dtype of a floating result, from the inputs that are given."""
    return promote_to_float(*(x for x in values if x is not None))[0].dtype


def working(x: Value, dtype: DType) -> Value:
    """x as an operand of a composite whose result has this dtype."""
    return widen(p.cast(x, dtype))


@op("xw_plus_b", "linear")
def linear(x: Value, weights: Value, bias: Value | None = None) -> Value:
    """x @ weights + bias, with weights of shape (inputs, outputs)."""
    product = matmul(x, weights)
    return product if bias is None else add(product, bias)


@op("relu_layer")
def relu_layer(x: Value, weights: Value, bias: Value | None = None) -> Value:
    """relu(x @ weights + bias)."""
    return relu(linear(x, weights, bias))


def _along(parameter: Value, x: Value, axes: Sequence[int], what: str) -> Value:
    """A parameter with one element for each position along these axes, shaped to broadcast to x."""
    wanted = tuple(x.shape[axis] for axis in sorted(axes))
    if not guards.same_shape(parameter.shape, wanted):
        shapes = f"{guards.show_shape(wanted)}, got {guards.show_shape(parameter.shape)}"
        raise ShapeError(f"{what} must have the shape {shapes}")
    return p.reshape(parameter, [size if i in axes else 1 for i, size in enumerate(x.shape)])


@op("biasadd", "bias_add", tensorflow=("BiasAdd", "BiasAddV1"))
def bias_add(x: Value, bias: Value, axis: Sizes = -1) -> Value:
    """x plus a vector that runs along one axis, which is 1 for channels first."""
    return add(x, _along(bias, x, [read_axis(axis, x.ndim)], "the bias"))


def _affine(x: Value, gain: Value | None, bias: Value | None, dtype: DType) -> Value:
    if gain is not None:
        x = x * p.broadcast_to(working(gain, dtype), x.shape)
    if bias is not None:
        x = x + p.broadcast_to(working(bias, dtype), x.shape)
    return p.cast(x, dtype)


def _mean_square(x: Value, axes: Sequence[int]) -> Value:
    """In float64, which holds the square of any float32."""
    wide = p.cast(x, FLOAT64)
    return average(wide * wide, axes)


def _over_root(x: Value, square: Value, epsilon: float) -> Value:
    return x * p.cast(1 / p.sqrt(square + epsilon), x.dtype)


@op("layer_norm", onnx="LayerNormalization")
def layer_norm(
    x: Value,
    gain: Value | None = None,
    bias: Value | None = None,
    axis: Axes = -1,
    *,
    epsilon: float = 1e-5,
) -> Value:
    """(x - mean) / sqrt(variance + epsilon) * gain + bias. Gain and bias broadcast to x."""
    dtype = float_type(x, gain, bias)
    axes, wide = read_axes(axis, x.ndim), working(x, dtype)
    centred = wide - average(wide, axes)
    return _affine(_over_root(centred, _mean_square(centred, axes), epsilon), gain, bias, dtype)


@op("rms_norm", onnx="RMSNormalization")
def rms_norm(
    x: Value, gain: Value | None = None, axis: Axes = -1, *, epsilon: float = 1e-5
) -> Value:
    """x / sqrt(mean(x**2) + epsilon) * gain. The gain broadcasts to x."""
    dtype = float_type(x, gain)
    axes, wide = read_axes(axis, x.ndim), working(x, dtype)
    return _affine(_over_root(wide, _mean_square(wide, axes), epsilon), gain, None, dtype)


@op("batchnorm", "batch_norm", tensorflow="FusedBatchNorm", onnx="BatchNormalization")
def batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    gamma: Value | None = None,
    beta: Value | None = None,
    axis: Sizes = -1,
    *,
    epsilon: float = 1e-5,
) -> Value:
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta, with statistics that are given.

    `axis` is the channel axis, or several. The other inputs have the shape of x along those.
    """
    dtype, channels = float_type(x, mean, variance, gamma, beta), read_axes(axis, x.ndim)
    centred = working(x, dtype) - working(_along(mean, x, channels, "the mean"), dtype)
    variance = working(_along(variance, x, channels, "the variance"), dtype)
    gamma = None if gamma is None else _along(gamma, x, channels, "gamma")
    beta = None if beta is None else _along(beta, x, channels, "beta")
    return _affine(_over_root(centred, variance, epsilon), gamma, beta, dtype)


@op("fused_batch_norm", tensorflow=("FusedBatchNormV2", "FusedBatchNormV3"))
def fused_batch_norm(
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value | None = None,
    variance: Value | None = None,
    axis: Sizes = -1,
    *,
    training: bool | None = True,
    momentum: float = 0.1,
    epsilon: float = 1e-5,
) -> tuple[Value, Value, Value]:
    """Batch normalisation along the channel `axis`: (result, mean, variance).

    In training, x is normalised by its own statistics, which are returned, the variance with
    Bessel's correction. Given a running mean and variance, it returns those instead, moved towards
    the batch's by the fraction `momentum`. Outside training they are used and returned as they are.
    With `training=None`, the mode is that of the program.
    """
    training = is_training() if training is None else training
    if (mean is None) != (variance is None) or (mean is None and not training):
        raise ArgumentError("give both the mean and the variance or, in training only, neither")
    dtype, channels = float_type(x, scale, offset, mean, variance), read_axes(axis, x.ndim)
    if not training and mean is not None and variance is not None:
        result = batch_norm(x, mean, variance, scale, offset, channels, epsilon=epsilon)
        return result, p.cast(mean, dtype), p.cast(variance, dtype)

    def reported(batch: Value, running: Value | None, what: str) -> Value:
        if running is not None:
            running = p.cast(_along(running, x, channels, what), batch.dtype)
            batch = running * (1 - momentum) + batch * momentum
        return p.reshape(p.cast(batch, dtype), [x.shape[each] for each in sorted(channels)])

    others, wide = [i for i in range(x.ndim) if i not in channels], working(x, dtype)
    centre = average(wide, others)
    centred = wide - centre
    spread = _mean_square(centred, others)
    scale, offset = (
        _along(scale, x, channels, "the scale"),
        _along(offset, x, channels, "the offset"),
    )
    count = p.cast(p.from_sizes(sizes.product(x.shape[each] for each in others)), FLOAT64)
    return (
        _affine(_over_root(centred, spread, epsilon), scale, offset, dtype),
        reported(centre, mean, "the mean"),
        reported(spread * (count / p.maximum(count - 1, 1)), variance, "the variance"),
    )
