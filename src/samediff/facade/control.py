"""Branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from samediff.facade.base import GraphFacade
from samediff.ops import control


class ControlFlow(GraphFacade):
    def cond(
        self,
        predicate: Any,
        true_fn: Callable[[], Any],
        false_fn: Callable[[], Any],
        *,
        name: str | Sequence[str] | None = None,
    ) -> Any:
        """`samediff.cond`, added to this graph even if no argument is a Variable."""
        return control.add_cond(self._graph, predicate, true_fn, false_fn, name)

    def while_loop(
        self,
        cond: Callable[..., Any],
        body: Callable[..., Any],
        loop_vars: Any,
        *,
        name: str | Sequence[str] | None = None,
    ) -> Any:
        """`samediff.while_loop`, added to this graph even if no argument is a Variable."""
        return control.add_while_loop(self._graph, cond, body, loop_vars, name)

    def scan(
        self,
        body: Callable[[Any, Any], tuple[Any, Any]],
        init: Any,
        xs: Any = None,
        *,
        length: Any = None,
        reverse: bool = False,
        name: str | Sequence[str] | None = None,
    ) -> tuple[Any, Any]:
        """`samediff.scan`, added to this graph even if no argument is a Variable."""
        return control.add_scan(self._graph, body, init, xs, length, reverse, name)
