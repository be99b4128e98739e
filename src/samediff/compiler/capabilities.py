"""What a back end can run, as far as that changes the steps which the compiler makes for it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Capabilities:
    # A matmul kernel can run elementwise work on its product before it stores that.
    matmul_epilogues: bool = True
    # It can run several kernels in turn on each tile of their arrays, as for attention.
    tiled_regions: bool = True
    # It has a kernel that reduces sliding windows, for depthwise convolution and pooling.
    window_kernels: bool = True
    # Its matmul and window kernels read bytes, half floats and blocks of codes as they are stored.
    narrow_operands: bool = True
    # It has dense kernels, for small matrices, top-k and Fourier transforms.
    dense_kernels: bool = True
    # Overlapping windows may be added into their result one after another. Otherwise each element
    # gathers its own terms, so that threads never write the same place.
    ordered_stores: bool = True
