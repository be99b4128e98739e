"""Renders a chat template, which is code from the model's file, in Jinja's sandbox.

The sandbox keeps a template away from Python's objects. This module also bounds its time, and the
size of what it builds. It imports Jinja, so it is itself imported on first use.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from samediff.core.contexts import scoped_value
from samediff.core.errors import ArgumentError, FormatError, SameDiffError

# What a rendering may use: a fixed part, and a part for each character of the messages.
_SECONDS, _SECONDS_PER_CHARACTER = 2.0, 1e-6
_SIZE, _SIZE_PER_CHARACTER = 2**22, 8
_LONGEST_SOURCE, _INTEGER_BITS = 2**18, 4096
# Filters and methods that multiply the length of their subject by that of an argument.
_MULTIPLYING = {"indent", "join", "replace", "translate", "wordwrap", "expandtabs", "tojson"}


@dataclass(frozen=True)
class _Budget:
    deadline: float
    size: int


_budget: ContextVar[_Budget] = ContextVar("template_budget")


def _spend(size: int = 0) -> None:
    budget = _budget.get()
    if size > budget.size:
        raise OverflowError(f"it builds more than {budget.size:,} characters")
    if time.thread_time() > budget.deadline:
        raise TimeoutError("it takes too long")


def _size(value: Any) -> int:
    """About as many characters as the value has when printed."""
    if isinstance(value, Mapping):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        return sum(map(_size, value)) + 1
    return len(value) + 1 if isinstance(value, str | bytes) else 1


def _check_call(name: str, subject: Any, arguments: Iterable[Any]) -> None:
    """Refuse a call that would build too much in one step, such as `"".ljust(10**10)`."""
    sizes = [abs(x) if isinstance(x, int) else _size(x) for x in arguments] or [0]
    if name in ("format", "format_map") and isinstance(subject, str):
        _spend(sum(int(width[:20]) for width in re.findall(r"\d+", subject)))
        _spend(max(sizes) * (subject.count("%") + subject.count("{")))
    elif name == "join" and isinstance(subject, str):
        _spend(len(subject) * sum(len(x) for x in arguments if hasattr(x, "__len__")))
    elif name in _MULTIPLYING and isinstance(subject, str | list | tuple):
        # Real templates pass short arguments, and the size of the result is checked too.
        _spend(len(subject) * max(sizes) // 32)
    _spend(max(sizes))


def _checked(value: Any) -> Any:
    _spend(len(value) if isinstance(value, str | bytes | list) else 0)
    return value


@jinja2.pass_context
def _bounded_value(context: Context, value: Any) -> Any:
    _spend(_size(value))
    return value


@jinja2.pass_context
def _bounded_loop(context: Context, values: Iterable[Any]) -> Iterator[Any]:
    return map(_checked, values)


def _bounded_filter(name: str, plain: jinja2.Environment) -> Any:
    # Jinja would run a filter that takes no context while it compiles.
    @jinja2.pass_context
    def bounded(context: Context, value: Any, /, *args: Any, **kwargs: Any) -> Any:
        if name == "join" and isinstance(value, Iterator):
            value = list(value)
        _check_call(name, value, [*args, *kwargs.values()])
        return _checked(plain.call_filter(name, value, args, kwargs, context, context.eval_ctx))

    return bounded


class _AddBounds(NodeTransformer):
    """Puts checks where the sandbox has no hook: on loops, on `~` and on literal containers."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = nodes.Filter(node.iter, "bounded_loop", [], [], None, None)
        builds = isinstance(node, nodes.Concat | nodes.List | nodes.Dict | nodes.Tuple)
        if builds and getattr(node, "ctx", "load") == "load":
            return nodes.Filter(node, "bounded_value", [], [], None, None)
        return node


class _GenerationTag(Extension):
    """`{% generation %}` marks an assistant's turn for transformers. We find those without it."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys, which templates do not expect."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise ArgumentError(f"the model's chat template refuses these messages: {message!s:.500}")


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def __init__(self) -> None:
        extensions: list[Any] = ["jinja2.ext.loopcontrols", _GenerationTag]
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
        plain = ImmutableSandboxedEnvironment()
        plain.filters["tojson"] = _to_json
        self.filters = {name: _bounded_filter(name, plain) for name in plain.filters}
        self.filters |= {"bounded_loop": _bounded_loop, "bounded_value": _bounded_value}
        del self.globals["lipsum"]
        self.globals["raise_exception"] = _refuse
        self.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)

    def concat(self, pieces: Iterable[str]) -> str:
        kept, size = [], 0
        for piece in pieces:
            kept.append(piece)
            _spend(size := size + len(piece))
        return "".join(kept)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = getattr(function, "__wrapped__", function)
        subject, name = getattr(method, "__self__", None), getattr(method, "__name__", "")
        if isinstance(subject, str | bytes | int):
            _check_call(name, subject, [*args, *kwargs.values()])
        _spend()
        return _checked(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            if left.bit_length() * (right if operator == "**" else 1) > _INTEGER_BITS:
                raise OverflowError("it computes too large a number")
        elif operator == "*":
            count, value = (left, right) if isinstance(left, int) else (right, left)
            _spend(count * max(_size(value) - 1, 1) if isinstance(count, int) else 0)
        elif operator == "%":
            _check_call("format", left, right if isinstance(right, tuple) else [right])
        return _checked(super().call_binop(context, operator, left, right))


class ChatTemplate:
    def __init__(self, source: str) -> None:
        if len(source) > _LONGEST_SOURCE:
            raise FormatError(f"the model's chat template is too long: {len(source):,} characters")
        sandbox = _Sandbox()
        try:
            tree = sandbox.parse(source)
            # The strings that the template may look for in a message, such as "</think>".
            self.sought = {
                constant.value
                for test in tree.find_all((nodes.Compare, nodes.Call, nodes.Filter))
                for constant in test.find_all(nodes.Const)
                if isinstance(constant.value, str)
            }
            self._template = sandbox.from_string(_AddBounds().visit(tree).set_lineno(1))
        except Exception as error:
            raise FormatError(f"the model's chat template is damaged: {error}") from error

    def render(self, **variables: Any) -> str:
        size = _size(variables)
        deadline = time.thread_time() + _SECONDS + size * _SECONDS_PER_CHARACTER
        try:
            with scoped_value(_budget, _Budget(deadline, _SIZE + size * _SIZE_PER_CHARACTER)):
                return self._template.render(variables)
        except SameDiffError:
            raise
        except Exception as error:  # A template can make any of Python's operations fail.
            raise FormatError(f"the model's chat template failed: {error!s:.500}") from error
