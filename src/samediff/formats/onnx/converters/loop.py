"""Loop: a native loop, unless its values change in more than their sizes."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.core import limits
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.constants import known_value, present_value
from samediff.formats.onnx.converters.carried import tensors_only
from samediff.formats.onnx.converters.native_loops import Iteration, NativeLoop
from samediff.formats.onnx.converters.operands import as_scalar
from samediff.formats.onnx.node import OnnxNode, converts
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, logic, shapes

_MAX_UNROLLED = 1024


def _known(x: Variable | None) -> Any:
    found = None if x is None else known_value(x)
    return None if found is None else found.item()


@converts("Loop")
def _loop(node: OnnxNode) -> tuple[Any, ...]:
    return tuple(_Loop(node).convert())


class _Loop:
    def __init__(self, node: OnnxNode) -> None:
        self._scope, self._graph, self._body = node.scope, node.graph, node.take("body")
        self._limit, test = as_scalar(node.optional(0)), as_scalar(node.optional(1))
        # Without a condition, the standard ignores the body's too. But that is how onnxscript
        # writes `for ... break`, and onnxruntime stops there.
        self._has_bound = self._limit is not None or test is not None
        self._test = self._scope.constant(np.True_) if test is None else test
        self._init = node.values[2:]
        if len(self._body.output) <= len(self._init) or len(self._body.input) < 2:
            raise FormatError("the body has too few inputs or outputs")
        self._has_scan_outputs = len(self._body.output) > 1 + len(self._init)

    def convert(self) -> list[Any]:
        try:
            loop = NativeLoop(self._graph, self._init, self._step)
        except UnsupportedError as error:
            if not self._is_short():
                raise UnsupportedError(
                    f"{error.cause}, and the loop is not unrolled, since its trip count is not a "
                    f"constant of at most {_MAX_UNROLLED}"
                ) from None
            return self._unrolled()
        if not (self._has_bound or loop.may_stop):
            raise UnsupportedError("with neither a trip count nor a condition, it never ends")
        is_counted = self._limit is not None and not loop.may_stop
        if loop.assumes_sizes and is_counted and self._is_short():
            return self._unrolled()
        if not (is_counted and (self._has_scan_outputs or self._is_short())):
            return loop.conditional(self._test, self._limit, self._has_scan_outputs)
        if _known(self._test):
            return loop.counted(arithmetic.maximum(self._limit, 0))
        return loop.counted(arithmetic.maximum(logic.where(self._test, self._limit, 0), 0))

    def _is_short(self) -> bool:
        """Whether the trip count is a small constant."""
        limit = None if self._limit is None else present_value(self._limit)
        test_is_known = present_value(self._test) is not None
        return limit is not None and limit.item() <= _MAX_UNROLLED and test_is_known

    def _step(self, index: Variable, test: Variable, carries: list[Any]) -> Iteration:
        ranks = (len(x.type.tensor_type.shape.dim) for x in self._body.input)
        first = [x.reshape(1) if rank else x for x, rank in zip((index, test), ranks, strict=False)]
        keep_going, *rest = self._scope.run_subgraph(self._body, [*first, *carries])
        keep_going = test if keep_going is first[1] else as_scalar(tensors_only([keep_going])[0])
        return Iteration(keep_going, rest[: len(carries)], rest[len(carries) :])

    def _unrolled(self) -> list[Any]:
        """For what no native loop can do, such as change a rank or fill an optional."""
        limit, test, carries, rows = _known(self._limit), self._test, self._init, []
        for index in range(limit):
            if (keep_going := _known(test)) is None:
                raise UnsupportedError("it must be unrolled, but its condition depends on data")
            if not keep_going:
                break
            tally, before = limits.current_usage(), limits.current_usage().nodes
            test, new, row = self._step(self._scope.constant(np.int64(index)), test, carries)
            carries = list(new)
            # Nested loops multiply, so check the node limit early by extrapolating this iteration.
            tally.expect_nodes((tally.nodes - before) * (limit - index - 1))
            rows.append(tensors_only(row))
        if self._has_scan_outputs and not rows:
            raise UnsupportedError("the scan outputs of an unrolled loop cannot be empty")
        return [*carries, *(shapes.stack(column) for column in zip(*rows, strict=True))]
