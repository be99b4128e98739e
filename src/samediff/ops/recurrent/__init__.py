"""Recurrent cells, and the layers that run them over sequences.

Args:
    peepholes: The weights of c in the gates i, f and o, of shape (3 n,); by default none.
    forget_bias: What is added to the forget gate's sum.
    cell_clip: A positive bound on |c|; by default none.
    return_gates: Whether to return the gates too.
"""
