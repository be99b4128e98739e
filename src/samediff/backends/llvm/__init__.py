"""The LLVM layer of the compiled back ends: writes LLVM IR, then compiles and caches it."""
