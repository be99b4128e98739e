"""The shim between native code and CPython: object layouts, the GIL and signals."""
