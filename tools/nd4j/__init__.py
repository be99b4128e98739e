"""Checks against the real ND4J, which `make check-nd4j` runs. See "Checks against Java" in
CONTRIBUTING.md.
"""
