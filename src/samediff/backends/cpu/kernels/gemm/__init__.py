"""Matrix multiplication, C[M, N] = A[M, K] @ B[K, N], in the style of BLIS.

- `product`: the kernel, which does the cache blocking and applies the epilogue.
- `plain`, `integers` and `blocks`: a block's product, for each way to store the operands.
- `microkernel`: the register-tiled inner loop, over one packed panel of B.
- `gemv`: the routine for small M, which reads B in place.
- `panels`: the routines that pack a panel. `packing`: steps that pack all of B in advance.
- `prefetching`: software prefetch of the next panel and the epilogue operands.
"""
