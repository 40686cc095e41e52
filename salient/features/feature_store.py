"""This module fetches rows from a PyG `FeatureStore`."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from salient.graph.remote import time_level
from salient.graph.topology import NodeType


def fetch_rows(
    feature_store: Any, ids: Mapping[NodeType, Tensor], time_attr: str | None
) -> Iterator[tuple[NodeType, str, Any]]:
    """Fetches every node feature's rows in one request, and yields (node type, name, value)."""
    wanted = []
    for attr in feature_store.get_all_tensor_attrs():
        node_type = None if None in ids else attr.group_name
        is_edge_time = (
            attr.attr_name == time_attr and time_level(node_type, attr.attr_name) == "edge"
        )
        if node_type in ids and not is_edge_time:
            request = copy.copy(attr)
            request.index = ids[node_type].long()
            wanted.append((node_type, request))
    fetched = feature_store.multi_get_tensor([request for _, request in wanted])
    for (node_type, request), value in zip(wanted, fetched, strict=True):
        yield node_type, request.attr_name, value
