"""Small graphs, and comparing an accelerated model with its plain twin."""

import copy

import torch
from torch.testing import assert_close
from torch_geometric.data import Data, HeteroData

import salient

WIDTH, EDGE_WIDTH, RELATIONS, SEEDS = 8, 3, 3, 6


def random_graph(nodes=1500, edges=9000, seed=0):
    """It has self-loops, repeated edges, a hub, and nodes that no edge reaches."""
    random = torch.Generator().manual_seed(seed)
    edge_index = torch.randint(nodes, (2, edges), generator=random)
    edge_index[1] %= nodes - nodes // 50
    edge_index[0, ::20] = edge_index[1, ::20]
    edge_index[:, 1::40] = edge_index[:, 2::40]
    edge_index[0, 3::25] = 7
    return Data(
        x=torch.randn(nodes, WIDTH, generator=random),
        pos=torch.randn(nodes, 3, generator=random),
        edge_index=edge_index,
        edge_weight=torch.rand(edges, generator=random) + 0.1,
        edge_attr=torch.rand(edges, EDGE_WIDTH, generator=random),
        edge_type=torch.randint(RELATIONS, (edges,), generator=random),
    )


def typed_graph():
    random = torch.Generator().manual_seed(0)
    data, counts = HeteroData(), {"paper": 900, "author": 700, "venue": 30}
    for key, count in counts.items():
        data[key].x = torch.randn(count, WIDTH, generator=random)
    for source, target, count in [
        ("paper", "paper", 4000),
        ("author", "paper", 3000),
        ("paper", "author", 3000),
        ("venue", "paper", 900),
        ("paper", "venue", 0),
    ]:
        ends = [torch.randint(counts[key], (count,), generator=random) for key in (source, target)]
        data[source, "to", target].edge_index = torch.stack(ends)
    return data


def first_batch(data=None, fanout=(4, 3, 3), **options):
    data = random_graph() if data is None else data
    return next(
        iter(salient.NeighborLoader(data, list(fanout), batch_size=SEEDS, seed=0, **options))
    )


def shuffled(batch):
    """The same graph with its edges in another order, and all nodes but the seeds renumbered."""
    batch, count = copy.copy(batch), batch.num_nodes
    nodes = torch.cat([torch.arange(SEEDS), SEEDS + torch.randperm(count - SEEDS)])
    edges = torch.randperm(batch.num_edges)
    batch.edge_index = nodes.argsort()[batch.edge_index[:, edges]]
    for name in {"x", "pos", "n_id"} & set(batch.keys()):
        batch[name] = batch[name][nodes]
    for name in ("edge_weight", "edge_attr", "edge_type"):
        batch[name] = batch[name][edges]
    return batch


def twins(model, device="cpu", **options):
    fast = salient.accelerate(copy.deepcopy(model), **options)
    return model.to(device), fast.to(device)


def outcome(model, run):
    """The output, every parameter's gradient, and the buffers after the step."""
    model.zero_grad()
    out = run(model)
    if out.requires_grad:
        (
            out * torch.linspace(-1, 2, out.numel(), device=out.device).view(out.shape)
        ).sum().backward()
    gradients = {name: weight.grad for name, weight in model.named_parameters()}
    return out.detach(), gradients, dict(model.named_buffers())


def assert_same(model, run, tolerance=2e-4, **options):
    """Returns the accelerated twin. Gradients are judged by the size of the largest."""
    plain, fast = twins(model, **options)
    (out, gradients, buffers), expected = outcome(fast, run), outcome(plain, run)
    assert type(out) is torch.Tensor
    assert_close(out, expected[0], rtol=tolerance, atol=tolerance * scale_of([expected[0]]))
    scale = scale_of([grad for grad in expected[1].values() if grad is not None])
    assert_close(gradients, expected[1], rtol=tolerance, atol=tolerance * scale)
    assert_close(buffers, expected[2], rtol=tolerance, atol=tolerance)
    return fast


def scale_of(tensors):
    sizes = [
        float(a.to_dense().abs().max()) for a in tensors if a.numel() and a.is_floating_point()
    ]
    return max([*sizes, 1e-3])


def computed_rows(model):
    return [layer.computed_rows for layer in salient.explain(model).layers]


def rows_by_layer(batch, layers=None):
    """What each layer must compute for the seeds, if the loader's hops are its own."""
    ends = torch.tensor(batch.num_sampled_nodes).cumsum(0).tolist()
    return ends[: layers or len(ends) - 1][::-1]


def on_seeds(batch, *names):
    return lambda model: model(batch.x, batch.edge_index, *(batch[name] for name in names))[:SEEDS]
