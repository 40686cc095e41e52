"""Your own training loop on many devices: torchrun --nproc-per-node 2 examples/ddp.py STORE

STORE is a folder from `salient convert` or `salient.save`. All ranks map the same pages of it.
"""

import os
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel

import salient


def main(store: str) -> None:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    graph = salient.load(store)
    loader = salient.NeighborLoader(
        graph,
        [15, 10],
        graph.split["train"],
        batch_size=256,
        shuffle=True,
        shard=True,
        device=device,
    )
    model = salient.nn.GraphSAGE(graph.x.shape[1], 128, 2, graph.num_classes, dropout=0.2)
    replica = DistributedDataParallel(model.to(device))
    optimizer = torch.optim.Adam(replica.parameters(), lr=0.01)

    for _ in range(10):
        for batch in loader:
            optimizer.zero_grad()
            loss = F.cross_entropy(replica(batch), batch.y[: batch.batch_size])
            # A filler batch keeps this rank in step with the others, and must count for nothing.
            (loss * (not batch.is_padding)).backward()
            optimizer.step()

    test = graph.split["test"]
    logits = salient.infer(model, graph, input_nodes=test, exact=True, shard=True)
    if dist.get_rank() == 0:
        print(f"Test accuracy: {(logits.argmax(1) == graph.y[test]).float().mean():.2%}")


if __name__ == "__main__":
    main(sys.argv[1])
    dist.destroy_process_group()  # Freeing DDP after its group can hang, so this comes last.
