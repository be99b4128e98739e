"""Fails if modules import one another in a circle, even in a function or for types alone.

import-linter checks the layers; this checks within them.
"""

import graphlib
import sys

import grimp

graph = grimp.build_graph("samediff", cache_dir=None)
imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
try:
    graphlib.TopologicalSorter(imports).prepare()
except graphlib.CycleError as error:
    sys.exit("import cycle: " + " -> ".join(reversed(error.args[1])))
print(f"No import cycles among {len(imports)} modules.")
