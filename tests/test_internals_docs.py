"""The pages about the code name files that exist, and show what the compiler really writes."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    f"docs/{x}.md"
    for x in ("architecture", "compiler", "transforms", "back-ends", "importers", "extending")
]


@pytest.mark.parametrize("page", [*PAGES, "CONTRIBUTING.md"])
def test_named_files_exist(page):
    found = [
        x for folder in ("src", "tests", "tools", "benchmarks") for x in _within(ROOT / folder)
    ]
    named = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / page).read_text(encoding="utf-8"))
    named = [name for name in named if not name.startswith(("dump/", "build/"))]
    assert named
    assert [name for name in named if not any(x.endswith(f"/{name}") for x in found)] == []


def _within(folder):
    return [f"{x.as_posix()}{'/' * x.is_dir()}" for x in (folder, *folder.rglob("*"))]


def test_the_listings_are_real_dumps(tmp_path, monkeypatch):
    page = (ROOT / PAGES[0]).read_text(encoding="utf-8")
    monkeypatch.setenv("SAMEDIFF_DUMP_DIR", str(tmp_path))
    names = {}
    exec(re.search(r"(?s)```python\n(.*?)```", page)[1], names)
    dumps = [path.read_text(encoding="utf-8") for path in tmp_path.glob("program-1/*")]
    dumps.append(names["sd"].summary())
    listings = re.findall(r"(?s)```text\n(.*?)```", page)
    assert len(listings) == 5
    assert [text for text in listings if not any(text in dump for dump in dumps)] == []
