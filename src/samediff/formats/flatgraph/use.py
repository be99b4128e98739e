"""A node of the graph while it is written."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from samediff.core import dtypes
from samediff.core.dtypes import BOOL, FLOAT64, FLOATS, INT64, DType
from samediff.core.errors import UnsupportedError
from samediff.core.nesting import leaves
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.host_ops.seeds import seed_series
from samediff.formats.native.operations import defaults_of
from samediff.graph.graph import Input, Node, Number


class Use:
    """`use[name]` is an argument: a `Ref` where the node has a tensor, and else a Python value."""

    def __init__(self, out: Emitter, node: Node, inputs: Sequence[Ref]) -> None:
        self.out, self.node, self._inputs = out, node, inputs
        self.dtypes = [x.type.dtype for x in node.outputs]
        self.dtype = self.dtypes[0]
        self._defaults = defaults_of(node.definition)
        self._arguments = self._defaults | {k: self._bound(x) for k, x in node.arguments.items()}
        # The results have declared types, and neither a mark nor a message changes a value.
        self._unread = set(node.arguments) - {"dtype", "marked", "message"}
        seed = node.arguments.get("seed")
        source = node.inputs[seed.position].producer if isinstance(seed, Input) else None
        if source is not None and source.definition is seed_series.definition:
            # Upstream draws anew in each call too, from its one generator.
            self._arguments["seed"] = None

    def _bound(self, item: Any) -> Any:
        if isinstance(item, tuple):
            return tuple(map(self._bound, item))
        if isinstance(item, Input):
            return self._inputs[item.position]
        return item.value if isinstance(item, Number) else item

    def __getitem__(self, name: str) -> Any:
        self._unread.discard(name)
        return self._arguments[name]

    def tensor(self, name: str) -> Ref:
        """An argument that must not be a Python number."""
        found: Ref = self[name]
        require(isinstance(found, Ref))
        return found

    def is_fixed(self, name: str) -> bool:
        """Asking does not count as reading the argument."""
        return all(x.known is not None for x in leaves(self._arguments[name]) if isinstance(x, Ref))

    def fixed(self, name: str) -> Any:
        """An argument as Python values, which it must be before the graph runs."""
        require(self.is_fixed(name))
        return _python(self[name])

    def integers(self, name: str, count: int | None = None) -> list[int]:
        """A fixed list. One integer stands for `count` of them."""
        found = leaves([self.fixed(name)])
        require(all(isinstance(x, int) for x in found))
        found = found * count if count and len(found) == 1 else found
        require(count in (None, len(found)))
        return found

    def common_type(self, operands: Sequence[Any]) -> DType:
        """The one dtype that upstream needs these operands in."""
        if self.dtype != BOOL:
            return self.dtype
        found = [x.dtype for x in operands if isinstance(x, Ref)] or [INT64]
        common = functools.reduce(dtypes.promote_types, found)
        for number in (x for x in operands if not isinstance(x, Ref | None)):
            low, high = dtypes.extremes(common)
            if common not in FLOATS and (isinstance(number, float) or not low <= number <= high):
                common = FLOAT64 if isinstance(number, float) else INT64
        return common

    def operands(self, *names: str) -> list[Ref]:
        """Those of these arguments that are given, in the dtype of the result."""
        return [self.out.cast(self[x], self.dtype) for x in names if self[x] is not None]

    def check_all_read(self) -> None:
        """A setting that was not written must have its default."""
        for name in list(self._unread):
            require(name in self._defaults and self.fixed(name) == self._defaults[name])


def _python(item: Any) -> Any:
    if isinstance(item, Ref):
        assert item.known is not None
        item = item.known.tolist()
    return tuple(map(_python, item)) if isinstance(item, list | tuple) else item


def require(condition: object) -> None:
    """Give up writing an op as upstream's op of the same kind. Its primitives are tried next."""
    if not condition:
        raise UnsupportedError("upstream's op cannot take these arguments")
