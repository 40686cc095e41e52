"""Draws the README's chart from the tables in docs/performance.md: python -m benchmarks.chart."""

from pathlib import Path

import matplotlib.pyplot as plt

_DOCS = Path(__file__).parent.parent / "docs"
# Each bar's label, and the first cell of its row.
_ROWS = {
    "Sampling": "Sampling, 1 thread",
    "Weighted sampling": "Weighted (8 batches)",
    "Temporal sampling": "Node time",
    "Link sampling": "Links, fanout 15,10, binary negatives",
    "Heterogeneous sampling": "Heterogeneous, ogbn-mag's shape",
    "Sampling and slicing, 2 cores": "Sampling and slicing, 2 threads or workers",
    "The same, float16 and reordered": "float16, reordered",
}


def read_ratios() -> dict[str, float]:
    """The first ratio in each of the rows."""
    lines = (_DOCS / "performance.md").read_text().splitlines()
    rows = {cells[0]: cells[1:] for cells in (line.strip("| ").split(" | ") for line in lines)}
    return {
        label: next(float(cell[:-1]) for cell in rows[name] if cell.endswith("x"))
        for label, name in _ROWS.items()
    }


def draw(ratios: dict[str, float], path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "salient", "font.size": 11})
    figure, axes = plt.subplots(figsize=(7.5, 2.9), layout="constrained")
    bars = axes.barh(list(ratios), list(ratios.values()), color="#2f6fb3", height=0.65)
    axes.bar_label(bars, fmt="%.1fx", padding=4)
    axes.axvline(1, color="#d9822b", linewidth=2)
    axes.set_xticks([1], ["PyG + pyg-lib"])
    axes.set_title("Batches per second, against PyG + pyg-lib", loc="left", fontsize=11)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    draw(read_ratios(), _DOCS / "speed.svg")
