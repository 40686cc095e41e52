"""GraphSAGE on a dataset in the layout of ogbn-products, as an ordinary PyG script.

    python examples/ogbn_products.py dataset/ogbn_products
    torchrun --nproc-per-node 2 examples/ogbn_products.py dataset/ogbn_products

Two lines differ from plain PyG: the import of NeighborLoader, and the call of accelerate.
"""

import argparse
import os
from pathlib import Path

import pandas as pd
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from torch_geometric.utils import to_undirected

from salient import NeighborLoader, accelerate  # Was: from torch_geometric.loader import ...

SPLITS = ("train", "valid", "test")


def convert(root: Path, cache: Path) -> None:
    """Reads OGB's text files once, so that later runs can map the tensors."""

    def read(path: Path, dtype: str) -> Tensor:
        return torch.tensor(pd.read_csv(path, header=None, dtype=dtype).to_numpy()).contiguous()

    x, edges = read(root / "raw/node-feat.csv.gz", "float32"), read(root / "raw/edge.csv.gz", "int")
    tensors = {
        "x": x,
        "y": read(root / "raw/node-label.csv.gz", "int").flatten(),
        "edge_index": to_undirected(edges.T, num_nodes=len(x)).flip(0),  # Sorted by target.
    }
    for split in SPLITS:
        tensors[split] = read(next(root.glob(f"split/*/{split}.csv.gz")), "int").flatten()
    torch.save(tensors, cache.with_suffix(".partial"))
    cache.with_suffix(".partial").rename(cache)


def score(out: Tensor, y: Tensor) -> float:
    """The accuracy, or with two classes the area under the ROC curve."""
    if out.size(1) > 2:
        return (out.argmax(1) == y).float().mean().item()
    margins = out[:, 1] - out[:, 0]
    beaten = torch.searchsorted(margins[y == 0].sort().values, margins[y == 1])
    return (beaten.float().mean() / (y == 0).sum()).item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("root", type=Path, help="the folder that holds raw/ and split/")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--fanout", type=int, nargs="+", default=[15, 10, 5])
    parser.add_argument("--hidden", type=int, default=256)
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    device = torch.device("cpu")
    if torch.cuda.is_available():
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))))
    if ranks > 1:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    torch.manual_seed(args.seed + rank)

    cache = args.root / "tensors.pt"
    if rank == 0 and not cache.exists():
        convert(args.root, cache)
    if ranks > 1:
        dist.barrier()
    tensors = torch.load(cache, mmap=True)
    data = Data(x=tensors["x"], y=tensors["y"], edge_index=tensors["edge_index"])
    # Every rank must take the same number of training steps.
    tensors["train"] = tensors["train"][: len(tensors["train"]) // ranks * ranks]
    loaders = {
        split: NeighborLoader(
            data,
            args.fanout,
            input_nodes=tensors[split][rank::ranks],
            batch_size=args.batch_size,
            shuffle=split == "train",
            num_workers=args.workers,
            is_sorted=True,
        )
        for split in SPLITS
    }

    classes = int(data.y.max()) + 1
    model = GraphSAGE(data.num_features, args.hidden, len(args.fanout), classes, 0.5).to(device)
    model = accelerate(model)  # Was not there.
    replica = DistributedDataParallel(model) if ranks > 1 else model
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)

    @torch.no_grad()
    def evaluate(split: str) -> float:
        model.eval()
        results = []
        for batch in loaders[split]:
            out = model(batch.x.to(device), batch.edge_index.to(device))[: batch.batch_size]
            results.append((out.to("cpu", copy=True), batch.y[: batch.batch_size].clone()))
        if ranks > 1:
            dist.all_gather_object(by_rank := [[]] * ranks, results)
            results = [result for own in by_rank for result in own]
        return score(*map(torch.cat, zip(*results, strict=True)))

    for epoch in range(1, args.epochs + 1):
        model.train()
        for batch in loaders["train"]:
            batch = batch.to(device)
            optimizer.zero_grad()
            out = replica(batch.x, batch.edge_index)[: batch.batch_size]
            loss = F.cross_entropy(out, batch.y[: batch.batch_size])
            loss.backward()
            optimizer.step()
        valid = evaluate("valid")
        if rank == 0:
            print(
                f"Epoch {epoch}: loss {loss.item():.3f}, validation score {valid:.4f}", flush=True
            )
    test = evaluate("test")
    if rank == 0:
        print(f"Test score: {test:.4f}")


if __name__ == "__main__":
    main()
    if dist.is_initialized():  # Freeing DDP after its group can hang, so this comes last.
        dist.destroy_process_group()
