"""The back end for NVIDIA GPUs: our kernels as PTX, with CuPy for memory and cuBLAS for matmul."""
