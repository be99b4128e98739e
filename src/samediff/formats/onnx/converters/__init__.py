"""The table of ONNX operators, each as catalogue ops. Importing this fills it."""

import importlib
import pkgutil

from samediff.formats.onnx.node import CONVERTERS

__all__ = ["CONVERTERS"]

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
