"""Code for dense kernels. See `compiler/loop_ir/dense.py`."""
