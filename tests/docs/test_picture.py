from xml.etree import ElementTree

import torch
from torch_geometric.data import Data

import salient
from tests.docs.pages import ROOT

EDGES = [(12, 7), (31, 7), (31, 4), (25, 4), (18, 12), (4, 12), (18, 31), (40, 31), (9, 25)]


def test_the_picture_shows_a_real_batch():
    data = Data(edge_index=torch.tensor(EDGES).t(), num_nodes=41)
    (batch,) = salient.NeighborLoader(data, [2, 2], input_nodes=[7, 4], batch_size=2)
    blocks = salient.blocks(batch)
    groups = ElementTree.parse(ROOT / "docs" / "batch.svg").iterfind(".//{*}g[@id]")
    assert {group.get("id"): [int(each.text.split()[0]) for each in group] for group in groups} == {
        "num_sampled_nodes": batch.num_sampled_nodes,
        "n_id": batch.n_id.tolist(),
        "sizes": [count for block in blocks for count in block.size],
        "num_sampled_edges": batch.num_sampled_edges,
        "sources": batch.edge_index[0].tolist(),
        "targets": batch.edge_index[1].tolist(),
        "block_edges": [block.edge_index.size(1) for block in blocks],
    }
