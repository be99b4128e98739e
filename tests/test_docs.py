"""The manual's samples run, and its lists are complete."""

import re
import runpy
from pathlib import Path

import pytest

from samediff.formats.onnx.converters import CONVERTERS

ROOT = Path(__file__).parents[1]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/graphs.md",
        "docs/using-ops.md",
        "docs/control-flow.md",
        "docs/gradients.md",
        "docs/editing.md",
        "docs/training.md",
        "docs/custom-ops.md",
    ],
)
def test_samples_run(page):
    samples = re.findall(r"```python\n(.*?)```", read(page), re.DOTALL)
    assert samples
    exec("\n".join(samples), {})


def test_the_onnx_page_lists_the_operators():
    listed = re.search(r"\n\n(Abs, .*?)\.\n", read("docs/onnx.md"), re.DOTALL)[1]
    assert re.findall(r"\w+", listed) == sorted(CONVERTERS)


def test_the_demo_learns(capsys):
    runpy.run_path(str(ROOT / "examples/demo.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert float(re.search(r"accuracy on new points: ([\d.]+)%", printed)[1]) > 98
    assert "-0.937548254315844" in printed  # OEIS A073002
