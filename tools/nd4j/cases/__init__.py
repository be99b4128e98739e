"""The ops that are compared with ND4J: the `CASES` of every module here.

A module's `UNTRIED` gives the reason for each op that has no case in some direction.
"""

import importlib
import pkgutil

MODULES = [importlib.import_module(f"{__name__}.{x.name}") for x in pkgutil.iter_modules(__path__)]
CASES = [case for module in MODULES for case in getattr(module, "CASES", ())]
UNTRIED = {op: why for module in MODULES for op, why in getattr(module, "UNTRIED", {}).items()}
