"""How a Variable's methods reach the ops, which are themselves built on `Variable`."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

# `Variable`, to the classes that it inherits its methods from.
V = TypeVar("V")


class _Dispatch:
    """`ops/catalogue.py` sets these functions once it has registered every op."""

    execute: Callable[..., Any]
    get_op: Callable[[str], Any]
    call_ufunc: Callable[[np.ufunc, str, Sequence[Any], Mapping[str, Any]], Any]
    call_function: Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]

    def import_catalogue(self) -> None:
        """It is left until it is needed, since a model from the disk cache needs few of the ops."""
        importlib.import_module("samediff.ops.catalogue")

    def __getattr__(self, name: str) -> Any:
        self.import_catalogue()
        return object.__getattribute__(self, name)


dispatch = _Dispatch()


def call_op(x: V, op: str, *args: Any, **kwargs: Any) -> V:
    """The op of `x` and the further arguments."""
    result: V = dispatch.execute(op, x, *args, **kwargs)
    return result
