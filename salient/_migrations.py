"""This module brings what earlier releases stored into the current form."""

import sys
from typing import Any

LOADER_PICKLE_VERSION = 1
_ORDER_ARGUMENTS = ("seed", "shard", "shuffle_block")
_MOVED_CLASSES = (
    ("salient.sampling.links", "LinkSampling", "salient.sampling.link_sampling", "LinkSampling"),
    ("salient.nn.gat", "_GatLayer", "salient.nn.gat", "GatLayer"),
)


def loader_pickle(state: dict[str, Any]) -> dict[str, Any]:
    """Returns a loader's pickled state in the current format.

    A pickle without a version is the loader's own dict of attributes.
    """
    if "_plan" not in state:
        if state["version"] > LOADER_PICKLE_VERSION:
            raise ValueError(
                f"This loader was pickled in format {state['version']}, but this release of "
                f"salient reads formats up to {LOADER_PICKLE_VERSION}. Upgrade salient."
            )
        return state
    attributes: dict[str, Any] = state | {"_has_seeded": True}
    plan, given, stats = (attributes.pop(name) for name in ("_plan", "_additions", "stats"))
    for name in ("_held", "_seeds_read_from"):
        attributes.pop(name, None)
    order = {name: given[name] for name in _ORDER_ARGUMENTS if name in given}
    device = {name: value for name, value in given.items() if name not in order}
    order |= {name: getattr(plan._order, name) for name in ("batch_size", "shuffle", "drop_last")}
    order |= {"generator": plan._generator, "batch_sampler": plan._order.batches}
    return {
        "attributes": attributes,
        "order": order,
        "device": device,
        "plan": plan.state_for_copy(),
        "stats": vars(stats),
    }


def store_manifest(document: dict[str, Any]) -> dict[str, Any]:
    """Returns a store's manifest in the current format.

    Before version 5, nodes had a `split` and edges had `held_out`, and the names of classes and
    features belonged to the whole store.
    """
    if document["version"] >= 5:
        return document
    try:
        made = dict(document["made"])
        nodes, edges = ([dict(entry) for entry in document[key]] for key in ("nodes", "edges"))
        for entry in nodes:
            split = entry.pop("split").items()
            entry["seeds"] = {name: {"ids": ids, "attributes": {}} for name, ids in split}
        for entry in edges:
            held_out = (entry.pop("held_out", None) or {}).items()
            entry["seeds"] = {name: {"ids": links["links"], **links} for name, links in held_out}
        _give_names_to_their_type(made, nodes)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"an entry is missing or has the wrong form ({error})") from None
    return document | {"made": made, "nodes": nodes, "edges": edges}


def _give_names_to_their_type(made: dict[str, Any], nodes: list[dict[str, Any]]) -> None:
    """Moves the names of classes and features from `made` to the node type that they describe.

    The first stores had one table of nodes, and recorded no columns for it.
    """
    classes, features = made.pop("class_names", None), made.pop("feature_names", None)
    if any(entry.get("columns") for entry in nodes):
        return
    for entry in nodes:
        x, has_y = entry["attributes"].get("x"), "y" in entry["attributes"]
        width = x["shape"][-1] if x else (entry.get("features") or {}).get("width")
        labels = {"kind": "class", "class_names": classes} if classes and has_y else None
        recipes = []
        if features and width == len(features):
            kinds, widths = ["number"] * width, [1] * width
            recipes = [{"columns": features, "kinds": kinds, "widths": widths, "categories": []}]
            recipes[0] |= dict.fromkeys(("separator", "fill", "scale"))
        if labels or recipes:
            entry["columns"] = {"labels": labels, "features": recipes}
            entry["columns"] |= {"roles": {}, "splitting": {}, "dropped": 0}


def alias_store_modules(package: str) -> None:
    """Makes `salient.store` and its modules importable from that package too."""
    for name, module in list(sys.modules.items()):
        if name.startswith("salient.store"):
            sys.modules[name.replace("salient", package, 1)] = module


def alias_moved_classes() -> None:
    """Makes classes importable under the names by which stored pickles know them."""
    for old_module, old_name, module, name in _MOVED_CLASSES:
        setattr(sys.modules[old_module], old_name, getattr(sys.modules[module], name))


def graph_pickle(state: dict[str, Any]) -> dict[str, Any]:
    """Adds the fields that earlier graphs lack: held-out links, label tables and the record."""
    return {
        "split_attributes": {},
        "link_split": {},
        "link_attributes": {},
        "_record": None,
    } | state
