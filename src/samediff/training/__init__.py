"""Updaters, the training loop, listeners and evaluation."""
