"""The manual's samples run, and its lists are complete."""

import re
import runpy
from pathlib import Path
from unittest import mock

import onnx
import pytest

from samediff.formats.onnx.converters import CONVERTERS

ROOT = Path(__file__).parents[1]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in read(page)])
def test_samples_run(page, tmp_path, monkeypatch, request):
    if page == "docs/gpu.md":
        request.getfixturevalue("gpu")
    monkeypatch.chdir(tmp_path)
    # A sample's converter is registered for this test alone.
    with mock.patch.dict(CONVERTERS):
        exec("\n".join(re.findall(r"```python\n(.*?)```", read(page), re.DOTALL)), {})


def test_the_readme_links_every_page():
    assert [page for page in PAGES[1:] if f"({page})" not in read("README.md")] == []


def test_the_onnx_page_lists_what_is_not_read():
    missing = [
        schema.name
        for schema in onnx.defs.get_all_schemas()
        if not (schema.domain or schema.name in CONVERTERS)
        and not (schema.has_function or schema.has_context_dependent_function)
    ]
    page = read("docs/onnx.md")
    assert "Every operator of the default domain is read" in page
    assert missing == []
    table = re.search(r"(?s)these are read:.*?\|---\|\n(.*?)\n\n", page)[1]
    microsoft = sorted(re.findall(r"[A-Z]\w+", table))
    assert [f"com.microsoft.{name}" for name in microsoft] == sorted(
        name for name in CONVERTERS if name.startswith("com.microsoft.")
    )


def test_the_spirals_example_learns(capsys):
    runpy.run_path(str(ROOT / "examples/spirals_and_zeta.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert float(re.search(r"accuracy on new points: ([\d.]+)%", printed)[1]) > 98
    assert "-0.937548254315844" in printed  # OEIS A073002
