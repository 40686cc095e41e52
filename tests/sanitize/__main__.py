"""Runs tests on builds of the extension that have sanitizers. The installed one is left alone."""

import argparse
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
CMAKE = Path(sys.executable).with_name("cmake")
COMPILER = os.environ.get("CXX", "c++")
ALWAYS = ["tests/sanitize", "tests/fuzz/test_reader.py"]
_NATIVE_SUITES = "graph", "sampling", "features", "loader", "device", "nn", "lazy", "fuzz"
# ThreadSanitizer cannot see how the threads of pyarrow's parser synchronise.
SHORT = [*ALWAYS, "tests/convert/test_plain_numbers.py", "-k", "not either_parser"]


@dataclass(frozen=True)
class Sanitizer:
    flag: str
    runtimes: list[str]
    environment: dict[str, str]
    tests: list[str]


SANITIZERS = {
    "address": Sanitizer(
        "address,undefined",
        ["libasan.so", "libubsan.so"],
        # Python and torch free little at exit, so the soak looks for leaks instead.
        {
            "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
            "UBSAN_OPTIONS": "print_stacktrace=1",
        },
        [f"tests/{each}" for each in _NATIVE_SUITES],
    ),
    "thread": Sanitizer(
        "thread",
        ["libtsan.so"],
        {"TSAN_OPTIONS": "halt_on_error=1:allocator_may_return_null=1"},
        [
            *("tests/graph/test_index.py", "tests/loader/test_order.py", "tests/features"),
            # ThreadSanitizer cannot start threads in a forked child.
            *("-k", "not fork and not worker_processes"),
        ],
    ),
}


def library(name):
    """Where the compiler keeps it, or None."""
    path = subprocess.check_output([COMPILER, f"-print-file-name={name}"], text=True).strip()
    return path if Path(path).is_absolute() else None


def build(name):
    """Without optimisation, which compiles in half the time and leaves every access in place."""
    folder = ROOT / "build" / f"sanitize-{name}"
    settings = [
        f"-DSALIENT_SANITIZE={SANITIZERS[name].flag}",
        f"-DCMAKE_CXX_COMPILER={COMPILER}",
        f"-DPython_EXECUTABLE={sys.executable}",
    ]
    for arguments in (["-S", ROOT, "-B", folder, *settings], ["--build", folder, "-j", "2"]):
        subprocess.run([CMAKE, *arguments], stdout=subprocess.DEVNULL, check=True)
    return next(folder.glob("_native*.so"))


def passes(name, tests):
    sanitizer = SANITIZERS[name]
    if missing := [each for each in sanitizer.runtimes if library(each) is None]:
        print(f"NOT RUN: {COMPILER} has no {missing[0]}. Install it, or set CXX to a GCC that has.")
        return False
    environment = sanitizer.environment | {
        "SALIENT_NATIVE": str(build(name)),
        # The runtime must come first, and must find C++'s exceptions when it starts.
        "LD_PRELOAD": f"{library(sanitizer.runtimes[0])} {library('libstdc++.so')}",
        # ThreadSanitizer cannot see how OpenMP and pyarrow's allocator synchronise.
        "OMP_NUM_THREADS": "1",
        "ARROW_DEFAULT_MEMORY_POOL": "system",
    }
    # A report goes straight to the descriptor and ends the process, so that must not be captured.
    options = ["-p", "tests.sanitize.plugin", "--capture=sys", "-q", "-m", "not rss"]
    command = [sys.executable, "-m", "pytest", *options, *tests]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("--short", action="store_true", help="take each native path once")
    parser.add_argument("--only", choices=SANITIZERS)
    options, for_pytest = parser.parse_known_args()
    failed = []
    for name in [options.only] if options.only else SANITIZERS:
        print(f"-fsanitize={SANITIZERS[name].flag}", flush=True)
        tests = SHORT if options.short else ALWAYS + SANITIZERS[name].tests
        if not passes(name, for_pytest or tests):
            failed.append(name)
    if failed:
        sys.exit(f"Failed or not run: {', '.join(failed)}")


if __name__ == "__main__":
    main()
