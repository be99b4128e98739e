"""What the compiled back ends share in turning kernels into LLVM text, and that into code."""
