"""A plain Python statement of what sampling means, to judge the native sampler by."""

from collections import Counter
from dataclasses import dataclass, field

import torch

from tests.support import edge_stores, ends, node_stores


@dataclass
class Rules:
    data: object
    fanouts: list | dict
    replace: bool = False
    disjoint: bool = False
    time_attr: str | None = None
    temporal_strategy: str = "uniform"
    strict_time: bool = False
    time_window: int | None = None
    weight_attr: str | None = None
    hidden: set = field(default_factory=set)
    """(edge type, source, target) of the links that carry no messages."""

    @property
    def has_trees(self):
        return self.disjoint or self.time_attr is not None

    @property
    def hops(self):
        return len(self.fanout(next(iter(edge_stores(self.data)))))

    def fanout(self, edge_type):
        return self.fanouts[edge_type] if isinstance(self.fanouts, dict) else self.fanouts

    def time_of(self, edge_type, edge):
        store = edge_stores(self.data)[edge_type]
        if self.time_attr == "edge_time":
            return int(store.edge_time[edge]) if "edge_time" in store else None
        sources = node_stores(self.data)[ends(edge_type)[0]]
        if self.time_attr is None or self.time_attr not in sources:
            return None
        return int(sources[self.time_attr][store.edge_index[0, edge]])

    def candidates(self, edge_type, node, seed_time, fanout):
        """The ids of the edges that may be taken, oldest first."""
        store = edge_stores(self.data)[edge_type]
        found = []
        for edge in (store.edge_index[1] == node).nonzero().flatten().tolist():
            time = self.time_of(edge_type, edge)
            if (edge_type, int(store.edge_index[0, edge]), node) in self.hidden:
                continue
            if (
                self.weight_attr
                and self.weight_attr in store
                and store[self.weight_attr][edge] == 0
            ):
                continue
            if time is not None:
                if time > seed_time or (self.strict_time and time == seed_time):
                    continue
                if self.time_window is not None and time < seed_time - self.time_window:
                    continue
            found.append((time or 0, edge))
        edges = [edge for _, edge in sorted(found)]
        is_timed = edges and self.time_of(edge_type, edges[0]) is not None
        if self.temporal_strategy == "last" and is_timed and fanout > 0:
            return edges[-fanout:]
        return edges


def walk(rules, seeds, times, choose):
    """Samples by `choose(edge type, hop, target row, candidates)`.

    `seeds` maps node types to ids, and `times` has one entry per seed. Returns each node type's
    (tree, id) rows and hop sizes, and each edge type's (source row, target row, id) and hop sizes.
    """
    rows = {key: [] for key in node_stores(rules.data)}
    trees = iter(range(sum(map(len, seeds.values()))))
    for key, ids in seeds.items():
        rows[key] = [(next(trees) if rules.has_trees else 0, node) for node in ids]
    first_row = {key: {} for key in rows}
    for key, found in rows.items():
        for row, entry in enumerate(found):
            first_row[key].setdefault(entry, row)
    node_hops = {key: [len(found)] for key, found in rows.items()}
    edges = {key: [] for key in edge_stores(rules.data)}
    edge_hops = {key: [] for key in edges}

    for hop in range(rules.hops):
        for edge_type, store in edge_stores(rules.data).items():
            source_type, target_type = ends(edge_type)
            sizes = node_hops[target_type]
            for row in range(sum(sizes[:hop]), sum(sizes[: hop + 1])):
                tree, node = rows[target_type][row]
                seed_time = None if times is None else times[tree]
                allowed = rules.candidates(edge_type, node, seed_time, rules.fanout(edge_type)[hop])
                for edge in choose(edge_type, hop, row, allowed):
                    entry = tree, int(store.edge_index[0, edge])
                    if entry not in first_row[source_type]:
                        first_row[source_type][entry] = len(rows[source_type])
                        rows[source_type].append(entry)
                    edges[edge_type].append((first_row[source_type][entry], row, edge))
            edge_hops[edge_type].append(len(edges[edge_type]) - sum(edge_hops[edge_type]))
        for key, found in rows.items():
            node_hops[key].append(len(found) - sum(node_hops[key]))
    return rows, node_hops, edges, edge_hops


def assert_valid(batch, rules, seeds, times=None, tree_labels=None):
    """Checks each node's choice of edges, and that the batch is just what those choices make."""
    chosen = {}
    for edge_type, store in edge_stores(batch).items():
        for row, edge in zip(store.edge_index[1].tolist(), store.e_id.tolist(), strict=True):
            chosen.setdefault((edge_type, row), []).append(edge)

    def choose(edge_type, hop, row, allowed):
        fanout = rules.fanout(edge_type)[hop]
        if fanout < 0:
            return allowed
        taken = chosen.get((edge_type, row), [])
        assert set(taken) <= set(allowed)
        if rules.replace:
            assert len(taken) == (fanout if allowed else 0)
        else:
            assert len(taken) == min(fanout, len(allowed))
            assert max(Counter(taken).values(), default=1) == 1
        return taken

    rows, node_hops, edges, edge_hops = walk(rules, seeds, times, choose)
    for key, store in node_stores(batch).items():
        assert store.n_id.tolist() == [node for _, node in rows[key]]
        assert store.num_sampled_nodes == node_hops[key]
        if rules.has_trees:
            labels = [tree if tree_labels is None else tree_labels[tree] for tree, _ in rows[key]]
            assert store.batch.tolist() == labels
        else:
            assert "batch" not in store
        _assert_sliced(store, node_stores(rules.data)[key], ("x", "y", "node_time"), store.n_id)
    for key, store in edge_stores(batch).items():
        assert list(zip(*store.edge_index.tolist(), store.e_id.tolist(), strict=True)) == edges[key]
        assert store.num_sampled_edges == edge_hops[key]
        names = ("edge_attr", "edge_time", "edge_weight")
        _assert_sliced(store, edge_stores(rules.data)[key], names, store.e_id)


def _assert_sliced(store, original, names, ids):
    for name in names:
        if name in original:
            assert torch.equal(store[name], original[name][ids.long()]), name
