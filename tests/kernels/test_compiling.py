"""The interpreter accepts code that the compiler refuses."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

import salient


def test_every_kernel_compiles_for_a100_and_h100(tmp_path):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.kernels.compile", "80", "90"]
    printed = subprocess.check_output(command, env=environment, text=True)
    kernels = {
        node.name
        for path in Path(salient.__file__).with_name("kernels").glob("*.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.FunctionDef) and "program_id" in ast.dump(node)
    }
    assert len(kernels) > 5
    assert set(printed.splitlines()) == {f"{card} {name}" for card in (80, 90) for name in kernels}
