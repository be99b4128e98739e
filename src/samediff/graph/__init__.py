"""The user's graph of whole ops, with its stored arrays and random state."""
