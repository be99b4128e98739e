"""Runs compiled kernels: the driver, the thread pool, memory and prepacked weights."""
