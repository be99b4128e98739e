"""Linear algebra on the matrices in the last two axes."""
