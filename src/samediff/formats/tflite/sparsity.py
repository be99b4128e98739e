"""Where the stored elements of a sparse tensor belong.

The format is that of TACO (Kjolstad et al., 2017). Some axes may be cut into blocks, which adds
axes. All are then walked in a stated order, and each is either dense or compressed as in CSR.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from samediff.core import limits
from samediff.core.dtypes import INT64, Array
from samediff.core.errors import FormatError
from samediff.formats.tflite.schema import Dimension, Sparsity


def _require(holds: object) -> None:
    if not holds:
        raise FormatError("the indices of a sparse tensor do not fit it")


def places(sparsity: Sparsity, shape: Sequence[int]) -> Array:
    """For each stored element, its position in the flattened tensor."""
    order, rank = sparsity.traversal_order, len(shape)
    _require(sorted(order) == list(range(rank + len(sparsity.block_map))))
    _require(len(sparsity.dimensions) == len(order))
    dimensions = dict(zip(order, sparsity.dimensions, strict=True))
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(sparsity.block_map, rank):
        block = dimensions[inner].dense_size
        _require(0 <= axis < rank and block > 0 and sizes[axis] % block == 0)
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
    found = np.zeros(1, INT64)
    for axis, dimension in dimensions.items():
        found = _descend(found, dimension, sizes[axis], strides[axis])
    return found


def _descend(starts: Array, dimension: Dimension, size: int, stride: int) -> Array:
    if not dimension.is_sparse:
        limits.current_usage().add_bytes(len(starts) * size * INT64.itemsize)
        return (starts[:, None] + np.arange(size) * stride).ravel()
    ends, indices = (
        np.array(getattr(x, "values", []), INT64) for x in (dimension.segments, dimension.indices)
    )
    _require(len(ends) == len(starts) + 1 and ends[0] == 0 and ends[-1] == len(indices))
    _require((np.diff(ends) >= 0).all() and ((indices >= 0) & (indices < size)).all())
    found: Array = np.repeat(starts, np.diff(ends)) + indices * stride
    return found
