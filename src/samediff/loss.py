"""Loss functions."""

from samediff.ops.losses import sparse_softmax_cross_entropy

__all__ = ["sparse_softmax_cross_entropy"]
