"""`SameDiff`, the public face of a graph. Each module here holds one group of its methods.

The methods import the formats, training and inspection packages lazily, to keep start-up short.
"""

from samediff.facade.graph import SameDiff, load

__all__ = ["SameDiff", "load"]
