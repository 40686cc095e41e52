"""Builds the package, runs the tests marked `gpu` and the GPU benchmark, and writes one JSON file.

It needs no network and no peer, only an environment that already has the dependencies.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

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

    def python(*words: str) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            [sys.executable, *words], cwd=_ROOT, text=True, stdout=subprocess.PIPE, check=False
        )
        print(done.stdout, flush=True)
        return done

    python(
        "-m", "pip", "install", "-q", "--no-build-isolation", "--no-deps", "-e", "."
    ).check_returncode()
    # By file, since other tests import packages that a GPU machine need not have.
    files = [
        str(path) for path in _ROOT.glob("tests/**/test_*.py") if "mark.gpu" in path.read_text()
    ]
    tests = python("-m", "pytest", "-q", "--tb=short", "-m", "gpu", *files)
    benchmark = python("-c", _MEASURE, arguments.scale)
    report = {
        "device": torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "cores": os.cpu_count(),
        "tests": {"passed": tests.returncode == 0, "summary": tests.stdout.splitlines()[-1:]},
        "benchmark": None
        if benchmark.returncode
        else json.loads(benchmark.stdout.splitlines()[-1]),
    }
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    arguments.output.write_text(json.dumps(report, indent=2) + "\n")
    print(f"Wrote {arguments.output}")
    return tests.returncode or benchmark.returncode


if __name__ == "__main__":
    sys.exit(main())
