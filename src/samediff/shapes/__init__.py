"""Symbolic sizes, and the guards under which a compiled program is valid for them."""
