"""Ops that slide a window over images, or move blocks of them."""
