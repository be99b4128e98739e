"""The loop IR: kernels as loops over scalar expressions, free of vectors and threads."""
