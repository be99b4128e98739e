"""A reader for each ND4J op, and a writer for each of our ops that has an ND4J equivalent."""

import importlib
import pkgutil

from samediff.formats.flatgraph.operations.table import READERS, REFUSED, WRITERS

__all__ = ["READERS", "REFUSED", "WRITERS"]

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
