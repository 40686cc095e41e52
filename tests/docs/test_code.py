"""The pages' Python runs, and their commands are ones that exist."""

import re
import shlex
from pathlib import Path

import pytest
import torch
from torch_geometric.data.lightning import LightningNodeData
from torch_geometric.nn import HeteroConv, SAGEConv

import salient
from tests.docs.pages import PAGES, ROOT, code_blocks, inline_tokens
from tests.interface.surface import COMMANDS
from tests.support import CITES, WRITES, WRITTEN, random_hetero
from tests.training.runs import cli, learnable_graph, write_config


def pages_with(language):
    pages = [page for page in PAGES if code_blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def readers_names():
    """What the pages take their reader to have."""
    data = learnable_graph()
    batch = next(iter(salient.NeighborLoader(data, [3, 3], batch_size=8)))
    sizes = {"in_channels": 6, "hidden_channels": 8, "num_layers": 2, "out_channels": 3}
    return sizes | {
        "torch": torch,
        "salient": salient,
        "NeighborLoader": salient.NeighborLoader,
        "LightningNodeData": LightningNodeData,
        "data": data,
        "hetero_data": random_hetero(),
        "train_idx": data.train_mask.nonzero().flatten(),
        "test_nodes": data.test_mask.nonzero().flatten(),
        "model": salient.nn.GraphSAGE(**sizes),
        "convs": [SAGEConv(6, 6), SAGEConv(6, 6)],
        "batch": batch,
        "x": batch.x,
    }


def heterogeneous_names():
    kinds = [CITES, WRITES, WRITTEN]
    data = random_hetero().edge_type_subgraph(kinds)
    batch = next(iter(salient.NeighborLoader(data, [3, 3], "paper", batch_size=8)))
    convs = [HeteroConv({kind: SAGEConv(3, 3) for kind in kinds}) for _ in range(2)]
    return {"hetero_convs": convs, "batch": batch, "x": batch.x_dict}


def make_readers_stores():
    salient.save(learnable_graph(), "papers")
    Path("edges.csv").write_text("src,dst\na,b\nb,c\nc,a\n")
    Path("nodes.csv").write_text("id,age,label,split\na,1,0,train\nb,2,1,train\nc,3,0,test\n")
    cli("convert", "--edges", "edges.csv", "--nodes", "nodes.csv", "data/mine")


@pages_with("python")
def test_python_runs(page, tmp_path, monkeypatch):
    if page.name in ("tutorial.md", "relational.md"):
        pytest.skip("tests/serving/test_run.py follows it from start to end")
    monkeypatch.chdir(tmp_path)
    make_readers_stores()
    names = readers_names()
    for block in code_blocks(page, "python"):
        source = block.content.replace('"/scratch"', '"scratch"')
        if not torch.cuda.is_available():
            source = source.replace('"cuda"', '"cpu"')
        if "hetero_convs" in source:
            names |= heterogeneous_names()
        if "load_run" in source:
            cli("train", write_config(tmp_path), "--out", "runs/cora-1")
        # Padded, so that a traceback shows the page's own line.
        exec(compile("\n" * (block.map[0] + 1) + source, page, "exec"), names)


@pages_with("sh")
def test_salient_accepts_the_commands(page):
    for block in code_blocks(page, "sh"):
        lines = block.content.replace("\\\n", "")
        for name, arguments in re.findall(r"(?:^|-m )salient (\w+)(.*)", lines, re.MULTILINE):
            words = shlex.split(arguments, comments=True)
            COMMANDS[name].make_context(name, list(words))
            assert all((ROOT / word).exists() for word in words if word.startswith("configs/"))


def test_make_has_the_targets():
    code = [
        token.content
        for page in PAGES
        for token in (*code_blocks(page, "sh"), *inline_tokens(page))
        if token.type in ("fence", "code_inline")
    ]
    named = set(re.findall(r"^make ([a-z-]+)", "\n".join(code), re.MULTILINE))
    targets = set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    assert {"demo", "test"} <= named <= targets
