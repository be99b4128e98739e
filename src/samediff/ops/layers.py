"""Dense and normalisation layers.

Args:
    weights: A matrix of shape (inputs, outputs).
    gain: The scale, which broadcasts to x; by default 1.
    epsilon: What is added under the square root, to avoid dividing by 0.

Returns:
    A floating tensor in the shape of x.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOAT64, DType
from samediff.core.errors import ArgumentError, ShapeError
from samediff.graph_api.promotion import promote_to_float, widen
from samediff.graph_api.registry import op
from samediff.graph_api.settings import Axes, Sizes, read_axes, read_axis
from samediff.ops.activations import relu
from samediff.ops.arithmetic import add
from samediff.ops.products import matmul
from samediff.ops.reductions import average, count_along
from samediff.primitives import Value
from samediff.shapes import guards
from samediff.tracing.mode import is_training


def float_type(*values: Value | None) -> DType:
    """The dtype of a floating result, from the inputs that are given."""
    return promote_to_float(*(x for x in values if x is not None))[0].dtype


def widen_as(x: Value, dtype: DType) -> Value:
    """x in the dtype in which a result of `dtype` is computed: float32 for half floats."""
    return widen(p.cast(x, dtype))


@op("xw_plus_b", "linear")
def linear(x: Value, weights: Value, bias: Value | None = None) -> Value:
    """A dense layer: x @ weights + bias.

    Args:
        x: A tensor of shape (..., inputs).
        bias: An offset, which broadcasts with the product; by default none.

    Returns:
        A tensor of shape (..., outputs).
    """
    product = matmul(x, weights)
    return product if bias is None else add(product, bias)


@op("relu_layer")
def relu_layer(x: Value, weights: Value, bias: Value | None = None) -> Value:
    """relu(x @ weights + bias).

    Args:
        x: A tensor of shape (..., inputs).
        bias: An offset, which broadcasts with the product; by default none.

    Returns:
        A tensor of shape (..., outputs).
    """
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
    """Add a vector along one axis of x.

    Args:
        bias: A vector as long as that axis.
        axis: The channel axis, which is 1 for channels first.

    Returns:
        A tensor in the shape of x.
    """
    return add(x, _along(bias, x, [read_axis(axis, x.ndim)], "the bias"))


def _affine(x: Value, gain: Value | None, bias: Value | None, dtype: DType) -> Value:
    if gain is not None:
        x = x * p.broadcast_to(widen_as(gain, dtype), x.shape)
    if bias is not None:
        x = x + p.broadcast_to(widen_as(bias, dtype), x.shape)
    return p.cast(x, dtype)


def _mean_square(x: Value, axes: Sequence[int]) -> Value:
    """In float64, which holds the square of any float32."""
    wide = p.cast(x, FLOAT64)
    return average(wide * wide, axes)


def _normalise(x: Value, square: Value, epsilon: float) -> Value:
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
    """Layer normalisation: (x - mean) / sqrt(variance + epsilon) * gain + bias.

    Args:
        bias: The offset, which broadcasts to x; by default 0.
        axis: The axis or axes over which the mean and variance are taken.

    Examples:
        >>> samediff.nn.layer_norm(np.array([[1.0, 3.0]]), epsilon=0.0)
        array([[-1.,  1.]])
    """
    dtype = float_type(x, gain, bias)
    axes, wide = read_axes(axis, x.ndim), widen_as(x, dtype)
    centred = wide - average(wide, axes)
    return _affine(_normalise(centred, _mean_square(centred, axes), epsilon), gain, bias, dtype)


@op("rms_norm", onnx="RMSNormalization")
def rms_norm(
    x: Value, gain: Value | None = None, axis: Axes = -1, *, epsilon: float = 1e-5
) -> Value:
    """Root mean square normalisation: x / sqrt(mean(x**2) + epsilon) * gain.

    Args:
        axis: The axis or axes over which the mean is taken.
    """
    dtype = float_type(x, gain)
    axes, wide = read_axes(axis, x.ndim), widen_as(x, dtype)
    return _affine(_normalise(wide, _mean_square(wide, axes), epsilon), gain, None, dtype)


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
    """Batch normalisation by given statistics: (x - mean) / sqrt(variance + epsilon) * gamma +
    beta.

    Args:
        mean: The mean of each channel.
        variance: The variance of each channel.
        gamma: The scale of each channel; by default 1.
        beta: The offset of each channel; by default 0.
        axis: The channel axis, or several. The four inputs above have the shape of x along those.
    """
    dtype, channels = float_type(x, mean, variance, gamma, beta), read_axes(axis, x.ndim)
    centred = widen_as(x, dtype) - widen_as(_along(mean, x, channels, "the mean"), dtype)
    variance = widen_as(_along(variance, x, channels, "the variance"), dtype)
    gamma = None if gamma is None else _along(gamma, x, channels, "gamma")
    beta = None if beta is None else _along(beta, x, channels, "beta")
    return _affine(_normalise(centred, variance, epsilon), gamma, beta, dtype)


def _batch_norm_rule(
    axes: Sequence[int], grad: Value, out: Value, *operands: Value
) -> list[Value | None]:
    """The sums for the scale and the offset give x's gradient too, so one pass computes all."""
    x, scale, _, normal, inverse_deviation = operands
    of_scale, of_offset = (p.reduce("sum", each, axes) for each in (grad * normal, grad))
    count = p.cast(count_along(x, axes), x.dtype)
    of_x = (grad - of_offset / count - normal * (of_scale / count)) * (scale * inverse_deviation)
    return [of_x, of_scale, of_offset, None, None]


