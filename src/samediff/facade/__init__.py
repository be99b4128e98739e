"""`SameDiff`: the graph as users meet it. Each module here holds one group of its methods.

Those import the packages for files, training and inspection when called, to keep start-up short.
"""

from samediff.facade.graph import SameDiff, load

__all__ = ["SameDiff", "load"]
