"""Random distributions, as functions of counter-based random bits.

Args:
    shape: The shape of the result, to which the parameters broadcast; by default their own
        broadcast shape.

Returns:
    A tensor of independent samples.
"""
