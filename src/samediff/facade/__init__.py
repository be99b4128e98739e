"""`SameDiff`: the graph as users meet it. Each module here holds one group of its methods."""

from samediff.facade.graph import SameDiff, load

__all__ = ["SameDiff", "load"]
