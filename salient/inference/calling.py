"""Calling a model on a batch, whether it takes the batch or, as PyG's models do, its tensors."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from torch_geometric.data import HeteroData

from salient.graph.graph import Graph
from salient.graph.topology import NodeType
from salient.lazy.api import read_first_rows

_EDGES = ("edge_index", "adj_t")
_IDS = ("n_id", "e_id")
# Every batch has these, though no graph does.
_OF_A_BATCH = ("batch_size", "num_nodes", "num_sampled_nodes", "num_sampled_edges")
_OF_A_TIMED_BATCH = ("batch", "seed_time")
_LABELS = ("y", "edge_label")


@dataclass(frozen=True)
class Inputs:
    """The attributes of a batch that a model's `forward` names. If it names none, it takes the
    batch itself, and returns a row for each seed."""

    positional: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    """Those among the others that the model could also do without."""

    @classmethod
    def of(cls, model: Any, graph: Graph, optional: Sequence[str] | None = None) -> "Inputs":
        """A parameter with a default is passed if the graph has it, or if `optional` lists it."""
        model = getattr(model, "_orig_mod", model)  # This is how torch.compile holds it.
        parameters = [
            parameter
            for parameter in inspect.signature(model.forward).parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        names = [_attribute_for(parameter.name) for parameter in parameters]
        if not any(name in _EDGES for name in names) or names[0] in ("batch", "data"):
            return cls()
        present = {*graph.keys(), *_IDS} - {*_LABELS, *_OF_A_BATCH, *_OF_A_TIMED_BATCH}
        positional: list[str] = []
        keywords: list[str] = []
        chosen = []
        for place, (parameter, name) in enumerate(zip(parameters, names, strict=True)):
            if parameter.default is not parameter.empty and name not in ("x", *_EDGES):
                if not (name in present if optional is None else parameter.name in optional):
                    continue
                chosen.append(parameter.name)
            _require_available(model, parameter.name, present)
            is_next = place == len(positional) and parameter.kind != parameter.KEYWORD_ONLY
            (positional if is_next else keywords).append(parameter.name)
        return cls(tuple(positional), tuple(keywords), tuple(chosen))

    @property
    def takes_batch(self) -> bool:
        return not self.positional and not self.keywords

    def call(self, forward: Callable[..., Any], batch: Any) -> Any:
        """`forward` runs the model, and takes the same arguments."""
        if self.takes_batch:
            return forward(batch)
        named = {name: _value_of(batch, name) for name in self.keywords}
        return forward(*(_value_of(batch, name) for name in self.positional), **named)

    def seed_rows(self, forward: Callable[..., Any], batch: Any) -> Any:
        """The model's rows for the seeds, in a dict by node type if the model gives one."""
        out = self.call(forward, batch)
        return _first_rows(out, {}) if self.takes_batch else rows_of_seeds(out, batch)


def rows_of_seeds(out: Any, batch: Any) -> Any:
    """The seeds' rows of an output that has a row for every node."""
    counts = {store._key: store.get("batch_size", 0) for store in batch.node_stores}
    return _first_rows(out, counts | {None: max(counts.values())})


def rows_of(out: Any, node_type: NodeType) -> Any:
    """A model for several types may give a dict by type."""
    return out.get(node_type) if isinstance(out, dict) and node_type is not None else out


def _first_rows(out: Any, counts: dict[NodeType, int]) -> Any:
    if isinstance(out, dict):
        return read_first_rows(out, counts)
    return read_first_rows({None: out}, counts)[None]


def _attribute_for(parameter: str) -> str:
    return parameter.removesuffix("_dict")


def _require_available(model: Any, parameter: str, present: Collection[str]) -> None:
    name, subject = _attribute_for(parameter), f"{type(model).__name__}.forward takes {parameter}"
    if name in _LABELS:
        raise ValueError(
            f"{subject}, which would show it the labels that it is to predict. Give that parameter "
            "a default, or let forward take the batch."
        )
    # A graph without features may be given embeddings as x.
    if name not in (*present, "x", *_EDGES, *_OF_A_BATCH, *_OF_A_TIMED_BATCH):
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
