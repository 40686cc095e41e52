"""The scores of the scripts in `examples/plain_pyg`, on plain PyG and under `salient run`."""

import os
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Settings, print_table, require_peer

_SCRIPTS = Path(__file__).parent.parent / "examples" / "plain_pyg"


def run(settings: Settings) -> None:
    """`PLAIN_PYTHON` may name an interpreter without pyg-lib and torch-sparse, for our side."""
    require_peer()
    if settings.data is None:
        raise SystemExit("This suite needs --data, a folder that holds tolokers/.")
    graph = settings.data / "tolokers" / "tolokers.npz"
    ours = os.environ.get("PLAIN_PYTHON", sys.executable), "-m", "salient", "run"

    def scores(*command: object) -> str:
        runs = ([*map(str, (*command, seed, graph))] for seed in range(settings.rounds))
        outputs = [subprocess.run(words, capture_output=True, check=True).stdout for words in runs]
        found = [100 * float(output.split()[-1]) for output in outputs]
        return f"{statistics.mean(found):.1f} ± {statistics.pstdev(found):.1f}"

    scripts = [_SCRIPTS / f"{name}.py" for name in ("blocks", "saint", "clusters", "relational")]
    print_table(
        "Test ROC AUC in percent",
        ("Script", "PyG", "salient run"),
        ([path.name, scores(sys.executable, path), scores(*ours, path)] for path in scripts),
    )
