"""Passes from the primitive IR to an equivalent, cheaper one. `pipeline.py` orders them."""
