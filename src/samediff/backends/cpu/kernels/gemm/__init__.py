"""Matrix multiplication: cache blocking, packing and the microkernel."""
