"""Writing small tables, and running commands on them as a user types them."""

import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
from typer.testing import CliRunner

from salient.cli.main import app

SPLIT = "--make-split 0.6,0.2,0.2"


def cli(line):
    """Runs a command in this process, and returns its status and what it printed."""
    outcome = CliRunner().invoke(app, line.split())
    if isinstance(outcome.exception, ValueError | OSError | MemoryError):
        return SimpleNamespace(status=1, text=f"{outcome.output}Error: {outcome.exception}")
    if outcome.exception is not None:
        raise outcome.exception
    return SimpleNamespace(status=0, text=outcome.output)


def table(name, **columns):
    pd.DataFrame(columns).to_csv(name, index=False)


def capped(line, limit="RLIMIT_CPU", most=20):
    """`python -m salient`, in a process that has a limit and ends by printing its peak memory."""
    program = (
        "import atexit, resource, runpy, sys; sys.dont_write_bytecode = True; "
        "atexit.register(lambda: print(*(e for e in open('/proc/self/status') if 'HWM' in e))); "
        f"resource.setrlimit(resource.{limit}, ({most}, {most})); "
        "runpy.run_module('salient', run_name='__main__')"
    )
    words = sys.executable, "-c", program, *line.split()
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return SimpleNamespace(status=done.returncode, text=done.stdout)


def megabytes(outcome):
    assert outcome.status == 0, outcome.text
    return int(re.search(r"VmHWM:\s*(\d+)", outcome.text)[1]) // 1024


def training(store, *settings, out="run"):
    usual = "data.name=store", f"data.path={store}", "device=cpu", "model.hidden_channels=32"
    pairs = *usual, "loader.num_workers=0", *settings
    return f"train --out {out} " + " ".join(f"--set {pair}" for pair in pairs)


def succeeds(line):
    outcome = cli(line)
    assert outcome.status == 0, outcome.text
    return outcome.text


def is_refusal(outcome, cause):
    return outcome.status == 1 and bool(re.search(f"(?ims)^Error:.*({cause})", outcome.text))


def refuses(cause, *lines):
    """Runs commands until one stops with an error, which must name the cause."""
    for line in lines:
        if (outcome := cli(line)).status != 0:
            assert is_refusal(outcome, cause), outcome.text
            return True
    return False


def result(run="run"):
    return json.loads(Path(run, "result.json").read_text())


def written(name):
    return pd.read_csv(name, keep_default_na=False)


def accuracy(name, y):
    rows = written(name)
    rows = rows[rows.id < len(y)]
    return float((rows.prediction == y[rows.id]).mean())


def pairs_of(links):
    return set(map(tuple, links.T.tolist()))
