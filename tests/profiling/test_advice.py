"""Whatever the profiler advises, the trainer must accept."""

from dataclasses import replace

import pytest
import torch
from torch_geometric.data import HeteroData

from salient.profiling.advice import advise
from salient.profiling.diagnosis import Bottleneck
from salient.profiling.workbench import Workbench
from salient.training.config_file import load_config
from tests.profiling.given import GB, summary
from tests.training.link_graphs import film_config
from tests.training.runs import USER_MODELS, learnable_graph, write_config


def with_attributes(folder):
    data = learnable_graph()
    data.time, data.weight = torch.arange(data.num_nodes), torch.rand(data.num_edges)
    return write_config(folder, data)


def with_types(folder):
    papers, data = learnable_graph().to_dict(), HeteroData()
    data["paper", "cites", "paper"].edge_index = papers.pop("edge_index")
    data["paper"].update(papers)
    return write_config(folder, data)


RUNS = {
    "plain": (write_config, [], {"train.capture=true", "loader.sample_on=device"}),
    "links": (lambda _: film_config(), ["train.task=link"], set()),
    "timed": (with_attributes, ["loader.time_attr=time"], set()),
    "weighted": (with_attributes, ["loader.weight_attr=weight"], set()),
    "all neighbours": (write_config, ["loader.fanout=[-1,2]"], set()),
    "types": (with_types, [], {"loader.sample_on=device"}),
    "embeddings": (write_config, ["model.embed=true"], {"loader.sample_on=device"}),
    "own model": (
        write_config,
        [f"model.name={USER_MODELS}:PygLayers"],
        {"loader.sample_on=device"},
    ),
}


@pytest.mark.parametrize("run", RUNS)
def test_the_trainer_accepts_all_advice(interpreter, tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    make, changes, offloads = RUNS[run]
    path, bench = make(tmp_path), Workbench()
    situation = replace(bench.situation(load_config(path, changes), GB), free_device_bytes=GB)
    measured = summary(1, 2, bytes_sliced=1)
    advised = {a.change for kind in Bottleneck for a in advise(kind, measured, situation)}
    assert advised & RUNS["plain"][2] == offloads
    for change in sorted(advised):
        if "NEW" not in change:  # That is a store which is still to be converted.
            assert len(
                bench.trainer(load_config(path, [*changes, *change.split()])).training_loader
            )
    bench.close()
