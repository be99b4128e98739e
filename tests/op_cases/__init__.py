"""The rows of the op suite: the `CASES` of every module here.

Expected values come from NumPy, SciPy, mpmath or worked literals.
"""

import importlib
import pkgutil

CASES = [
    case
    for module in pkgutil.iter_modules(__path__)
    for case in getattr(importlib.import_module(f"{__name__}.{module.name}"), "CASES", ())
]
