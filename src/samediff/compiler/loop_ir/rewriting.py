"""Rebuilds steps and expressions with some of their parts replaced."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from samediff.compiler.loop_ir.expr import Access, Buffer, Expr, Index, postorder
from samediff.compiler.loop_ir.steps import Stage, Step, Store

_Item = TypeVar("_Item")


class Rewriter:
    """Replaces buffers. What several items share, such as the target of jumps, stays shared."""

    def __init__(self, buffers: Mapping[Buffer, Buffer]) -> None:
        self._buffers = buffers
        self.done: dict[Expr | Step, Any] = {}

    def __call__(self, item: _Item) -> _Item:
        rewritten: _Item = self._rewrite(item)
        return rewritten

    def expression(self, expr: Expr) -> Expr:
        """A hook for subclasses, which sees each expression once its parts are rewritten."""
        return expr

    def _rewrite(self, item: Any) -> Any:
        match item:
            case Buffer():
                return self._buffers.get(item, item)
            case Expr():
                for x in postorder([item], self.done.__contains__):
                    args = [self.done[arg] for arg in x.args]
                    self.done[x] = self.expression(Expr(x.op, x.dtype, args, self(x.detail)))
                return self.done[item]
            case Index() if item.computed:
                return dataclasses.replace(item, computed=self(item.computed))
            case Access() | Store() | Stage():
                return self._with_fields_rewritten(item)
            case Step():
                if item not in self.done:
                    self.done[item] = self._with_fields_rewritten(item)
                return self.done[item]
            case list() | tuple() | frozenset():
                return type(item)(map(self._rewrite, item))
        return item

    def _with_fields_rewritten(self, item: Any) -> Any:
        return type(item)(*(self(getattr(item, x.name)) for x in dataclasses.fields(item)))
