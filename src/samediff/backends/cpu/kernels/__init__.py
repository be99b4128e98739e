"""Vector code for each kind of kernel, as LLVM text."""
