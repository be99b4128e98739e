"""A reader for each ND4J op, and a writer for each of our ops that has an ND4J equivalent."""

import importlib
import pkgutil

from samediff.formats.flatgraph.operations.table import READERS, WRITERS

__all__ = ["READERS", "WRITERS"]

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
