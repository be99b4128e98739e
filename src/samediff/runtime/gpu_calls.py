"""Feeds and results of the cuda back end that stay on the GPU."""

from __future__ import annotations

from typing import Any

from samediff.backends.cuda.arrays import DeviceArray, borrowed, is_on_gpu
from samediff.backends.executable import ON_DEVICE
from samediff.core.dtypes import STORAGE_ONLY, Array, DType
from samediff.runtime import arrays
from samediff.runtime.dispatch import Call


def convert(data: Any, dtype: DType, what: str) -> Any:
    """A feed of another dtype goes through the host, which checks that nothing is lost."""
    if is_on_gpu(data):
        data = borrowed(data, what)
        if data.dtype == dtype and dtype not in STORAGE_ONLY:
            return data
    return arrays.convert(data, dtype, what)


def run(call: Call, given: tuple[Any, ...], feeds: tuple[Array, ...]) -> tuple[Any, ...]:
    """If any of the feeds was `given` on the GPU, the results stay there."""
    if not any(map(is_on_gpu, given)):
        return call.run(feeds)
    results: tuple[Any, ...] = call.run(feeds, [ON_DEVICE] * call.result_count)
    return tuple([x.to_cupy() if isinstance(x, DeviceArray) else x for x in results])
