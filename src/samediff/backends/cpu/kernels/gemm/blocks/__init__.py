"""Products of floats and a matrix in blocks of low-bit codes."""
