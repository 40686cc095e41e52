"""Models as users write them, for configs to name."""

import json
import os
import signal
from pathlib import Path

import torch
from torch_geometric.nn import GCN, HeteroConv, SAGEConv

import salient


class PygLayers(torch.nn.Module):
    def __init__(
        self, in_channels, hidden_channels, num_layers, out_channels, dropout, aggr="mean"
    ):
        super().__init__()
        self.num_layers = num_layers
        widths = [in_channels, *[hidden_channels] * (num_layers - 1), out_channels]
        self.convs = torch.nn.ModuleList(
            SAGEConv(widths[depth], widths[depth + 1], aggr) for depth in range(num_layers)
        )

    def forward_layer(self, depth, x, block):
        x = self.convs[depth]((x, x[: block.size[1]]), block.edge_index, size=block.size)
        return x.relu() if depth < self.num_layers - 1 else x

    def forward(self, batch):
        x = batch.x
        for depth, block in enumerate(salient.blocks(batch)):
            x = self.forward_layer(depth, x, block)
        return x


class Hetero(torch.nn.Module):
    def __init__(self, in_channels, hidden_channels, num_layers, out_channels, dropout, metadata):
        super().__init__()
        self.inputs = torch.nn.ModuleDict(
            {key: torch.nn.Linear(width, hidden_channels) for key, width in in_channels.items()}
        )
        self.convs = torch.nn.ModuleList(
            HeteroConv({key: SAGEConv(hidden_channels, hidden_channels) for key in metadata[1]})
            for _ in range(num_layers)
        )
        self.output = torch.nn.Linear(hidden_channels, out_channels)

    def forward(self, batch):
        x = {key: linear(batch[key].x) for key, linear in self.inputs.items()}
        for conv, (edge_index, size, _) in zip(self.convs, salient.blocks(batch), strict=True):
            x = conv({key: (x[key[0]], x[key[2]][: size[key][1]]) for key in size}, edge_index)
        return self.output(x["paper"])


class Transposing(salient.nn.GraphSAGE):
    def forward(self, batch):
        return batch.x.T


class Watching:
    """Logs its batches' seeds under WATCH_FOLDER. With WATCH_SIGNAL="TERM train 5 1", it sends
    itself that signal at the fifth training batch on rank 1, in the first process to get there.
    """

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.calls = {"train": 0, "eval": 0}

    def forward(self, batch):
        mode, rank = "train" if self.training else "eval", os.environ.get("RANK", "0")
        folder = Path(os.environ.get("WATCH_FOLDER", "."))
        self.calls[mode] += 1
        with (folder / f"seen-{rank}.jsonl").open("a") as log:
            seeds = batch.n_id[: batch.batch_size].tolist()
            entry = {"mode": mode, "seeds": seeds, "is_padding": batch.is_padding}
            print(json.dumps(entry | {"threads": torch.get_num_threads()}), file=log)
        name, _, moment = os.environ.get("WATCH_SIGNAL", "").partition(" ")
        if moment == f"{mode} {self.calls[mode]} {rank}" and not (folder / "sent").exists():
            (folder / "sent").touch()
            signal.raise_signal(getattr(signal, f"SIG{name}"))
        return super().forward(batch)


class Watched(Watching, salient.nn.SAGERI):
    pass


class WatchedSAGE(Watching, salient.nn.GraphSAGE):
    pass


class Embedded(torch.nn.Module):
    """Has a lazy layer, and a sparse embedding for each node."""

    def __init__(self, in_channels, hidden_channels, num_layers, out_channels, dropout):
        super().__init__()
        self.table = torch.nn.Embedding(200, out_channels, sparse=True)
        self.linear = torch.nn.LazyLinear(out_channels)

    def forward(self, batch):
        return (self.table(batch.n_id) + self.linear(batch.x))[: batch.batch_size]


class Hiding(salient.nn.GraphSAGE):
    """Fails on an edge between the ends of a seed link."""

    def forward(self, batch):
        if self.training:
            ends = batch.n_id[batch.src_index], batch.n_id[batch.dst_pos_index]
            seeds = set(map(frozenset, torch.stack(ends, 1).tolist()))
            assert not seeds & set(map(frozenset, batch.n_id[batch.edge_index].T.tolist()))
        return super().forward(batch)


class Auditing(salient.nn.GraphSAGE):
    """Counts its batches' edges, and fails on one from a seed's future."""

    edges = 0

    def forward(self, batch):
        Auditing.edges += batch.num_edges
        seed_times = batch.seed_time[batch.batch[batch.edge_index[1]]]
        assert (batch.edge_time < seed_times).all()
        return super().forward(batch)


class Weighted(torch.nn.Module):
    """Keeps what its last call was given."""

    seen = None

    def __init__(self, in_channels, hidden_channels, num_layers, out_channels, dropout):
        super().__init__()
        self.gnn = GCN(in_channels, hidden_channels, num_layers, out_channels, cached=True)

    def forward(self, x, edge_index, edge_weight=None):
        Weighted.seen = edge_weight is not None, self
        return self.gnn(x, edge_index, edge_weight)
