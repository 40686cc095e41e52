"""What a model's inputs meant when it was trained, and whether they mean the same in a graph."""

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
    """How a model was called in training, and so must be called from then on."""

    optional_inputs: tuple[str, ...] = ()
    """The parameters with a default, such as `edge_weight`, that it was given."""
    samples_degrees: bool = False
    """Whether its batches had one more hop, for the degrees of the furthest nodes."""

    @classmethod
    def recorded_in(cls, checkpoint: dict[str, Any]) -> "Calling":
        """A checkpoint without this record was trained with neither."""
        return cls(**checkpoint.get("meaning", {}).get("calling", {}))


def meaning_of(graph: Graph, network: torch.nn.Module | None = None) -> dict[str, Any]:
    """For a checkpoint. What a graph does not record is left out, and so never compared."""
    topology, meaning = graph._topology, dict[str, Any]()
    for node_type in topology.num_nodes:
        if recipes := graph._columns("nodes", node_type).get("features"):
            digests = {key: _digest([each[key] for each in recipes]) for key in _PREPARATIONS}
            names = [name for each in recipes for name in each["columns"]]
            meaning.setdefault("features", {})[node_type] = {"columns": names} | digests
    if isinstance(options := graph._made("options"), dict):
        meaning["edges"] = [key for key in _EDGE_OPTIONS if options.get(key)]
    modules = model_of(network).modules() if network is not None else ()
    meaning["types"] = [str(key) for key in (*topology.num_nodes, *topology.indexes) if key]
    meaning["featured"] = {key: "x" in store_of(graph, key) for key in topology.num_nodes}
    meaning["time_unit"] = graph._made("time_unit")
    meaning["edge_features"] = {
        str(key): _digest(recipes)
        for key in topology.indexes
        if (recipes := graph._columns("edges", key).get("features"))
    }
    meaning["counts"] = dict(topology.num_nodes)
    rows = [each.num_embeddings for each in modules if isinstance(each, torch.nn.Embedding)]
    ids = graph.original_ids if isinstance(graph.original_ids, dict) else {None: graph.original_ids}
    # A table with a row for every node is taken to be indexed by node.
    meaning["ids"] = {
        node_type: each.checksum if isinstance(each := ids.get(node_type), OriginalIds) else None
        for node_type in topology.num_nodes
    }
    counts = topology.num_nodes.items()
    meaning["embedded"] = [key for key, count in counts if count <= max(rows, default=-1)]
    if isinstance(network, Network):
        meaning["tables"] = [
            (key, torch.from_numpy(node_fingerprints(graph, key))) for key in network.embedded_types
        ]
    return meaning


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


def check_meaning(checkpoint: dict[str, Any], graph: Graph) -> None:
    """Refuses a graph that differs in a way that changes the model's results."""
    then, now = checkpoint.get("meaning", {}), meaning_of(graph)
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
                f"This graph's features were prepared otherwise than the model's: what "
                f"{changed[0]} did differs. Convert it with --like and the store that trained it."
            )
    # All that released checkpoints know of a graph.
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
    known = task.targets and task.targets.class_names
    given = (task.stored_labels or {}).get("class_names") or ()
    unseen = [name for name in given if name not in known] if known else []
    return [f"The model never predicts this graph's classes {brief(unseen)}."] if unseen else []


def split_digest(task: Task) -> str:
    """It changes with the seeds that are held out."""
    held_out = (task.seeds(split).nodes for split in ("valid", "test") if task.has(split))
    return _digest([xxhash.xxh3_64_hexdigest(nodes.tobytes()) for nodes in held_out])


def _check_names(trained: list[str] | None, given: list[str] | None) -> None:
    if not (trained and given) or trained == given or all(map(str.isdecimal, trained + given)):
        return
    if sorted(trained) == sorted(given):
        raise ValueError(
            f"The model was trained on the features {brief(trained)}, but this graph has them in "
            f"the order {brief(given)}. Convert it with --features in the first order."
        )
    lacking, extra = (sorted(set(a) - set(b)) for a, b in ((trained, given), (given, trained)))
    raise ValueError(
        f"This graph lacks the model's features {brief(lacking)}, and has {brief(extra)} instead. "
        "Convert it with --like and the store that trained it."
    )


def _digest(value: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())
