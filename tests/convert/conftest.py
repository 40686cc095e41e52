import shlex

import pytest

import salient
from salient.convert import builder
from tests.convert.support import run


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["ample", "scarce"])
def any_memory(request, monkeypatch):
    """With scarce memory, even a small graph takes many blocks and many sorted runs."""
    if request.param == "scarce":
        monkeypatch.setattr(builder, "working_memory", lambda _: 20_000)


@pytest.fixture
def converted():
    """Runs `salient convert` with the arguments in a string, and loads the store."""

    def converted(arguments, store="store"):
        run("convert", *shlex.split(arguments), "--overwrite", store)
        return salient.load(store)

    return converted


@pytest.fixture
def convert(tmp_path):
    """Converts the given contents of an edge file and a node file, and loads the store."""

    def convert(edges, *flags, nodes=None):
        arguments = []
        for name, content in (("edges", edges), ("nodes", nodes)):
            path = content
            if isinstance(content, str | bytes):
                path = tmp_path / f"{name}.csv"
                path.write_bytes(content.encode() if isinstance(content, str) else content)
            arguments += [] if path is None else [f"--{name}", path]
        run("convert", *arguments, *flags, "--overwrite", tmp_path / "store")
        return salient.load(tmp_path / "store")

    return convert
