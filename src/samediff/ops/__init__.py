"""The catalogue of ops. Each module is imported on first use, and `catalogue.py` imports all.

An op is a function over primitives. Its docstring lists only the parameters that are particular to
it. The rest, and a missing `Returns:`, come from the docstring of its module or of a package above,
such as this one; see `graph_api/docstrings.py`.

Args:
    x: The input.
    y: The second input, which broadcasts and promotes with x.
    axis: The axis or axes to reduce; None for all.
    keepdims: Whether the reduced axes stay, with size 1.
    seed: A non-negative integer or integer scalar, which makes the result a pure function of it. By
        default, each call draws new numbers.
"""
