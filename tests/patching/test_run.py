"""`salient run`, against `python`."""

import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.training.runs import cli

pytestmark = pytest.mark.slow
SCRIPTS = Path(__file__).parents[2] / "examples" / "plain_pyg"
RUN = sys.executable, "-m", "salient", "run"


def run(*words, folder=None):
    return subprocess.run(
        list(map(str, words)), capture_output=True, text=True, cwd=folder, check=False
    )


def written(folder, source):
    (folder / "lib").mkdir()
    (folder / "lib" / "beside.py").write_text("NAME = 'beside'\n")
    (folder / "lib" / "script.py").write_text(textwrap.dedent(source))
    return "lib/script.py"


ENDINGS = {
    "a status": ("sys.exit(7)", 7),
    "an error": ("def fail():\n    raise ValueError('mine')\nfail()", 1),
    "Ctrl-C": ("os.kill(os.getpid(), signal.SIGINT); time.sleep(30)", -signal.SIGINT),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_script_runs_as_under_python(ending, tmp_path):
    source = """
        import atexit, os, pickle, signal, sys, time, beside
        class Mine: ...
        atexit.register(lambda: print(len(pickle.dumps(Mine()))))
        print(__name__, __file__, sys.argv, sys.path[0], beside.NAME)
        signal.signal(signal.SIGINT, signal.default_int_handler)
    """
    script = written(tmp_path, textwrap.dedent(source) + ENDINGS[ending][0])
    words = script, "--help", "--no-models", "--", "-x", ""
    ours, plain = (run(*start, *words, folder=tmp_path) for start in (RUN, [sys.executable]))
    assert (ours.returncode, ours.stdout) == (plain.returncode, plain.stdout)
    assert ours.returncode == ENDINGS[ending][1]
    assert ours.stderr.startswith(plain.stderr)
    assert ours.stderr.removeprefix(plain.stderr).startswith("salient met no loader")


def test_a_spawned_process_is_patched_too(tmp_path):
    source = """
        import torch, torch.multiprocessing
        from torch_geometric.data import Data
        from torch_geometric.loader import NeighborLoader
        from torch_geometric.nn import SAGEConv

        def work(rank):
            data = Data(x=torch.ones(2, 1), edge_index=torch.eye(2).long())
            print(type(NeighborLoader(data, [1])).__module__)
            print(type(SAGEConv(1, 1)(data.x, data.edge_index)).__name__)

        if __name__ == "__main__":
            torch.multiprocessing.spawn(work)
    """
    done = run(*RUN, "--no-models", written(tmp_path, source), folder=tmp_path)
    assert done.stdout.split() == ["salient.loader.node_loader", "Tensor"], done.stderr
    assert "replaced" in done.stderr
    assert "met no loader" not in done.stderr


def test_a_missing_script_is_named():
    with pytest.raises(FileNotFoundError, match=r"no script named absent\.py"):
        cli("run", "absent.py")


@pytest.mark.parametrize("name", ["blocks", "saint", "clusters", "relational"])
def test_an_unedited_script_learns(name, tmp_path):
    done = run(*RUN, SCRIPTS / f"{name}.py", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split()[-1]) > 0.85
    assert "replaced" in done.stderr
    assert "accelerated" in done.stderr
    assert "fell back" not in done.stderr
