"""This module fingerprints the training graph, and checks that another graph fits the model.

A checkpoint stores the fingerprint under the key `meaning`.
"""

import json
from typing import Any, NamedTuple

import torch
import xxhash

from salient._checks import brief
from salient.graph.graph import Graph
from salient.store.columns import Recipe
from salient.store.original_ids import OriginalIds
from salient.store.parsing import parse
from salient.training.identity import matched_rows, node_fingerprints
from salient.training.network import Network, model_of
from salient.training.tasks.task import Task, store_of

_PREPARATIONS = {"categories": "--categorical", "fill": "--fill", "scale": "--scale"}
_LIKE = "Convert it with --like and the store that trained it."
_EDGE_OPTIONS = "undirected", "self_loops", "keep_parallel"


class Calling(NamedTuple):
    """This records how a model was called in training, and so must be called from then on."""

    optional_inputs: tuple[str, ...] = ()
    """The model was given these parameters that have a default, such as `edge_weight`."""
    samples_degrees: bool = False
    """If true, its batches had one more hop, for the degrees of the furthest nodes."""

    @classmethod
    def recorded_in(cls, checkpoint: dict[str, Any]) -> "Calling":
        """Returns the checkpoint's record, or the defaults if it has none."""
        return cls(**checkpoint.get("meaning", {}).get("calling", {}))


def graph_fingerprint(graph: Graph, network: torch.nn.Module | None = None) -> dict[str, Any]:
    """Returns the graph's fingerprint, for a checkpoint.

    What the graph does not record is left out, and so is never compared.
    """
    topology, fingerprint = graph._topology, dict[str, Any]()
    for node_type in topology.num_nodes:
        if recipes := graph._columns("nodes", node_type).get("features"):
            digests = {key: _digest([recipe[key] for recipe in recipes]) for key in _PREPARATIONS}
            names = [name for recipe in recipes for name in recipe["columns"]]
            fingerprint.setdefault("features", {})[node_type] = {"columns": names} | digests
    if isinstance(options := graph._made("options"), dict):
        fingerprint["edges"] = [key for key in _EDGE_OPTIONS if options.get(key)]
    modules = model_of(network).modules() if network is not None else ()
    fingerprint["types"] = [str(key) for key in (*topology.num_nodes, *topology.indexes) if key]
    fingerprint["featured"] = {key: "x" in store_of(graph, key) for key in topology.num_nodes}
    fingerprint["time_unit"] = graph._made("time_unit")
    fingerprint["edge_features"] = {
        str(key): _digest(recipes)
        for key in topology.indexes
        if (recipes := graph._columns("edges", key).get("features"))
    }
    fingerprint["counts"] = dict(topology.num_nodes)
    table_sizes = [
        module.num_embeddings for module in modules if isinstance(module, torch.nn.Embedding)
    ]
    ids = graph.original_ids if isinstance(graph.original_ids, dict) else {None: graph.original_ids}
    fingerprint["ids"] = {}
    for node_type in topology.num_nodes:
        type_ids = ids.get(node_type)
        fingerprint["ids"][node_type] = (
            type_ids.checksum if isinstance(type_ids, OriginalIds) else None
        )
    # A table with a row for every node is taken to be indexed by node.
    counts = topology.num_nodes.items()
    fingerprint["embedded"] = [
        key for key, count in counts if count <= max(table_sizes, default=-1)
    ]
    if isinstance(network, Network):
        fingerprint["tables"] = [
            (key, torch.from_numpy(node_fingerprints(graph, key))) for key in network.embedded_types
        ]
    return fingerprint


def weights_for(checkpoint: dict[str, Any], graph: Graph) -> dict[str, Any]:
    """Returns the weights with each embedding at its node's place in this graph."""
    weights = dict(checkpoint["model"])
    for number, (node_type, ids) in enumerate(checkpoint.get("meaning", {}).get("tables", ())):
        name = f"embeddings.{number}.weight"
        weights[name] = matched_rows(weights[name], ids, node_fingerprints(graph, node_type))
    return weights


def feature_names(graph: Graph) -> list[str] | None:
    """Returns the names of the features of the first node type that has them."""
    for node_type in graph._topology.num_nodes:
        records = graph._columns("nodes", node_type).get("features", ())
        names = [name for record in records for name in parse(Recipe, record).feature_names]
        if not all(map(str.isdecimal, names)):
            return names
    return None


