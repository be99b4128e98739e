"""Ops that are written as the ONNX operator of the same meaning, rather than as primitives."""

import importlib
import pkgutil

from samediff.formats.onnx.export.operators.registry import WRITERS

__all__ = ["WRITERS"]

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
