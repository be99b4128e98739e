"""Turns a user's function into a definition over primitives, like those of the catalogue."""
