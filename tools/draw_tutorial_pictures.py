"""Remake the pictures in docs/pictures/ by running the code of docs/tutorial.md."""

import contextlib
import os
import re
import shutil
import tempfile
from pathlib import Path

import matplotlib

DOCS = Path(__file__).resolve().parents[1] / "docs"


def main():
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    # Text stays text, which keeps the files small. A fixed salt and date keep them repeatable.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "samediff"})
    os.environ["SOURCE_DATE_EPOCH"] = "0"
    (DOCS / "pictures").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
        for name in re.findall(r"\]\(pictures/(.+?)\)", page):
            shutil.copyfile(name, DOCS / "pictures" / name)


if __name__ == "__main__":
    main()
