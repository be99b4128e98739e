"""The catalogue covers upstream's, and its page is up to date."""

import runpy
from pathlib import Path

import pytest

import samediff


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(Path(__file__).parents[2] / "tools/write_ops_page.py"))


def test_every_upstream_op_is_in_its_namespace(generator):
    def exists(label, name):
        namespace = samediff if label == "samediff" else getattr(samediff, label)
        return name in namespace.__all__ and isinstance(getattr(namespace, name), samediff.Op)

    assert [key for key in generator["java_names"]() if not exists(*key)] == []


def test_the_page_is_what_the_registry_gives(generator):
    current = generator["PAGE"].read_text(encoding="utf-8")
    assert current == generator["page"](), "run tools/write_ops_page.py"
