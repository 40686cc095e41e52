"""What the loaders of `salient.loader` have in common, and their batches beside PyG's."""

import copy
import inspect
import pickle
import sys

import pytest
import torch
import torch_geometric.loader as pyg
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.utils import coalesce, subgraph, to_torch_csr_tensor

import salient
from salient import loader as ours
from tests.modes import OTHER_LOADERS
from tests.support import assert_same_batch, assert_same_batches, random_graph, random_hetero

every_loader = pytest.mark.parametrize("name", OTHER_LOADERS)


def distinct_edges():
    data = random_graph()
    edges, (attributes, weights) = coalesce(data.edge_index, [data.edge_attr, data.edge_weight])
    return Data(data.x, edges, attributes, data.y, edge_weight=weights, name="a graph")


def make(name, **options):
    return OTHER_LOADERS[name](random_graph(), None, **{"seed": 5} | options)


@pytest.mark.parametrize("name", ours.__all__)
def test_a_class_is_pygs_with_its_positional_arguments(name):
    def positional(kind):
        parameters = inspect.signature(kind.__init__).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    assert issubclass(getattr(ours, name), getattr(pyg, name))
    assert positional(getattr(ours, name)) == positional(getattr(pyg, name))


def test_every_other_name_of_pygs_is_its_own_class():
    for name in set(pyg.__all__) - set(ours.__all__):
        assert getattr(ours, name) is getattr(pyg, name)
    with pytest.raises(AttributeError, match="no attribute 'Missing'"):
        ours.Missing  # noqa: B018


@every_loader
def test_a_seed_decides_the_batches_whatever_the_threads_and_the_device(name):
    expected = list(make(name, num_workers=0))
    assert_same_batches(loader := make(name, num_workers=3), expected)
    assert (loader.stats.batches, loader.stats.edges > 0) == (len(expected), True)
    assert_same_batches(make(name, device="cpu"), expected)
    with pytest.raises(AssertionError):
        assert_same_batches(loader, expected)


@every_loader
def test_batches_cross_to_a_simulated_device(name, simulated):
    loader = make(name, device="cuda")
    assert len(list(loader)) == len(loader)
    assert loader.stats.bytes_copied > 0


@pytest.mark.gpu
@every_loader
def test_batches_arrive_on_a_gpu(name):
    for batch, expected in zip(make(name, device="cuda"), make(name), strict=True):
        assert all(store.edge_index.is_cuda for store in batch.edge_stores)
        assert_same_batch(batch.cpu(), expected)


@every_loader
def test_a_state_or_a_pickle_carries_on(name):
    loader, resumed = make(name), make(name, seed=6)
    epoch = iter(loader)
    next(epoch)
    resumed.load_state_dict(loader.state_dict())
    assert_same_batches(resumed, epoch)
    if name != "layers":  # Its transform here is a local function.
        assert_same_batches(pickle.loads(pickle.dumps(loader)), loader)


