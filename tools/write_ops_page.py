"""Write `docs/ops.md` from the registry: `python tools/write_ops_page.py`.

`java_names.tsv` gives the name in Eclipse Deeplearning4j's SameDiff of each op that it has.
Whether an op has a gradient is found by asking for one, on its rows of the op suite.
"""

import csv
import inspect
import sys
from collections import defaultdict
from pathlib import Path

import samediff

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/ops.md"
sys.path.append(str(ROOT / "tests"))

from op_cases import CASES  # noqa: E402
from op_cases.running import NAMESPACES, build  # noqa: E402

INTRODUCTION = """# Ops

Written by `tools/write_ops_page.py`. [Using ops](using-ops.md) has the rules that they share, and
`help(op)` the details of each. The gradient is "yes" if it exists to any order, and "-" if the op
has no floating input or no floating result. "Complex" marks the ops that take or give
[complex numbers](complex-numbers.md). Java names are those of ND4J's SameDiff.
"""
HEADER = "| Op | Does | Also | Java | TensorFlow | ONNX | Gradient | Complex |\n" + "|---" * 8 + "|"


def java_names():
    """For each (namespace, Python name), the Java name."""
    with (ROOT / "tools/java_names.tsv").open(encoding="utf-8") as table:
        rows = csv.DictReader(table, delimiter="\t")
        return {(row["namespace"], row["python_name"]): row["java_name"] for row in rows}


def gradient_of(op):
    answers = set()
    for case in (case for case in CASES if case.op == op.name):
        sd, feeds, outputs = build(case, lambda x: x.shape)
        inputs, targets = ([x for x in each if x.dtype.kind in "fc"] for each in (feeds, outputs))
        if inputs and targets:
            try:
                sd.grad(list(map(abs, targets)), inputs)
                answers.add("yes")
            except samediff.GradientError:
                answers.add("no")
    return "no" if "no" in answers else "yes" if answers else "-"


def section(module, java):
    label = module.__name__.rpartition(".")[2]
    names = defaultdict(list)
    for name in sorted(module.__all__):
        if isinstance(op := getattr(module, name), samediff.Op):
            names[op].append(name)
    lines = [f"## `{module.__name__}`", "", HEADER]
    for op, (first, *others) in names.items():
        synonyms = [x for x in dict.fromkeys([*others, op.name]) if x != first]
        cells = [
            f"`{first}{op.parameters}`",
            " ".join(inspect.getdoc(op).split("\n\n")[0].split()).replace("*", r"\*"),
            " ".join(f"`{x}`" for x in synonyms),
            ", ".join(java[label, x] for x in (first, *others) if (label, x) in java),
            ", ".join(op.tensorflow_names),
            ", ".join(op.onnx_names),
            gradient_of(op),
            "yes" if op.definition.takes_complex else "",
        ]
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines) + "\n"


def page():
    java = java_names()
    return "\n".join([INTRODUCTION, *(section(module, java) for module in NAMESPACES)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
