"""Jobs with the environment that torchrun gives its ranks, but without torchrun.

Importing torch and PyG takes a rank longer than its work, so these are forked from a server that
has done it. Tests of what torchrun itself does, such as restarts, use the real one.
"""

import multiprocessing
import os
import random
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch.distributed import TCPStore

from salient.training import run_folder
from tests.training.runs import JOB_ENVIRONMENT, JOB_SECONDS

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["salient.cli.main"])


def run_ranks(machines, *words, status=0, **environment):
    """What all ranks of `python WORDS` print.

    `machines` is a number of ranks, or a list with one for each machine. Those of a list run in
    the folders machine-0, machine-1 and so on.
    """
    if isinstance(machines, int):
        counts = {Path.cwd(): machines}
    else:
        counts = {Path.cwd() / f"machine-{number}": count for number, count in enumerate(machines)}
    places = [(folder, local) for folder, count in counts.items() for local in range(count)]
    # As under torchrun. In rank 0, the store could close while others join a script's next job.
    store = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    job = {"WORLD_SIZE": len(places), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": store.port}
    job["TORCHELASTIC_USE_AGENT_STORE"] = True
    job = dict(os.environ) | JOB_ENVIRONMENT | job | environment
    processes = []
    with tempfile.NamedTemporaryFile("r") as log:
        try:
            for rank, (folder, local) in enumerate(places):
                folder.mkdir(exist_ok=True)
                own = job | {"RANK": rank, "LOCAL_RANK": local, "LOCAL_WORLD_SIZE": counts[folder]}
                process = _SERVER.Process(target=_be_rank, args=(words, folder, own, log.name))
                process.start()
                processes.append(process)
            for process in processes:
                process.join(JOB_SECONDS)
                assert process.exitcode == status, log.read()
        finally:
            for process in processes:
                process.kill()
        return log.read()


def _be_rank(words, folder, environment, log):
    os.chdir(folder)
    os.environ.update({name: str(value) for name, value in environment.items()})
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(descriptor, stream.fileno())
    # Real ranks do not agree on these by themselves.
    for reseed in (random.seed, np.random.seed, torch.seed):
        reseed()
    run_folder.plot_curves = lambda *_: None  # Drawing would take most of the time.
    is_module = words[0] == "-m"
    sys.argv = list(map(str, words[is_module:]))
    (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
