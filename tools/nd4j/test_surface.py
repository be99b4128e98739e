"""No op is left out. These run last, since they read what the other checks recorded."""

import contextlib
import csv
import functools
from pathlib import Path
from typing import get_args

import pytest
from nd4j_pack import read_pack, write_pack

from nd4j import manual
from nd4j.cases import CASES, UNTRIED
from nd4j.jvm import JavaError, java
from samediff.formats.dataflow import Role
from samediff.formats.flatgraph.codec import decode
from samediff.formats.flatgraph.operations import READERS, REFUSED
from samediff.formats.flatgraph.tensor_arrays import ACTIONS

with open(Path(__file__).parents[1] / "java_names.tsv", encoding="utf-8") as file:
    METHODS = {f"{x['namespace']}.{x['java_name']}" for x in csv.DictReader(file, delimiter="\t")}


@functools.cache
def op_classes():
    """By the name that a file gives it, the class of each op that Java can make."""
    found = {}
    for name in java.class_names:
        if ".ops." in name and "$" not in name:
            # Most of what fails here is abstract, or is no op.
            with contextlib.suppress(TypeError, JavaError):
                found[java[name]().opName()] = name.removeprefix("org.nd4j.linalg.api.ops.")
    return {name: x for name, x in found.items() if name}


def _listed(names):
    return "".join(f"\n{x}" for x in sorted(f"{op_classes()[name]}: {name}" for name in names))


@pytest.mark.parametrize("side", ["java", "ours"])
def test_every_method_has_a_case(side):
    missing = METHODS - {x.op for x in CASES if getattr(x, side)} - set(UNTRIED)
    assert not missing, " ".join(sorted(missing))


def test_every_op_is_read_or_refused_by_name():
    missing = set(op_classes()) - {*READERS, *ACTIONS, *get_args(Role), "Assert"}
    assert not missing, _listed(missing)


def test_every_op_that_is_read_was_in_a_file_from_java(ledger):
    nodes = (node for x in ledger.recordings for node in decode(x.file).nodes)
    excused = {*REFUSED, *(x.removeprefix("op.") for x in UNTRIED)}
    missing = set(op_classes()) - {node.op_name for node in nodes} - excused
    assert not missing, _listed(missing)


def test_the_manual_and_the_pack_are_current(ledger, request):
    pages = manual.pages(ledger.faults)
    if request.config.getoption("record"):
        assert not request.session.testsfailed, "a run with failures is not recorded"
        write_pack({"recordings": ledger.recordings, "ops": sorted(op_classes())})
        for page, text in pages.items():
            page.write_text(text, encoding="utf-8")
    advice = "run `make record-nd4j`"
    assert all(page.read_text(encoding="utf-8") == text for page, text in pages.items()), advice
    recorded = {x.name for x in read_pack()["recordings"]}
    assert recorded == {x.name for x in ledger.recordings}, advice
