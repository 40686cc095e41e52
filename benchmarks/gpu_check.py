"""Builds the package, runs the tests marked `gpu` and the GPU benchmark, and writes one JSON file.

It needs no network and no peer, only an environment that already has the dependencies.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

_TIME_LIMIT_SECONDS = 460
_ROOT = Path(__file__).resolve().parent.parent
_MEASURE = """
import json, sys, torch
from pathlib import Path
from benchmarks import gpu, harness
settings = harness.Settings(float(sys.argv[1]), 0, 3, Path("build/benchmarks"), None)
print(json.dumps(gpu.measure(settings, torch.device("cuda"))))
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(os.environ.get("OUT", _ROOT / "build")) / "gpu-check.json"
    parser.add_argument("--output", type=Path, default=default)
    parser.add_argument("--scale", default="1", help="of the yardstick graph")
    arguments = parser.parse_args()
    try:
        import torch
    except ImportError:
        sys.exit(f"No GPU can be used: {sys.executable} has no torch. Set PYTHON to one that has.")
    if not torch.cuda.is_available():
        sys.exit(f"No GPU: torch {torch.__version__} finds no CUDA device.")

    deadline = time.monotonic() + _TIME_LIMIT_SECONDS
    # By file, since other tests import packages that a GPU machine need not have.
    files = [
        str(path) for path in _ROOT.glob("tests/**/test_*.py") if "mark.gpu" in path.read_text()
    ]
    steps = {
        "build": ["-m", "pip", "install", "-q", "--no-build-isolation", "--no-deps", "-e", "."],
        "tests": ["-m", "pytest", "-q", "--tb=short", "-m", "gpu", *files],
        "benchmark": ["-c", _MEASURE, arguments.scale],
    }
    results = {name: _run_python(words, deadline) for name, words in steps.items()}
    if results["benchmark"]["passed"]:
        results["benchmark"] = {"passed": True, **json.loads(results["benchmark"]["last_line"])}
    machine = {"device": torch.cuda.get_device_name(), "torch": torch.__version__}
    report = machine | {"cores": os.cpu_count()} | results
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    arguments.output.write_text(json.dumps(report, indent=2) + "\n")
    print(f"Wrote {arguments.output}")
    return 0 if all(result["passed"] for result in results.values()) else 1


def _run_python(words: list[str], deadline: float) -> dict[str, Any]:
    seconds = deadline - time.monotonic()
    try:
        command = [sys.executable, *words]
        done = subprocess.run(
            command, cwd=_ROOT, text=True, stdout=subprocess.PIPE, timeout=seconds, check=False
        )
    except subprocess.TimeoutExpired:
        return {"passed": False, "last_line": "It ran out of time."}
    print(done.stdout, flush=True)
    return {"passed": done.returncode == 0, "last_line": done.stdout.strip().rpartition("\n")[2]}


if __name__ == "__main__":
    sys.exit(main())
