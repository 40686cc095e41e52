"""Builds the package, runs the tests marked `gpu` and the GPU benchmark, and writes one JSON file.

It needs no network. The file is rewritten after each result, so a run that is cut keeps them.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).resolve().parent.parent
_WHEELS = _ROOT / "build" / "wheels"
# Only these files, since other tests import packages that a GPU machine need not have.
_USES_GPU = re.compile(r"mark\.gpu|def test_\w+\(\s*device\b")
_MEASURE = """
import importlib, sys, torch
from pathlib import Path
from benchmarks import gpu_check, harness
suite = importlib.import_module(f"benchmarks.{sys.argv[3]}")
settings = harness.Settings(float(sys.argv[2]), 0, 3, Path("build/benchmarks"), None)
has_failed = False
for feed, figures in suite.measure(settings, torch.device("cuda")):
    gpu_check.record(Path(sys.argv[1]), feed, figures)
    has_failed |= "error" in figures
sys.exit(has_failed)
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(os.environ.get("OUT", _ROOT / "build")) / "gpu-check.json"
    parser.add_argument("--output", type=Path, default=default)
    parser.add_argument("--scale", default="1", help="of the yardstick graph")
    parser.add_argument("--only", choices=["tests", "benchmark", "epochs"])
    parser.add_argument("--seconds", type=float, default=560, help="after which it gives up")
    arguments = parser.parse_args()
    deadline, output = time.monotonic() + arguments.seconds, arguments.output.resolve()
    try:
        import torch
    except ImportError:
        sys.exit(f"No GPU can be used: {sys.executable} has no torch. Set PYTHON to one that has.")
    if not torch.cuda.is_available():
        sys.exit(f"No GPU: torch {torch.__version__} finds no CUDA device.")

    install = ["-m", "pip", "install", "-q", "--no-index", "--no-build-isolation", "--no-deps"]
    steps = {"build": [*install, *map(str, sorted(_WHEELS.glob("*.whl"))), "-e", "."]}
    if arguments.only in (None, "tests"):
        for path in sorted(_ROOT.glob("tests/**/test_*.py")):
            if _USES_GPU.search(path.read_text()):
                name = str(path.relative_to(_ROOT))
                steps[name] = ["-m", "pytest", "-q", "--tb=short", "-m", "gpu", name]
    # Last, since a wrong batch's speed is of no interest.
    for name, suite in (("benchmark", "gpu"), ("epochs", "gpu_epochs")):
        if arguments.only in (None, name):
            steps[name] = ["-c", _MEASURE, str(output), arguments.scale, suite]

    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text("{}")
    card = {"device": torch.cuda.get_device_name(), "torch": torch.__version__}
    record(output, "machine", card | {"cores": os.cpu_count()})
    all_passed = True
    for name, words in steps.items():
        result = _run_python(words, deadline)
        record(output, name, result)
        all_passed &= result["passed"]
    print(f"Wrote {output}")
    return 0 if all_passed else 1


def record(output: Path, name: str, result: dict[str, Any]) -> None:
    report = json.loads(output.read_text()) | {name: result}
    partial = output.with_suffix(".partial")
    partial.write_text(json.dumps(report, indent=2) + "\n")
    partial.replace(output)
    print(name, result, flush=True)


def _run_python(words: list[str], deadline: float) -> dict[str, Any]:
    started = time.monotonic()
    try:
        command = [sys.executable, "-u", *words]
        done = subprocess.run(command, cwd=_ROOT, timeout=deadline - started, check=False)
    except subprocess.TimeoutExpired:
        return {"passed": False, "error": "It ran out of time."}
    return {"passed": done.returncode == 0, "seconds": round(time.monotonic() - started)}


if __name__ == "__main__":
    sys.exit(main())
