"""Predicts which movies a user rates next, from the ratings made before that moment.

usage: python examples/temporal_links.py FOLDER

FOLDER holds ratings.csv of MovieLens (ml-latest-small; GroupLens, Harper and Konstan 2015).
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.nn import GraphSAGE, to_hetero

from salient import LinkNeighborLoader

RATES = ("user", "rates", "movie")
WIDTH = 32


def read_ratings(folder: Path) -> HeteroData:
    columns = {"delimiter": ",", "skiprows": 1, "usecols": (0, 1, 3)}
    rows = torch.from_numpy(np.loadtxt(folder / "ratings.csv", np.int64, **columns))
    users, movies, times = rows[rows[:, 2].argsort()].T
    links = torch.stack([ids.unique(return_inverse=True)[1] for ids in (users, movies)])
    data = HeteroData()
    data["user"].num_nodes, data["movie"].num_nodes = (links.amax(1) + 1).tolist()
    data[RATES].update({"edge_index": links, "time": times})
    data["movie", "rev_rates", "user"].update({"edge_index": links.flip(0), "time": times})
    return data


class Recommender(torch.nn.Module):
    """Users have no embedding: all that is known of one is what they rated before."""

    def __init__(self, data: HeteroData) -> None:
        super().__init__()
        self.movies = torch.nn.Embedding(data["movie"].num_nodes, WIDTH)
        torch.nn.init.normal_(self.movies.weight, std=0.1)
        self.gnn = to_hetero(GraphSAGE(WIDTH, WIDTH, num_layers=2), data.metadata())

    def forward(self, batch: HeteroData) -> Tensor:
        """By how much each rated movie outscores its negative."""
        users, movies = batch["user"], batch["movie"]
        x = {"user": torch.ones(users.num_nodes, WIDTH), "movie": self.movies(movies.n_id)}
        out = self.gnn(x, batch.edge_index_dict)
        difference = out["movie"][movies.dst_pos_index] - out["movie"][movies.dst_neg_index]
        return (out["user"][users.src_index] * difference).sum(1)


def make_loader(data: HeteroData, part: slice, shuffle: bool) -> LinkNeighborLoader:
    return LinkNeighborLoader(
        data,
        [5, 3],
        edge_label_index=(RATES, data[RATES].edge_index[:, part]),
        edge_label_time=data[RATES].time[part],
        time_attr="time",
        temporal_strategy="last",
        strict_time=True,  # The rating to predict, and all made with it, stay out of sight.
        neg_sampling="triplet",
        filter_negatives=True,  # A negative is a movie that the user never rated.
        batch_size=512,
        shuffle=shuffle,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=2)
    arguments = parser.parse_args()
    torch.manual_seed(0)

    data = read_ratings(arguments.folder)
    cut = int(0.8 * data[RATES].num_edges)
    train_loader = make_loader(data, slice(cut), shuffle=True)
    test_loader = make_loader(data, slice(cut, None), shuffle=False)
    model = Recommender(data)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(arguments.epochs):
        for batch in train_loader:
            optimizer.zero_grad()
            F.softplus(-model(batch)).mean().backward()
            optimizer.step()
        with torch.no_grad():
            margins = torch.cat([model(batch) for batch in test_loader])
        print(f"Later ratings ranked above a negative: {(margins > 0).float().mean():.3f}")


if __name__ == "__main__":
    main()