@every_loader
def test_ranks_take_equally_many_steps(name):
    counts = [len(list(make(name, shard=(rank, 2)))) for rank in range(2)]
    assert counts == [-(-len(make(name)) // 2)] * 2


def test_a_pickle_of_a_later_format_is_refused():
    state = (loader := make("walks")).__getstate__()
    with pytest.raises(ValueError, match="pickled in format 99"):
        copy.copy(loader).__setstate__(state | {"version": 99})


# The older NeighborSampler.


def test_each_block_has_the_edges_into_every_node_so_far():
    data = random_graph()
    degrees = data.edge_index[1].bincount(minlength=60)
    loader = ours.NeighborSampler(data.edge_index, [3, -1, 2], data.y % 2 == 0, batch_size=8)
    assert (len(loader), repr(loader)) == (4, "NeighborSampler(sizes=[3, -1, 2])")
    for count, n_id, adjs in loader:
        assert len(n_id.unique()) == len(n_id) == adjs[0].size[0]
        for (edges, e_id, size), fanout in zip(adjs[::-1], [3, 999, 2], strict=True):
            assert size[1] == count
            assert edges.is_contiguous()
            assert torch.equal(n_id[edges], data.edge_index[:, e_id])
            drawn = edges[1].bincount(minlength=count)
            assert torch.equal(drawn, degrees[n_id[:count]].clamp(max=fanout))
            count = size[0]


@pytest.mark.parametrize("return_e_id", [True, False])
@pytest.mark.parametrize("form", ["edge_index", "adj_t", "adj_t with values"])
def test_the_older_sampler_gives_pygs_blocks(peer, form, return_e_id):
    data = distinct_edges()
    edges = data.edge_index
    if form != "edge_index":
        edges = ToSparseTensor("edge_weight" if "values" in form else None)(data).adj_t
    options = {"sizes": [-1, -1], "batch_size": 7, "num_nodes": 60, "return_e_id": return_e_id}
    loaders = [module.NeighborSampler(edges, **options) for module in (ours, peer)]
    assert loaders[0].adj_t == loaders[1].adj_t
    for (count, n_id, adjs), expected in zip(*loaders, strict=True):
        assert (count, n_id.tolist()) == (expected[0], expected[1].tolist())
        for adj, theirs in zip(adjs, expected[2], strict=True):
            assert (type(adj), tuple(adj.size)) == (type(theirs), tuple(theirs.size))
            assert torch.as_tensor(adj[0] == theirs[0]).all()
            assert adj.e_id is theirs.e_id or torch.equal(adj.e_id, theirs.e_id)


@pytest.mark.filterwarnings("ignore:.*[Ss]parse")
def test_the_older_sampler_takes_torchs_matrices():
    data = distinct_edges()
    adj_t = to_torch_csr_tensor(data.edge_index.flip(0), data.edge_weight, 60)
    count, n_id, (block, _, size) = ours.NeighborSampler(adj_t, [-1]).sample([8, 3])
    assert (count, size) == (2, (len(n_id), 2))
    assert torch.equal(block.to_dense(), adj_t.to_dense()[[8, 3]][:, n_id])


def test_a_subclass_may_turn_edges_into_seeds():
    class Links(ours.NeighborSampler):
        def sample(self, positions):
            rows, columns, _ = self.adj_t.coo()
            nodes = torch.cat([rows[positions], columns[positions]])
            return nodes, super().sample(nodes), super().sample(nodes)

    data = random_graph()
    loaders = [
        Links(data.edge_index, [1], torch.arange(300), 60, batch_size=100, seed=1) for _ in "ab"
    ]
    seen = []
    for (nodes, first, second), again in zip(*loaders, strict=True):
        seen += nodes.view(2, -1).flip(0).T.tolist()
        assert torch.equal(first[1][: first[0]], nodes)
        assert torch.equal(first[2].e_id, again[1][2].e_id)
        assert not torch.equal(first[2].e_id, second[2].e_id)
    assert sorted(seen) == sorted(data.edge_index.T.tolist())
    assert (loaders[0].stats.batches, loaders[0].adj_t.sparse_size(0)) == (3, 60)


def test_the_other_neighbor_sampler_points_to_the_older_one():
    for call in ({"sizes": [2], "node_idx": None}, {"num_neighbors": [2]}):
        with pytest.raises(TypeError, match=r"salient\.loader\.NeighborSampler"):
            salient.NeighborSampler(random_graph().edge_index, **call)


@pytest.mark.filterwarnings("ignore:.*[Ss]parse")
def test_the_rows_of_a_wide_matrix_are_the_default_seeds():
    loader = ours.NeighborSampler(torch.ones(3, 7).to_sparse_csr(), [-1], batch_size=9)
    assert [count for count, _, _ in loader] == [3]


def test_the_dataset_and_collate_fn_deal_in_node_ids():
    data, seeds = distinct_edges(), [40, 7, 59]
    older = ours.NeighborSampler(data.edge_index, [2], seeds)
    shadow = ours.ShaDowKHopSampler(data, 1, 2, seeds)
    assert list(older.dataset) == list(shadow.dataset) == seeds
    assert older.collate_fn([59, 7])[1][:2].tolist() == [59, 7]
    assert shadow.collate_fn([59, 7]).y.tolist() == [59, 7]


def test_each_loaders_matrix_has_the_edges_ids():
    data = random_graph()
    sources, targets, ids = ours.GraphSAINTNodeSampler(data, 5).adj.coo()
    assert torch.equal(data.edge_index[:, ids], torch.stack([sources, targets]))
    offsets, sources, ids = ours.ShaDowKHopSampler(data, 1, 2).adj_t.csr()
    targets = torch.repeat_interleave(offsets.diff())
    assert torch.equal(data.edge_index[:, ids], torch.stack([sources, targets]))


def test_an_assignment_that_would_be_ignored_is_refused():
    with pytest.raises(AttributeError, match="num_steps cannot be changed"):
        make("walks").num_steps = 9


# GraphSAINT.


@pytest.mark.filterwarnings("ignore:As in PyG, data")
def test_saint_slices_tensors_along_their_first_axis_whatever_their_names():
    data = distinct_edges()
    data.pair_index, data.edge_label_index = data.y.repeat(2, 1).T, data.edge_index
    (batch,) = ours.GraphSAINTNodeSampler(data, 20)
    assert torch.equal(batch.pair_index[:, 0], batch.y)
    assert batch.edge_label_index is data.edge_label_index


@pytest.mark.parametrize("name", ["walks", "saint_nodes", "saint_edges"])
def test_a_saint_batch_is_the_subgraph_of_its_nodes(name):
    data = random_graph().update({"name": ["as long as the nodes"] * 60})
    for batch in OTHER_LOADERS[name](data, None, sample_coverage=2, log=False):
        assert set(batch.keys()) == {*data.keys(), "num_nodes", "node_norm", "edge_norm"}
        assert batch.y.diff().min() > 0
        assert batch.name is data.name
        edges, weights = subgraph(batch.y, data.edge_index, data.edge_weight, relabel_nodes=True)
        expected = sorted(zip(*edges.tolist(), weights.tolist(), strict=True))
        assert batch.edge_index.T.tolist() == [list(edge[:2]) for edge in expected]
        assert (
            sorted(zip(*batch.edge_index.tolist(), batch.edge_weight.tolist(), strict=True))
            == expected
        )
        assert torch.equal(batch.x, data.x[batch.y])


@pytest.mark.slow
def test_saints_norms_are_pygs(peer):
    options = {"batch_size": 12, "walk_length": 2, "num_steps": 500, "log": False}
    edges = torch.stack([torch.arange(20).repeat(2), torch.randint(12, (40,))])
    data = Data(edge_index=coalesce(edges), num_nodes=20)
    loaders = [
        m.GraphSAINTRandomWalkSampler(data, sample_coverage=3000, **options) for m in (ours, peer)
    ]
    for name in ("node_norm", "edge_norm"):
        torch.testing.assert_close(*(getattr(a, name) for a in loaders), rtol=0.15, atol=0)


def test_saints_norms_are_kept_and_leave_the_batches_alone(tmp_path):
    options = {"sample_coverage": 3, "save_dir": tmp_path / "new", "log": False}
    first, second = make("walks", **options), make("walks", seed=9, **options)
    assert torch.equal(first.edge_norm, second.edge_norm)
    assert [a.y.tolist() for a in first] == [a.y.tolist() for a in make("walks")]
    with pytest.raises(ValueError, match="norms of a graph with 60 nodes"):
        OTHER_LOADERS["walks"](random_graph(70), None, **options)


def test_a_method_that_would_never_be_called_is_refused():
    class Mine(ours.GraphSAINTNodeSampler):
        def _sample_nodes(self, batch_size): ...

    with pytest.raises(TypeError, match="Mine overrides _sample_nodes"):
        Mine(random_graph(), 5)


# Cluster-GCN.


@pytest.mark.parametrize("sparse_format", ["csr", "csc"])
def test_clusters_give_pygs_batches(sparse_format):
    data = distinct_edges().update({"num_nodes": 60})
    clusters = ours.ClusterData(data, 7, log=False, sparse_format=sparse_format)
    options = {"batch_sampler": [[3], [5, 0, 2], [6, 1, 4]]}
    assert_same_batches(*(module.ClusterLoader(clusters, **options) for module in (ours, pyg)))


def test_a_matrix_beside_the_edges_leaves_a_clusters_edges_alone(peer):
    data = ToSparseTensor(remove_edge_index=False)(distinct_edges())
    clusters = ours.ClusterData(data, 7, log=False)
    assert_same_batches(*(module.ClusterLoader(clusters) for module in (ours, peer)))


@pytest.mark.parametrize("recursive", [False, True])
def test_metis_finds_planted_clusters_in_a_directed_graph(recursive):
    order = torch.randperm(120)
    edges = torch.randint(30, (2, 1200)) + torch.arange(1200) % 4 * 30
    data = Data(edge_index=order[edges], y=order.argsort() // 30, num_nodes=120)
    clusters = ours.ClusterData(data, 4, recursive, log=False)
    assert sorted(part.y.unique().tolist() for part in ours.ClusterLoader(clusters)) == [
        [0],
        [1],
        [2],
        [3],
    ]


def test_a_kept_partition_must_be_of_the_same_graph(tmp_path):
    ours.ClusterData(random_graph(), 3, save_dir=tmp_path, log=False)
    with pytest.raises(ValueError, match="partition of a graph with 60 nodes"):
        ours.ClusterData(random_graph(70), 3, save_dir=tmp_path, log=False)


def test_without_metis_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    for name in ("WITH_METIS", "WITH_TORCH_SPARSE"):
        monkeypatch.setattr(f"salient.loader.cluster.{name}", False)
    with pytest.raises(ImportError, match=r"salient-gnn\[metis\]"):
        ours.ClusterData(random_graph(), 3, log=False)


# ShaDow and HGT.


def test_shadow_gives_each_seed_a_subgraph():
    data, seeds = distinct_edges(), [7, 59, 7]
    (batch,) = ours.ShaDowKHopSampler(data, 1, -1, seeds, batch_size=3)
    assert isinstance(batch, Batch)
    assert (batch.num_graphs, batch.y.tolist()) == (3, seeds)
    for number, seed in enumerate(seeds):
        sources, targets = data.edge_index
        nodes = torch.cat([sources[targets == seed], torch.tensor([seed])]).unique()
        edges, weights = subgraph(nodes, data.edge_index, data.edge_weight, relabel_nodes=True)
        is_own = batch.batch[batch.edge_index[0]] == number
        assert torch.equal(batch.x[batch.batch == number], data.x[nodes])
        assert torch.equal(batch.edge_index[:, is_own] - batch.ptr[number], edges)
        assert torch.equal(batch.edge_weight[is_own], weights)
    assert torch.equal(batch.x[batch.root_n_id], data.x[seeds])


@pytest.mark.parametrize("is_matrix", [False, True])
def test_shadow_gives_pygs_batches(peer, is_matrix):
    data = distinct_edges()
    del data.edge_attr
    data = ToSparseTensor()(data) if is_matrix else data
    assert_same_batches(*(m.ShaDowKHopSampler(data, 2, 99, batch_size=9) for m in (ours, peer)))


def as_sets(batch):
    nodes = {key: sorted(store.n_id.tolist()) for key, store in batch.node_items()}
    return nodes, {key: sorted(store.e_id.tolist()) for key, store in batch.edge_items()}


def test_hgt_takes_so_many_nodes_and_every_edge_among_them():
    data = random_hetero()
    counts = {"paper": [2, 3], "author": [4], "venue": [1, 1], "archive": [9, 9]}
    for batch in ours.HGTLoader(data, counts, ("paper", torch.arange(30)), batch_size=10):
        assert torch.equal(batch["paper"].n_id[:10], batch["paper"].input_id)
        sizes = {key: len(store.n_id.unique()) for key, store in batch.node_items()}
        assert sizes == {"paper": 15, "author": 4, "venue": 2, "archive": 0}
        for key, store in batch.edge_items():
            ends = [batch[end].n_id for end in key[::2]]
            is_among = torch.stack(list(map(torch.isin, data[key].edge_index, ends))).all(0)
            assert sorted(store.e_id.tolist()) == is_among.nonzero().flatten().tolist()
            for row, nodes in enumerate(ends):
                assert torch.equal(
                    nodes[store.edge_index[row]], data[key].edge_index[row, store.e_id]
                )
            assert torch.equal(store.edge_attr, data[key].edge_attr[store.e_id])


def test_hgt_gives_pygs_nodes_and_edges(peer):
    loaders = [m.HGTLoader(random_hetero(), [99, 99], "paper", batch_size=6) for m in (ours, peer)]
    for batch, expected in zip(*loaders, strict=True):
        assert as_sets(batch) == as_sets(expected)
        assert [set(a.keys()) for a in batch.stores] == [set(a.keys()) for a in expected.stores]


def test_hgt_has_pygs_hooks():
    def loader(**options):
        return ours.HGTLoader(random_hetero(), [3, 3], "paper", batch_size=9, seed=0, **options)

    assert_same_batches(loader(transform_sampler_output=lambda out: out), loader())


@pytest.mark.parametrize(
    ("make_loader", "message"),
    [
        (lambda data: ours.NeighborSampler(data.edge_index, [2], [60], 60), "node_idx holds 60"),
        (lambda data: ours.NeighborSampler(data.edge_index, 2), "sizes must be a list"),
        (lambda data: ours.NeighborSampler(data, [2]), "must be the graph's edges"),
        (lambda data: ours.ShaDowKHopSampler(data, 2, 2, [-1]), "node_idx holds -1"),
        (lambda data: ours.ShaDowKHopSampler(random_hetero(), 2, 2), "without node types"),
        (lambda data: ours.GraphSAINTNodeSampler(data, 0), "batch_size must be at least 1"),
        (lambda data: ours.GraphSAINTNodeSampler(Data(num_nodes=3), 1), "needs edges"),
        (lambda data: ours.ClusterLoader(data), "must be a ClusterData"),
        (lambda data: ours.HGTLoader(data, [2], None), "needs a graph with node types"),
        (lambda data: ours.HGTLoader(random_hetero(), {"paper": [2]}, "paper"), "lacks"),
    ],
)
def test_bad_arguments(make_loader, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_loader(random_graph())
