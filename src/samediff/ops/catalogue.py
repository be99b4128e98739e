"""Importing this registers every op, and connects `Variable` to them."""

import importlib
import pkgutil

from samediff import ops
from samediff.graph_api.dispatch import dispatch
from samediff.graph_api.numpy_functions.calls import call_function, call_ufunc
from samediff.graph_api.registry import execute, get_op

for _module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
    importlib.import_module(_module.name)

dispatch.execute, dispatch.get_op = execute, get_op
dispatch.call_ufunc, dispatch.call_function = call_ufunc, call_function
