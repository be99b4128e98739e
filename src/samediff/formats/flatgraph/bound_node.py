"""A node with its arguments bound to the file's variables, as the op writers receive it."""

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


class BoundNode:
    """`node[name]` is an argument: a `Ref` for a tensor, and otherwise a Python value.

    It tracks which arguments were read, so that a writer cannot silently drop a setting.
    """

    def __init__(self, out: Emitter, node: Node, inputs: Sequence[Ref]) -> None:
        self.out, self.source, self._inputs = out, node, inputs
        self.name = node.definition.name
        self.dtypes = [x.type.dtype for x in node.outputs]
        self.dtype = self.dtypes[0]
        self._defaults = defaults_of(node.definition)
        self._arguments = self._defaults | {k: self._bound(x) for k, x in node.arguments.items()}
        # The results have declared types, and `marked` and `message` change no value.
        self._unread = set(node.arguments) - {"dtype", "marked", "message"}
        seed = node.arguments.get("seed")
        source = node.inputs[seed.position].producer if isinstance(seed, Input) else None
        if source is not None and source.definition is seed_series.definition:
            # ND4J draws anew in each call too, from its one generator.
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
        """Whether an argument is known before the graph runs. This does not mark it as read."""
        return all(x.known is not None for x in leaves(self._arguments[name]) if isinstance(x, Ref))

    def fixed(self, name: str) -> Any:
        """An argument as Python values. Declines the node if they are not known yet."""
        require(self.is_fixed(name))
        return _python(self[name])

    def integers(self, name: str, count: int | None = None) -> list[int]:
        """A fixed list of integers. A single integer is repeated `count` times."""
        found = leaves([self.fixed(name)])
        require(all(isinstance(x, int) for x in found))
        found = found * count if count and len(found) == 1 else found
        require(count in (None, len(found)))
        return found

    def common_type(self, operands: Sequence[Any]) -> DType:
        """The one dtype that ND4J needs these operands in."""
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
        """The named arguments that are not None, cast to the dtype of the result."""
        return [self.out.cast(self[x], self.dtype) for x in names if self[x] is not None]

    def check_all_read(self) -> None:
        """Declines the node if an argument that was not read differs from its default."""
        for name in list(self._unread):
            require(name in self._defaults and self.fixed(name) == self._defaults[name])


def _python(item: Any) -> Any:
    if isinstance(item, Ref):
        assert item.known is not None
        item = item.known.tolist()
    return tuple(map(_python, item)) if isinstance(item, list | tuple) else item


def require(condition: object) -> None:
    """Declines to write a node as the matching ND4J op. Its primitives are written instead."""
    if not condition:
        raise UnsupportedError("upstream's op cannot take these arguments")
