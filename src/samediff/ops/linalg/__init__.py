"""Linear algebra on the matrices in the last two axes.

Args:
    a: A matrix, or a batch of them in the last two axes.
    x: A matrix, or a batch of them in the last two axes.
"""
