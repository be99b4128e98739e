"""Rewrites the primitives for a whole batch into those for one worker's shard of it."""
