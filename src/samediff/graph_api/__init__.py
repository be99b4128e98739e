"""The machinery that builds a graph from ops: `Op`, `Variable`, the registry, control flow and
derivative nodes. The ops themselves are in `samediff.ops`.
"""
