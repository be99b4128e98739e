"""Differentiation of primitive graphs."""

from samediff.transforms.autodiff.reverse import gradients, underivable_primitive

__all__ = ["gradients", "underivable_primitive"]
