"""Python imports this as it starts, and so before torch, which asks only once for CUDA."""

import importlib
import os
import sys
import traceback
from pathlib import Path

os.environ["TRITON_INTERPRET"] = "0"
sys.path.append(str(Path(__file__).parents[3]))
try:
    importlib.import_module("tests.standin.install")
except Exception:  # Python would carry on, and every test that needs a card would be skipped.
    traceback.print_exc()
    os._exit(1)
