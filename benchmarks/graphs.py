"""The graphs that the benchmarks run on."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from benchmarks.harness import Settings
from salient.catalogue.synthetic import GraphRecipe, generate

FANOUT = [15, 10, 5]
BATCH_SIZE = 1024

_MAG_NODES = {"paper": 736_389, "author": 1_134_649, "institution": 8_740, "field": 59_965}
_MAG_EDGES = {
    ("author", "affiliated_with", "institution"): 1_043_998,
    ("author", "writes", "paper"): 7_145_660,
    ("paper", "cites", "paper"): 5_416_271,
    ("paper", "has_topic", "field"): 7_505_078,
}
_SAVED_ARRAYS = ("x", "y", "edge_index", "train_mask", "val_mask", "test_mask")


def yardstick_recipe(scale: float) -> GraphRecipe:
    """ogbn-products' counts of nodes, edges, features, classes and training nodes."""
    return GraphRecipe(
        num_nodes=int(2_449_029 * scale),
        num_links=int(61_859_140 * scale),
        num_features=100,
        num_classes=47,
        community_size=min(4096, int(2_449_029 * scale) // 4),
        mixing=0.1,
        signal=0.15,
        num_train=int(196_615 * scale),
    )


def yardstick_file(settings: Settings) -> Path:
    return _generated_file("yardstick", yardstick_recipe(settings.scale), settings)


def like_papers_file(settings: Settings) -> Path:
    """The graph has ogbn-papers100M's seeds, mean degree, features and classes, on a fiftieth of
    its nodes. All of them would take longer to generate than `make gpu-check` may run."""
    nodes, links, train = (
        int(count * settings.scale) for count in (2_221_199, 32_313_717, 1_207_179)
    )
    recipe = GraphRecipe(nodes, links, 128, 172, min(4096, nodes // 4), 0.1, 0.15, train)
    return _generated_file("like-papers", recipe, settings)


def yardstick(settings: Settings) -> Data:
    """Generated once, and then read into NumPy's memory. Its edges are sorted by target."""
    return read(yardstick_file(settings))


def read(path: Path) -> Data:
    with np.load(path) as file:
        return Data(**{name: torch.from_numpy(file[name]) for name in _SAVED_ARRAYS})


def _generated_file(name: str, recipe: GraphRecipe, settings: Settings) -> Path:
    path = settings.work / f"{name}-{settings.scale:g}.npz"
    if not path.exists():
        print(f"Generating {path}", flush=True)
        data = generate(recipe)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial.npz")
        np.savez(partial, **{name: data[name].numpy() for name in _SAVED_ARRAYS})
        partial.rename(path)
    return path


def some_seeds(data: Data, settings: Settings) -> Tensor:
    """Enough of the training nodes for one timed pass."""
    return shuffled(data.train_mask.nonzero().flatten())[: settings.batches * BATCH_SIZE]


def shuffled(tensor: Tensor) -> Tensor:
    """Along its last axis."""
    return tensor[..., torch.from_numpy(np.random.default_rng(0).permutation(tensor.size(-1)))]


def topology_of(data: Data) -> Data:
    return Data(edge_index=data.edge_index, num_nodes=data.num_nodes)


def mag_shaped(scale: float) -> HeteroData:
    """ogbn-mag's types and counts, with skewed degrees, reverse types and sorted edges."""
    random = np.random.default_rng(0)
    data = HeteroData()
    for name, count in _MAG_NODES.items():
        data[name].num_nodes = int(count * scale)

    def endpoints(name: str, count: int) -> Tensor:
        appeal = random.lognormal(sigma=1.2, size=data[name].num_nodes)
        degrees = random.multinomial(count, appeal / appeal.sum())
        return torch.from_numpy(random.permutation(np.repeat(np.arange(len(appeal)), degrees)))

    for (source, relation, target), count in _MAG_EDGES.items():
        edges = torch.stack([endpoints(end, int(count * scale)) for end in (source, target)])
        if source == target:
            data[source, relation, target].edge_index = torch.cat([edges, edges.flip(0)], dim=1)
        else:
            data[source, relation, target].edge_index = edges
            data[target, f"rev_{relation}", source].edge_index = edges.flip(0)
    for store in data.edge_stores:
        store.edge_index = store.edge_index[:, store.edge_index[1].argsort()]
    return data