def _batch_moments(x: Value, axes: Sequence[int], mask: Value | None) -> tuple[Value, Value, Value]:
    """The mean, the variance and the number of the elements that are not masked."""
    if mask is None:
        mean = average(x, axes)
        return mean, _mean_square(x - mean, axes), count_along(x, axes)
    kept = p.broadcast_to(p.cast(mask, BOOL), x.shape)
    count = p.maximum(p.reduce("sum", p.cast(kept, FLOAT64), axes), 1)
    scale = count_along(x, axes) / count
    mean = average(p.select(kept, x, 0), axes) * p.cast(scale, x.dtype)
    return mean, _mean_square(p.select(kept, x - mean, 0), axes) * scale, count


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
    unbiased: bool = True,
    mask: Value | None = None,
) -> tuple[Value, Value, Value]:
    """Batch normalisation that, in training, uses and returns the batch's own statistics.

    Args:
        scale: The scale of each channel.
        offset: The offset of each channel.
        mean: The running mean of each channel. It is optional in training.
        variance: The running variance of each channel, given together with `mean`.
        axis: The channel axis.
        training: Whether to normalise by the batch's statistics, rather than by the running ones.
            None takes the mode of the program.
        momentum: The fraction by which the running statistics move towards the batch's.
        unbiased: Whether the variance that is returned has Bessel's correction.
        mask: False at the elements, such as padding, that the batch's statistics leave out. It
            broadcasts to x.

    Returns:
        (result, mean, variance). In training, the statistics are the batch's, or the updated
        running ones if those were given. Outside training they are the running ones, unchanged.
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

    others, wide = [i for i in range(x.ndim) if i not in channels], widen_as(x, dtype)
    centre, batch_variance, count = _batch_moments(wide, others, mask)
    scale = widen_as(_along(scale, x, channels, "the scale"), dtype)
    offset = widen_as(_along(offset, x, channels, "the offset"), dtype)
    inverse_deviation = p.cast(1 / p.sqrt(batch_variance + epsilon), wide.dtype)
    normal = (wide - centre) * inverse_deviation
    result = normal * scale + offset
    if mask is None:
        operands = wide, scale, offset, normal, inverse_deviation
        result = p.custom_vjp(result, operands, partial(_batch_norm_rule, others))
    if unbiased:
        batch_variance = batch_variance * (count / p.maximum(count - 1, 1))
    return (
        p.cast(result, dtype),
        reported(centre, mean, "the mean"),
        reported(batch_variance, variance, "the variance"),
    )
