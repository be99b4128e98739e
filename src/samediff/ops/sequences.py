"""Ops on padded batches of sequences, each with its own length."""

from __future__ import annotations

from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import INT64, UINT64, as_dtype, extremes, require_integers
from samediff.core.errors import Failure, OutOfRangeError, ShapeError
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import Sizes, read_axes, read_shape, read_size
from samediff.ops.lookups import take_along_axis
from samediff.primitives import Value
from samediff.shapes import guards

_BAD_LENGTH = Failure(OutOfRangeError, "the length {} is negative, or longer than the sequences")


def _as_lengths(lengths: Value) -> Value:
    require_integers(lengths.dtype, "lengths")
    if lengths.dtype == UINT64:
        lengths = p.minimum(lengths, extremes(INT64)[1])
    return p.cast(lengths, INT64)


@op("sequence_mask")
def sequence_mask(lengths: Value, max_length: Sizes | None = None, dtype: Any = "bool") -> Value:
    """A mask of the steps within each sequence: out[..., t] = t < lengths[...].

    Args:
        lengths: Integers, of any shape.
        max_length: The size of the new axis; by default the greatest length.
        dtype: The dtype of the result.

    Returns:
        A tensor of shape (*lengths.shape, max_length).
    """
    lengths = _as_lengths(lengths)
    if max_length is None:
        longest = p.reduce("max", lengths, range(lengths.ndim))
        max_length = p.size_from_data(p.reshape(p.maximum(longest, 0), ()))
    (count,) = read_shape(read_size(max_length, "max_length"))
    return p.cast(p.iota(count) < p.reshape(lengths, (*lengths.shape, 1)), as_dtype(dtype))


@op("reverse_sequence", tensorflow="ReverseSequence", onnx="ReverseSequence")
@takes_complex
def reverse_sequence(x: Value, lengths: Value, seq_axis: Sizes = 1, batch_axis: Sizes = 0) -> Value:
    """x with the first lengths[i] steps of sequence i reversed, and its padding left in place.

    Args:
        lengths: A vector with each sequence's number of steps.
        seq_axis: The axis of the steps.
        batch_axis: The axis of the sequences.

    Returns:
        A tensor in the shape of x.
    """
    along, across = read_axes(
        [read_size(seq_axis, "seq_axis"), read_size(batch_axis, "batch_axis")], x.ndim
    )
    count, steps = x.shape[across], x.shape[along]
    if not guards.same_shape(lengths.shape, (count,)):
        shape = guards.show_shape(lengths.shape)
        raise ShapeError(f"expected a vector of {guards.show(count)} lengths, got shape {shape}")
    lengths = _as_lengths(lengths)
    lengths = p.checked(lengths, (lengths >= 0) & (lengths <= p.from_sizes(steps)), _BAD_LENGTH)
    lengths = p.reshape(lengths, [count if axis == across else 1 for axis in range(x.ndim)])
    times = p.positions_along(steps, along, x.ndim)
    return take_along_axis(x, p.select(times < lengths, lengths - 1 - times, times), along)
