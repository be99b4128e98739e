"""Builds small primitive graphs, and compares them with their printed text."""

import textwrap

import numpy as np

from samediff import primitives as p
from samediff.ir.printer import format_values
from samediff.ir.program import Program
from samediff.ir.value import toposort
from samediff.ir.verifier import verify


def tensor(*shape, dtype="float32"):
    return p.parameter(np.dtype(dtype), shape)


def program_of(*outputs):
    feeds = tuple(x for x in toposort(outputs) if x.primitive is p.PARAMETER)
    return Program(feeds, (), outputs)


def lines(text):
    return textwrap.dedent(text).strip().splitlines()


def assert_becomes(run_pass, output, expected):
    """The pass turns the graph of `output` into a well-formed one with the `expected` text."""
    before = program_of(output)
    after = Program(before.feeds, (), tuple(run_pass(before.outputs)))
    verify(after, like=before)
    assert format_values(after.outputs).splitlines() == lines(expected)


def assert_unchanged(run_pass, output):
    assert_becomes(run_pass, output, format_values([output]))
