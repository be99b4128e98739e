"""The catalogue of ops, and `Variable` with its operators. Importing this registers every op."""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
