"""What the ONNX and `.fb` exporters share. Each format adds only how it writes a node.

An exporter decomposes ops into primitives with every dynamic size left symbolic (`symbols.py`),
and walks the primitives in dependency order (`lowering.py`). A primitive that the format lacks
becomes simpler ones (`decompositions.py`), and a symbolic size becomes integer arithmetic that the
file computes at run time (`size_arithmetic.py`), in the graph or body that binds its symbols.
"""
