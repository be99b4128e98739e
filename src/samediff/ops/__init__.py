"""The catalogue of ops. Importing it registers every op, and connects `Variable` to them.

An op is a function over primitives. Its docstring lists only the parameters that are particular to
it. The rest, and a missing `Returns:`, come from the docstring of its module or of a package above,
such as this one; see `graph_api/docstrings.py`.

Args:
    x: The input.
    y: The second input, which broadcasts and promotes with x.
    axis: The axis or axes to reduce; None for all.
    keepdims: Whether the reduced axes stay, with size 1.
    seed: A non-negative integer or integer scalar, which makes the result a pure function of it. By
        default, each call draws new numbers.
"""

import importlib
import pkgutil

from samediff.graph_api.numpy_functions import call_function, call_ufunc
from samediff.graph_api.registry import execute, get_op
from samediff.graph_api.variable import dispatch

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

dispatch.execute, dispatch.get_op = execute, get_op
dispatch.call_ufunc, dispatch.call_function = call_ufunc, call_function
