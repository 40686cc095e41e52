"""Draws the README's chart from the tables in docs/performance.md: python -m benchmarks.chart."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

_DOCS = Path(__file__).parent.parent / "docs"
# Each bar's label, and the first cell of its row.
_ROWS = {
    "Sampling": "Sampling, 1 thread",
    "Weighted sampling": "Weighted",
    "Temporal sampling": "Node time",
    "Link sampling": "Links, fanout 15,10, binary negatives",
    "Heterogeneous sampling": "Heterogeneous, ogbn-mag's shape",
    "Sampling and slicing, 2 cores": "Sampling and slicing, 2 threads",
    "The older NeighborSampler": "`NeighborSampler`, fanout 15,10,5",
}
_RATIO = re.compile(r"([\d.]+)x \(([\d.]+) to ([\d.]+)\)")


def read_ratios() -> dict[str, list[float]]:
    """The median, the least and the greatest of each of the rows."""
    lines = (_DOCS / "performance.md").read_text().splitlines()
    rows = {line.strip("| ").partition(" | ")[0]: line for line in lines}
    return {label: list(map(float, _RATIO.findall(rows[name])[0])) for label, name in _ROWS.items()}


def draw(ratios: dict[str, list[float]], path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "salient", "font.size": 11})
    figure, axes = plt.subplots(figsize=(7.5, 2.9), layout="constrained")
    medians, least, most = np.array(list(ratios.values())).T
    spread = medians - least, most - medians
    bars = axes.barh(list(ratios), medians, xerr=spread, color="#2f6fb3", height=0.65, capsize=3)
    axes.bar_label(bars, fmt="%.1fx", padding=4)
    axes.axvline(1, color="#d9822b", linewidth=2)
    axes.set_xticks([1], ["PyG + pyg-lib"])
    axes.set_title(
        "Batches per second: the median and the range of the rounds", loc="left", fontsize=11
    )
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    draw(read_ratios(), _DOCS / "speed.svg")
