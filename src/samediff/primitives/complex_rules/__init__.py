"""What each primitive does with complex operands: a formula in real primitives on their parts.

A rule takes the value that `Primitive.apply` would have made, and returns its replacement. The
formulas use most primitives, so importing this package attaches the rules. A primitive without one
refuses complex operands.
"""

from samediff.primitives.complex_rules import arithmetic, exponential, linear, trigonometry

__all__ = ["arithmetic", "exponential", "linear", "trigonometry"]
