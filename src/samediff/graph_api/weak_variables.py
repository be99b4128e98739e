"""A Python float or complex number that is fed to a traced function, and still promotes as one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samediff.core.dtypes import BOOL, COMPLEX, COMPLEX64, DIFFERENTIABLE, as_dtype, promote_types
from samediff.graph_api.variable import LazyInt, Variable, variable_of


def _staying_weak(name: str) -> Callable[..., Variable]:
    def method(self: WeakVariable, *others: Any) -> Variable:
        result: Variable = getattr(Variable, name)(self, *others)
        is_number = (
            type(x) in (bool, int, float, complex) or isinstance(x, LazyInt | WeakVariable)
            for x in others
        )
        return WeakVariable(result.tensor) if all(is_number) else result

    return method


class WeakVariable(Variable):
    """A float64 or complex128 scalar. Arithmetic with other Python numbers gives another."""

    __slots__ = ()

    def operand_beside(self, others: Sequence[Any]) -> Variable:
        """The number in the precision of these other operands of an op."""
        tensors = (x for x in others if isinstance(x, Variable | np.ndarray | np.generic))
        dtypes = (as_dtype(x.dtype) for x in tensors if not isinstance(x, WeakVariable))
        dtype = functools.reduce(promote_types, (x for x in dtypes if x in DIFFERENTIABLE), BOOL)
        plain = variable_of(self.tensor)
        if dtype == BOOL:
            return plain
        dtype = promote_types(dtype, COMPLEX64) if self.dtype in COMPLEX else dtype
        return plain if dtype == self.dtype else plain.astype(dtype)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(WeakVariable, _method, _staying_weak(_method))
for _method in ("__neg__", "__abs__"):
    setattr(WeakVariable, _method, _staying_weak(_method))
