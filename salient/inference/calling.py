"""This module calls a model on a batch, whether the model takes the batch itself or, as PyG's
models do, its tensors."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor
from torch_geometric.utils import to_torch_csr_tensor

from salient.graph.graph import Graph
from salient.graph.minibatch import PaddedBatch
from salient.graph.topology import NodeType
from salient.lazy.api import read_first_rows

_EDGES = ("edge_index", "adj_t")
_IDS = ("n_id", "e_id")
# Every batch has these, though no graph does.
_BATCH_ATTRIBUTES = ("batch_size", "num_nodes", "num_sampled_nodes", "num_sampled_edges")
_TEMPORAL_BATCH_ATTRIBUTES = ("batch", "seed_time")
_LABELS = ("y", "edge_label")


@dataclass(frozen=True)
class Inputs:
    """This lists the attributes of a batch that a model's `forward` names. If it names none, the
    model takes the batch itself, and returns a row for each seed or for each node."""

    positional: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    """These are the parameters among `positional` and `keywords` that have a default."""

    @classmethod
    def of(cls, model: Any, graph: Graph, optional: Sequence[str] | None = None) -> "Inputs":
        """Reads the signature of the model's `forward`. A parameter with a default is passed if
        `optional` lists it or, without that list, if the graph has such an attribute."""
        model = getattr(model, "_orig_mod", model)  # This is how torch.compile holds it.
        parameters = [
            parameter
            for parameter in inspect.signature(model.forward).parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        names = [_attribute_for(parameter.name) for parameter in parameters]
        if not any(name in _EDGES for name in names) or names[0] in ("batch", "data"):
            _require_one_argument(model, parameters)
            return cls()
        present = {*graph.keys(), *_IDS} - {
            *_LABELS,
            *_BATCH_ATTRIBUTES,
            *_TEMPORAL_BATCH_ATTRIBUTES,
        }
        if "x" not in names and names[0] not in (*present, *_EDGES, *_LABELS):
            # Whatever comes first is the features, as in `forward(h, edge_index)`.
            names[0], parameters[0] = "x", parameters[0].replace(name="x")
        positional: list[str] = []
        keywords: list[str] = []
        chosen = []
        for place, (parameter, name) in enumerate(zip(parameters, names, strict=True)):
            if parameter.default is not parameter.empty and name not in ("x", *_EDGES):
                is_passed = name in present if optional is None else parameter.name in optional
                if not is_passed:
                    continue
                chosen.append(parameter.name)
            _require_available(model, parameter.name, present)
            is_next = place == len(positional) and parameter.kind != parameter.KEYWORD_ONLY
            if is_next:
                positional.append(parameter.name)
            else:
                keywords.append(parameter.name)
        return cls(tuple(positional), tuple(keywords), tuple(chosen))

    @property
    def takes_batch(self) -> bool:
        return not self.positional and not self.keywords

    def call(self, forward: Callable[..., Any], batch: Any) -> Any:
        """Calls `forward`, which has the model's signature, with its arguments from the batch."""
        if self.takes_batch:
            return forward(batch)
        parameters = (*self.positional, *self.keywords)
        values = {name: _value_of(batch, name) for name in parameters}
        if "edge_weight" not in map(_attribute_for, parameters):
            for name in {"adj_t", "adj_t_dict"}.intersection(parameters):
                values[name] = _weighted_adjacency(batch)
        return forward(*[values.pop(name) for name in self.positional], **values)

    def seed_rows(self, forward: Callable[..., Any], batch: Any) -> Any:
        """Returns the model's rows for the seeds, in a dict by node type if the model returns
        one."""
        out = self.call(forward, batch)
        return out if isinstance(batch, PaddedBatch) else rows_of_seeds(out, batch)


def rows_of_seeds(out: Any, batch: Any) -> Any:
    """Returns the seeds' rows of an output that has a row for each node of the batch's first hops.

    Any other output is returned whole, for the caller to refuse.
    """
    stores = {store._key: store for store in batch.node_stores}
    stores[None] = max(stores.values(), key=lambda store: store.get("batch_size", 0))
    by_type = out if isinstance(out, dict) else {None: out}
    counts = {}
    for key, rows in by_type.items():
        has_rows = key in stores and isinstance(rows, Tensor) and rows.dim() > 0
        if has_rows and len(rows) in accumulate(stores[key].num_sampled_nodes):
            counts[key] = stores[key].get("batch_size", 0)
    first_rows = read_first_rows(by_type, counts)
    return first_rows if isinstance(out, dict) else first_rows[None]


def rows_of(out: Any, node_type: NodeType) -> Any:
    """Returns a node type's rows from a model's output, which may be a dict by type."""
    return out.get(node_type) if isinstance(out, dict) and node_type is not None else out


def _attribute_for(parameter: str) -> str:
    return parameter.removesuffix("_dict")


def _require_one_argument(model: Any, parameters: Sequence[inspect.Parameter]) -> None:
    required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    if len(required) > 1:
        raise ValueError(
            f"{type(model).__name__}.forward takes {', '.join(required)}, which does not say what "
            "to pass. Name its parameters as the graph's attributes, such as x and edge_index, or "
            "let it take the batch alone."
        )


def _require_available(model: Any, parameter: str, present: Collection[str]) -> None:
    name, subject = _attribute_for(parameter), f"{type(model).__name__}.forward takes {parameter}"
    if name in _LABELS:
        raise ValueError(
            f"{subject}, which would show it the labels that it is to predict. Give that parameter "
            "a default, or let forward take the batch."
        )
    # A graph without features may be given embeddings as x.
    if name not in (*present, "x", *_EDGES, *_BATCH_ATTRIBUTES, *_TEMPORAL_BATCH_ATTRIBUTES):
        raise ValueError(
            f"{subject}, but the graph has no attribute {name}. It has {sorted(present)}. Add the "
            "attribute, or let forward take the batch."
        )


def _value_of(batch: Any, parameter: str) -> Any:
    name = _attribute_for(parameter)
    name = "edge_index" if name in _EDGES else name  # PyG's layers take either form.
    if not isinstance(batch, HeteroData):
        return getattr(batch, name, None)
    by_type = batch.collect(name, allow_empty=True)
    return max(by_type.values()) if parameter == "batch_size" else by_type


def _weighted_adjacency(batch: Any) -> Any:
    """Returns `adj_t` with the edges' weights as its values, where a model that takes it expects
    them. Edges without weights stay an `edge_index`."""
    by_type = {}
    for store in batch.edge_stores:
        by_type[store._key] = edges = store.edge_index
        if "edge_weight" in store:
            sizes = store.size()[::-1]
            make = SparseTensor.from_edge_index if WITH_TORCH_SPARSE else to_torch_csr_tensor
            by_type[store._key] = make(edges.flip(0), store.edge_weight, sizes)
    return by_type.get(None, by_type)
