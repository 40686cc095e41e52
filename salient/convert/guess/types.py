"""This module gives every entry of a schema its node type or edge type."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from salient.convert.guess.ends import called_after
from salient.convert.guess.options import Schema
from salient.convert.guess.sources import OpenTable
from salient.graph.topology import NodeType, ends

# This is the type of the nodes that triples join, unless it is given.
_NODE = "node"


def with_types(schema: Schema, triples_type: str | None) -> Schema:
    """Returns the schema with types filled in, so that every entry has one or none does.

    `triples_type` is the node type of the store of `--like`, if that was made from triples.
    """
    named = list(dict.fromkeys(entry.type for entry in schema.nodes if entry.type))
    edges = []
    for entry in schema.edges:
        has_triples = entry.options.over(schema.shared).relation or triples_type
        if entry.type is None and has_triples and len(named) < 2:
            node_type = named[0] if named else triples_type or _NODE
            entry = replace(entry, type=(node_type, "*", node_type))
        edges.append(entry)
    joined: list[NodeType] = [end for entry in edges for end in ends(entry.type)]
    for entry in schema.nodes:
        joined += [end for _, target in entry.options.keys or () for end in (entry.type, target)]
    joined = list(dict.fromkeys(joined))
    if None in joined and (len(joined) > 1 or len(named) > 1):
        untyped = next(entry for entry in edges if entry.type is None)
        raise ValueError(f"{untyped.files[0]} needs a type, such as [user, rates, film].")
    unjoined, unlisted = set(named) - set(joined), set(joined) - set(named) - {None}
    if unjoined and unlisted:
        raise ValueError(
            f"No edge joins the nodes {min(unjoined)!r}, and no entry lists the nodes "
            f"{min(map(str, unlisted))!r}. If they differ, list the latter too, without a file."
        )
    nodes = [
        replace(entry, type=joined[0]) if None in (entry.type, joined[0]) else entry
        for entry in schema.nodes
    ]
    return replace(schema, nodes=nodes, edges=edges)


def label_type(
    labels: OpenTable, types: Collection[NodeType], nodes: Sequence[OpenTable]
) -> NodeType:
    """Returns the node type that a table of labels is about.

    Unless the user names it, it is the only type whose name or id column matches a column of that
    table.
    """
    if None in types:
        return None
    if (named := labels.entry.type) is not None:
        found = [node_type for node_type in types if node_type == named]
    else:
        id_names = [
            (source.entry.type, name) for source in nodes for name in source.options.listed("id")
        ]
        found = [
            node_type
            for node_type in types
            if len(types) == 1 or called_after(labels.picker, str(node_type))
        ]
        found = found or list(
            {node_type for node_type, name in id_names if labels.picker.has(name)}
        )
    if len(found) != 1:
        raise ValueError(
            f"The labels in {labels.table.path} must be of one of the node types {list(types)}. "
            "Name it with --label-type, or in a schema with node."
        )
    return found[0]
