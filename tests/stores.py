"""A feature store and a graph store in memory."""

from torch_geometric.data import FeatureStore, GraphStore, TensorAttr

from tests.support import edge_stores, ends, node_stores


class Features(FeatureStore):
    def __init__(self):
        super().__init__()
        self.tensors = {}
        self.requests = 0

    def _put_tensor(self, tensor, attr):
        self.tensors[attr.group_name, attr.attr_name] = tensor
        return True

    def _get_tensor(self, attr):
        tensor = self.tensors[attr.group_name, attr.attr_name]
        return tensor if attr.index is None else tensor[attr.index]

    def _multi_get_tensor(self, attrs):
        self.requests += 1
        return [self._get_tensor(attr) for attr in attrs]

    def _remove_tensor(self, attr):
        return self.tensors.pop((attr.group_name, attr.attr_name), None) is not None

    def _get_tensor_size(self, attr):
        return tuple(self.tensors[attr.group_name, attr.attr_name].shape)

    def get_all_tensor_attrs(self):
        return [TensorAttr(*key) for key in self.tensors]


class Edges(GraphStore):
    def __init__(self):
        super().__init__()
        self.edges = {}

    def _put_edge_index(self, edge_index, edge_attr):
        self.edges[edge_attr.edge_type] = edge_attr, edge_index
        return True

    def _get_edge_index(self, edge_attr):
        return self.edges[edge_attr.edge_type][1]

    def _remove_edge_index(self, edge_attr):
        return self.edges.pop(edge_attr.edge_type, None) is not None

    def get_all_edge_attrs(self):
        return [attr for attr, _ in self.edges.values()]


def as_stores(data, names=("x",), is_sorted=False):
    features, edges = Features(), Edges()
    for key, store in [*node_stores(data).items(), *edge_stores(data).items()]:
        for name in names:
            if name in store:
                features.put_tensor(store[name], group_name=key, attr_name=name, index=None)
    for key, store in edge_stores(data).items():
        size = tuple(node_stores(data)[end].num_nodes for end in ends(key))
        edges.put_edge_index(tuple(store.edge_index), key, "coo", is_sorted, size)
    return features, edges
