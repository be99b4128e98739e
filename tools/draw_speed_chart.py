"""Remake docs/pictures/speed.svg from the README's table of ratios."""

import re
from pathlib import Path

from matplotlib import pyplot

ROOT = Path(__file__).resolve().parents[1]
TICKS = 0.5, 1, 1.5, 2, 3, 5, 10


def main():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (.+) \| (\d+\.\d+) \| (.+) \|$", readme, re.MULTILINE)
    # Text stays text, which keeps the file small. A fixed salt keeps it repeatable.
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "samediff"})
    figure, axes = pyplot.subplots(figsize=(9, 4.2), layout="constrained")
    for name, text, peer in rows:
        ratio = float(text)
        axes.barh(name, ratio - 1, left=1, color="#3b75af" if ratio >= 1 else "#ef8636")
        axes.text(1.03 * max(ratio, 1), name, f"{text} ({peer})", va="center")
    axes.set(xscale="log", xlim=(0.5, 22), xlabel="times as fast as the best peer")
    axes.set_xticks(TICKS, map(str, TICKS))
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    path = ROOT / "docs" / "pictures" / "speed.svg"
    figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
