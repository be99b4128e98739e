"""The NVIDIA GPU back end: kernels compile to PTX, CuPy manages memory, and cuBLAS does matmul."""
