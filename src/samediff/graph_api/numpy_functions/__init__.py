"""NumPy's and SciPy's functions on Variables, each spelled in ops with the same meaning.

Each module has a table for one family, and `calls.py` looks a call up in them. An entry takes those
of NumPy's parameters that we support, under NumPy's names. Any of its operands may be an array, and
any size may be dynamic, so an entry reads only ranks and takes sizes from `operands.size`.
"""
