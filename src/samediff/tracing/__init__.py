"""Decomposes the user's ops into primitives, to infer types or to compile."""