def check_fingerprint(checkpoint: dict[str, Any], graph: Graph) -> None:
    """Refuses a graph whose differences from the training graph would change the results."""
    then, now = checkpoint.get("meaning", {}), graph_fingerprint(graph)
    if others := sorted(set(then.get("types", now["types"])) ^ set(now["types"])):
        owner = "this graph" if others[0] in now["types"] else "the training graph"
        raise ValueError(f"Only {owner} has the type {others[0]}, so the model does not fit it.")
    for node_type, had_x in then.get("featured", {}).items():
        if had_x != now["featured"][node_type]:
            owner = "the training graph" if had_x else "this graph"
            raise ValueError(f"Only {owner} has features for each {node_type or 'node'}.")
    for node_type in then.get("features", {}).keys() & now.get("features", {}).keys():
        trained, given = then["features"][node_type], now["features"][node_type]
        _check_names(trained["columns"], given["columns"])
        if changed := [flag for key, flag in _PREPARATIONS.items() if trained[key] != given[key]]:
            raise ValueError(
                "This graph's features were prepared differently from the model's: what "
                f"{changed[0]} did differs. {_LIKE}"
            )
    # Checkpoints without a fingerprint record only the names of the features.
    _check_names(checkpoint.get("feature_names"), feature_names(graph))
    for node_type in then.get("embedded", ()):
        if any(then[key][node_type] != now[key][node_type] for key in ("ids", "counts")):
            raise ValueError(
                f"The model knows each {node_type or 'node'} by its number, but this graph's ids "
                "differ from those that it was trained on, or are in another order."
            )
    if "edges" in then.keys() & now.keys():
        for key in sorted(set(then["edges"]) ^ set(now["edges"])):
            owner = "the training graph" if key in then["edges"] else "this graph"
            raise ValueError(
                f"Only {owner} was converted with --{key.replace('_', '-')}, so the model would "
                f"see other neighbours. {_LIKE}"
            )
    if (unit := then.get("time_unit")) and now["time_unit"] not in (None, unit):
        raise ValueError(
            f"The model's times were in {unit}, but these are in {now['time_unit']}. {_LIKE}"
        )
    for key, digest in then.get("edge_features", {}).items():
        if now["edge_features"].get(key) != digest:
            raise ValueError(f"This graph's edge features differ from the model's. {_LIKE}")


def label_form(task: Task) -> str | None:
    """Returns the form of the store's labels in words, or None if the store does not record it."""
    if (labels := task.stored_labels) is None:
        return None
    if labels["kind"] != "class":
        return "quantities"
    return "named classes" if labels["class_names"] else "numbered classes"


def check_labels(checkpoint: dict[str, Any], task: Task) -> list[str]:
    """Refuses labels of another form, and returns notes on the classes that the model lacks."""
    then, now = checkpoint.get("meaning", {}).get("labels"), label_form(task)
    if then and now and then != now:
        raise ValueError(
            f"The model's labels were {then}, but this graph's are {now}. Convert it with --like "
            "and the store that trained it."
        )
    known = None if task.targets is None else task.targets.class_names
    given = (task.stored_labels or {}).get("class_names") or ()
    unseen = [name for name in given if name not in known] if known else []
    return [f"The model never predicts this graph's classes {brief(unseen)}."] if unseen else []


def split_digest(task: Task) -> str:
    """Returns a hash of the held-out seeds' node numbers."""
    held_out = (task.seeds(split).nodes for split in ("valid", "test") if task.has(split))
    return _digest([xxhash.xxh3_64_hexdigest(nodes.tobytes()) for nodes in held_out])


def _check_names(trained: list[str] | None, given: list[str] | None) -> None:
    """Refuses feature names that differ from those of training, or are in another order."""
    if not (trained and given) or trained == given or all(map(str.isdecimal, trained + given)):
        return
    if sorted(trained) == sorted(given):
        raise ValueError(
            f"The model was trained on the features {brief(trained)}, but this graph has them in "
            f"the order {brief(given)}. Convert it with --features in the first order."
        )
    lacking, extra = sorted(set(trained) - set(given)), sorted(set(given) - set(trained))
    raise ValueError(
        f"This graph lacks the model's features {brief(lacking)}, and has {brief(extra)} instead. "
        "Convert it with --like and the store that trained it."
    )


def _digest(value: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())
