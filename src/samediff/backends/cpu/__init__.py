"""The `cpu` back end: vector kernels through LLVM, run by one native call."""
