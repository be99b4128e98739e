"""Runs one op eagerly. The op is compiled like any graph, once for all sizes of the same ranks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from samediff import backends
from samediff.core.dtypes import Array, DType, as_dtype
from samediff.core.errors import ArgumentError, DTypeError, ShapeError
from samediff.graph.graph import Definition, Graph, Tensor
from samediff.primitives import Value
from samediff.runtime.arrays import dense
from samediff.runtime.cache import Cache
from samediff.runtime.dispatch import Dispatcher
from samediff.runtime.variant import Feed
from samediff.tracing.decompose import as_tuple, run_definition

_MAX_CACHED_OPS = 2048
# Eager calls have no weights, but they share a random state.
EAGER_GRAPH = Graph()


class _EagerOp:
    def __init__(
        self,
        definition: Definition,
        arguments: Mapping[str, Any],
        feeds: Sequence[Feed],
        backend: str,
    ) -> None:
        self._definition, self._arguments = definition, arguments
        self.returns_tuple = False
        self.dispatcher = Dispatcher(self._build, feeds, backend, EAGER_GRAPH)

    def _build(self, feeds: Sequence[Value], read: Callable[[Tensor], Value]) -> Sequence[Value]:
        results = run_definition(self._definition, self._arguments, feeds, None)
        self.returns_tuple = isinstance(results, tuple)
        return as_tuple(results)


_ops: Cache[Hashable, _EagerOp] = Cache(_MAX_CACHED_OPS)


def run_eagerly(
    definition: Definition,
    arguments: Mapping[str, Any],
    inputs: Sequence[Array | complex],
    out: Any,
    backend: str | None,
) -> Array | tuple[Array, ...]:
    """Run an op on arrays. A Python number is weakly typed, like a `Number`, but is fed."""
    weak = tuple(not isinstance(x, np.ndarray) for x in inputs)
    arrays = tuple(dense(a, as_dtype(a.dtype)) for a in map(np.asarray, inputs))
    # Axes of size 1 are compiled in, so that vector lanes are not wasted on them.
    shapes = tuple(tuple([1 if size == 1 else None for size in a.shape]) for a in arrays)
    backend_name = backends.resolve(backend)
    key = definition, repr(arguments), tuple(a.dtype for a in arrays), shapes, weak, backend_name
    op = _ops[key]
    if op is None:
        feeds = [Feed(f"input{i}", shapes[i], weak[i]) for i in range(len(inputs))]
        op = _EagerOp(definition, arguments, feeds, backend_name)
        _ops.put(key, op)

    call, arrays = op.dispatcher.find(arrays)
    if out is None:
        results = op.dispatcher.run(call, arrays)
    else:
        # A run that can fail must not leave the caller's arrays half written.
        if call.variant.loaded.executable.can_fail:
            computed = op.dispatcher.run(call, arrays)
            results = _checked_outputs(definition.name, out, [(x.dtype, x.shape) for x in computed])
        else:
            results = _checked_outputs(definition.name, out, call.result_types())
            buffers = [x if _can_write_directly(x, arrays, results) else None for x in results]
            computed = call.run(arrays, buffers)
        for target, result in zip(results, computed, strict=True):
            if result is not target:
                target[...] = result
    return results if op.returns_tuple else results[0]


def _checked_outputs(
    op: str, out: Any, types: Sequence[tuple[DType, tuple[int, ...]]]
) -> tuple[Array, ...]:
    outputs = tuple(out) if isinstance(out, tuple | list) else (out,)
    if len(outputs) != len(types):
        raise ArgumentError(f"{op} has {len(types)} results, but out= has {len(outputs)}")
    for output, (dtype, shape) in zip(outputs, types, strict=True):
        if not isinstance(output, np.ndarray) or not output.flags.writeable:
            raise ArgumentError(f"{op}: out= must be a writable NumPy array")
        if output.dtype.name != dtype.name:
            raise DTypeError(f"{op}: the result is {dtype}, but out= is {output.dtype}")
        if output.shape != shape:
            raise ShapeError(f"{op}: the result has shape {shape}, but out= has {output.shape}")
    return outputs


def _can_write_directly(output: Array, inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
    """Whether native code may write straight into `output`."""
    if not (output.dtype.isnative and output.flags.carray):
        return False
    return sum(np.may_share_memory(output, other) for other in (*inputs, *outputs)) <= 1
