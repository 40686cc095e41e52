"""Building the stand-in's C and C++, once for each text."""

import ctypes
import hashlib
import importlib.util
import os
import subprocess
import sys
import threading
from pathlib import Path

_HERE = Path(__file__).parent
_CACHE = Path(os.environ.get("STANDIN_CACHE", _HERE.parents[1] / "build" / "standin"))


def load_backend():
    torch = Path(importlib.util.find_spec("torch").origin).parent
    flags = ["-std=c++20", f"-I{torch}/include", f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib"]
    flags.append(f"-Wl,-rpath,{sys.prefix}/lib")  # A conda environment has its own C++ library.
    command = ["c++", "-xc++", "-", *flags, "-ltorch_cpu", "-lc10"]
    source, version = (_HERE / "backend.cpp").read_text(), (torch / "version.py").read_text()
    backend = _load(command, source, version)
    backend.is_pinned.argtypes = backend.pin.argtypes = ctypes.c_size_t, ctypes.c_size_t
    backend.unpin.argtypes = (ctypes.c_size_t,)
    backend.is_pinned.restype = backend.unpin.restype = ctypes.c_bool
    return backend


def load_kernel(body, **sizes):
    """Returns the `launch` of `ptx_runtime.c`, with `body` as what each thread does."""
    definitions = "".join(f"#define {name} {size}\n" for name, size in sizes.items())
    thread = f"static void run(Thread* t, int tid) {{ u64* r = t->r; int lane = tid & 31;\n{body}}}"
    source = definitions + (_HERE / "ptx_runtime.c").read_text() + thread
    launch = _load(["cc", "-xc", "-", "-w", "-fwrapv", "-ffp-contract=off", "-lm"], source).launch
    launch.restype = ctypes.c_uint64
    return launch


def _load(command, source, version=""):
    digest = hashlib.sha256(f"{command} {source} {version}".encode()).hexdigest()
    if not (path := _CACHE / f"{digest[:16]}.so").exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        command = [*command, "-shared", "-fPIC", "-o", partial]
        subprocess.run(command, input=source, text=True, check=True)
        partial.replace(path)
    return ctypes.CDLL(str(path))
