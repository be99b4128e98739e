"""The `reference` back end: NumPy, one primitive at a time. It is the oracle for every kernel."""
