"""Vectorisation: `vmap`, and the derivatives for many directions or examples at once."""
