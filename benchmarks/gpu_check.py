"""Builds the package, runs the tests marked `gpu` and the GPU benchmarks, and writes one JSON file.

It needs no network. The file is rewritten after each result, so a run that is cut keeps them.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).resolve().parent.parent
_WHEELS = _ROOT / "build" / "wheels"
# Only these files, since other tests import packages that a GPU machine need not have.
_USES_GPU = re.compile(r"mark\.gpu|def test_\w+\([^)]*\b(device|place)\b")
# The trainer's epochs come first, so that they are measured even if time runs out.
_SUITES = {"epochs": "gpu_epochs", "models": "gpu_models", "feeds": "gpu"}
_TESTS_FRACTION_OF_TIME = 0.5
_SETTINGS = """
import importlib, sys, torch
from pathlib import Path
from benchmarks import gpu_check, graphs, harness
settings = harness.Settings(float(sys.argv[1]), 0, int(sys.argv[2]), Path(sys.argv[3]), None)
"""
_GENERATE = _SETTINGS + "getattr(graphs, sys.argv[4])(settings)"
_MEASURE = (
    _SETTINGS
    + """
suite = importlib.import_module(f"benchmarks.{sys.argv[4]}")
has_failed = False
for name, figures in suite.measure(settings, torch.device("cuda")):
    gpu_check.record(Path(sys.argv[5]), name, figures)
    has_failed |= "error" in figures
sys.exit(has_failed)
"""
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(os.environ.get("OUT", _ROOT / "build")) / "gpu-check.json"
    parser.add_argument("--output", type=Path, default=default)
    parser.add_argument("--scale", default="1", help="of the yardstick graph")
    parser.add_argument("--rounds", default="3", help="timed passes; the median counts")
    parser.add_argument("--work", default="build/benchmarks", help="for graphs")
    parser.add_argument("--installed", action="store_true", help="skip building the package")
    parser.add_argument("--only", nargs="+", choices=["tests", *_SUITES])
    parser.add_argument("--seconds", type=float, default=560, help="after which it gives up")
    arguments = parser.parse_args()
    deadline, output = time.monotonic() + arguments.seconds, arguments.output.resolve()
    try:
        import torch
    except ImportError:
        sys.exit(f"No GPU can be used: {sys.executable} has no torch. Set PYTHON to one that has.")
    if not torch.cuda.is_available():
        sys.exit(f"No GPU: torch {torch.__version__} finds no CUDA device.")

    chosen = arguments.only or ["tests", *_SUITES]
    suites = [name for name in _SUITES if name in chosen]
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text("{}")
    card = {"device": torch.cuda.get_device_name(), "torch": torch.__version__}
    record(output, "machine", card | {"cores": os.cpu_count()})
    results, settings = [], [arguments.scale, arguments.rounds, arguments.work]

    def run(name: str, words: list[str], until: float) -> None:
        results.append(_run_python(words, until))
        record(output, name, results[-1])

    install = ["-m", "pip", "install", "-q", "--no-index", "--no-build-isolation", "--no-deps"]
    if not arguments.installed:
        run("build", [*install, *map(str, sorted(_WHEELS.glob("*.whl"))), "-e", "."], deadline)
    # Nothing is timed yet, so the graphs are generated while the tests run.
    with ThreadPoolExecutor() as background:
        if suites:
            for graph in ("yardstick_file", "like_papers_file"):
                background.submit(_run_python, ["-c", _GENERATE, *settings, graph], deadline)
        if "tests" in chosen:
            fraction = _TESTS_FRACTION_OF_TIME if suites else 1
            now = time.monotonic()
            run("tests", _test_command(), now + fraction * (deadline - now))
    for name in suites:
        run(name, ["-c", _MEASURE, *settings, _SUITES[name], str(output)], deadline)
    print(f"Wrote {output}")
    return 0 if all(result["passed"] for result in results) else 1


def _test_command() -> list[str]:
    """Compiling the kernels takes most of the tests' time, so they run on many cores."""
    paths = sorted(_ROOT.glob("tests/**/test_*.py"))
    files = [str(path.relative_to(_ROOT)) for path in paths if _USES_GPU.search(path.read_text())]
    processes = str(max(1, len(os.sched_getaffinity(0)) * 3 // 4))
    return [
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-m",
        "gpu and not slow",
        "--numprocesses",
        processes,
        *files,
    ]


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
