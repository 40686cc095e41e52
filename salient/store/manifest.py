"""This module defines, reads and checks the manifest, which is a store's table of contents."""

import dataclasses
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import xxhash

from salient import _migrations
from salient._checks import brief
from salient.graph.topology import NodeType, ends
from salient.store.parsing import parse

FILE_NAME = "manifest.json"
FORMAT = "salient-store"
VERSION = 5
MOST_PARTS = 256

DTYPES: dict[str, torch.dtype] = {
    name: getattr(torch, name)
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    )
}
_ID_DTYPES = ("int32", "int64")
_MOST_AXES, _MOST_VALUES = 64, 2**58
_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class ArrayFile:
    """An array's file holds little-endian values in row-major order, and nothing else."""

    file: str
    dtype: str
    shape: list[int]
    checksum: str

    @property
    def size(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype].itemsize


@dataclass(frozen=True)
class IdFiles:
    """These files hold the ids that the nodes of one type had in the user's tables."""

    values: ArrayFile
    """This holds the integers, or the UTF-8 bytes of all the strings."""
    offsets: ArrayFile | None
    """These offsets say where each string starts, and where the last one ends."""
    lookup: ArrayFile | None = None
    """This optional table has a row of the ids' keys, ascending, and a row of their nodes."""


@dataclass(frozen=True)
class Chunks:
    """This says how the rows of a compressed `x` are grouped into chunks."""

    codec: str
    rows: int
    """Every chunk but the last has this many rows."""
    offsets: ArrayFile
    """These offsets say where each chunk starts, and where the last one ends."""


@dataclass(frozen=True)
class Features:
    """This describes an `x` that is quantised, reordered or compressed."""

    dtype: str
    """The stored values have this dtype."""
    width: int
    values: ArrayFile
    """This holds the stored rows, or the bytes of all their chunks."""
    scales: ArrayFile | None
    """This holds a row of shifts and a row of scales. A feature is `(value + shift) * scale`."""
    row_of: ArrayFile | None
    """This gives the stored row of each node."""
    chunks: Chunks | None

    def arrays(self) -> Iterator[ArrayFile]:
        yield from filter(None, (self.values, self.scales, self.row_of))
        if self.chunks is not None:
            yield self.chunks.offsets


@dataclass(frozen=True)
class Share:
    """This says which nodes of a type a part owns.

    The part's `features` hold the rows of those nodes alone, by ascending id.
    """

    owners: ArrayFile
    """This gives the number of the part that owns each node."""
    count: int


@dataclass(frozen=True)
class Part:
    """This identifies one part of a store that `--parts` divided."""

    number: int
    count: int
    whole: str
    """This fingerprint is the same in all parts of one store, and in no others."""


@dataclass(frozen=True)
class StoredSeeds:
    """These are one split's examples: nodes, which may repeat, or links that are not edges."""

    ids: ArrayFile
    """The shape is `[n]` for nodes, and `[2, n]` for links."""
    attributes: dict[str, ArrayFile]


@dataclass(frozen=True)
class Nodes:
    """This is the manifest's entry for one node type."""

    type: str | None
    count: int
    attributes: dict[str, ArrayFile]
    seeds: dict[str, StoredSeeds]
    """The seeds are listed by split."""
    original_ids: IdFiles | None
    features: Features | None = None
    columns: dict[str, Any] | None = None
    """This is a `Columns` as JSON, if the type was converted from tables."""
    share: Share | None = None

    @property
    def stored_rows(self) -> int:
        """Returns the number of rows in `features`, which in a part is the number of nodes it
        owns."""
        return self.count if self.share is None else self.share.count


@dataclass(frozen=True)
class Edges:
    """This is the manifest's entry for one edge type."""

    type: tuple[str, str, str] | None
    count: int
    offsets: ArrayFile
    sources: ArrayFile
    edge_ids: ArrayFile | None
    attributes: dict[str, ArrayFile]
    seeds: dict[str, StoredSeeds] = field(default_factory=dict)
    columns: dict[str, Any] | None = None


@dataclass(frozen=True)
class Extra:
    """An extra is an attribute without a row per node or per edge.

    It is an array or a JSON value.
    """

    owner: str | tuple[str, str, str] | None
    name: str
    array: ArrayFile | None
    value: Any


@dataclass(frozen=True)
class Manifest:
    made: dict[str, Any]
    nodes: list[Nodes]
    edges: list[Edges]
    extras: list[Extra] = field(default_factory=list)
    part: Part | None = None

    def arrays(self) -> Iterator[ArrayFile]:
        for nodes in self.nodes:
            yield from (*nodes.attributes.values(), *_arrays_of(nodes.seeds))
            if (ids := nodes.original_ids) is not None:
                yield from filter(None, (ids.values, ids.offsets, ids.lookup))
            if nodes.features is not None:
                yield from nodes.features.arrays()
            if nodes.share is not None:
                yield nodes.share.owners
        for edges in self.edges:
            yield from filter(None, (edges.offsets, edges.sources, edges.edge_ids))
            yield from (*edges.attributes.values(), *_arrays_of(edges.seeds))
        yield from filter(None, (extra.array for extra in self.extras))

    @property
    def size(self) -> int:
        return sum(array.size for array in self.arrays())

    def to_text(self) -> str:
        document = {"format": FORMAT, "version": VERSION, **dataclasses.asdict(self)}
        return json.dumps(document | {"checksum": checksum_of(document)}, indent=1) + "\n"


@dataclass(frozen=True)
class Record:
    """A record says how a store was made. A graph carries it from `load` to `save`."""

    made: dict[str, Any]
    nodes: dict[Any, dict[str, Any] | None]
    edges: dict[Any, dict[str, Any] | None]

    @classmethod
    def of(cls, manifest: Manifest) -> "Record":
        nodes = {entry.type: entry.columns for entry in manifest.nodes}
        return cls(manifest.made, nodes, {entry.type: entry.columns for entry in manifest.edges})


def _arrays_of(seeds: dict[str, StoredSeeds]) -> list[ArrayFile]:
    return [array for split in seeds.values() for array in (split.ids, *split.attributes.values())]


def checksum_of(document: dict[str, Any]) -> str:
    """Returns the checksum of everything in a manifest but its own checksum."""
    content = {key: value for key, value in document.items() if key != "checksum"}
    return xxhash.xxh3_64_hexdigest(
        json.dumps(content, sort_keys=True, separators=(",", ":")).encode()
    )


def read_document(folder: Path) -> dict[str, Any]:
    """Returns the manifest of a store of any version, as plain JSON."""
    path = folder / FILE_NAME
    if not folder.exists():
        raise FileNotFoundError(
            f"{folder} does not exist. Make a store with `salient convert` or salient.save."
        )
    if not path.is_file():
        raise ValueError(f"{folder} is not a store: there is no {path}.")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: it is not valid JSON ({error}).") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{folder} is not a store: {path} does not have the format {FORMAT!r}.")
    return document


def read_manifest(folder: Path) -> Manifest:
    """Reads a manifest and checks that it is consistent. The files that it names are not opened."""
    document, path = read_document(folder), folder / FILE_NAME
    version = document.get("version")
    if type(version) is not int or not 1 <= version <= VERSION:
        advice = " Upgrade salient." if type(version) is int and version > VERSION else ""
        raise ValueError(
            f"{path} has version {brief(version)}, but this release reads 1 to {VERSION}." + advice
        )
    try:
        manifest: Manifest = parse(Manifest, _migrations.store_manifest(document))
        _check(manifest)
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}.") from None
    return manifest


def _check(manifest: Manifest) -> None:
    for array in manifest.arrays():
        _require(_PLAIN_NAME.fullmatch(array.file), f"{array.file!r} is not a plain file name")
        _require(array.dtype in DTYPES, f"{array.file} has the unknown dtype {array.dtype!r}")
        _check_shape(array.file, array.shape)

    counts = {nodes.type: nodes.count for nodes in manifest.nodes}
    edge_types = [edges.type for edges in manifest.edges]
    _require(len(counts) == len(manifest.nodes), "a node type is repeated")
    _require(len(set(edge_types)) == len(edge_types), "an edge type is repeated")
    if None in counts:
        _require(len(counts) == 1 and edge_types == [None], "only some of its types have names")

    if (part := manifest.part) is not None:
        _require(part.number < part.count <= MOST_PARTS, "the part's number is out of range")
    for nodes in manifest.nodes:
        _require(
            (part is None) == (nodes.share is None), "only a part has owners, and for all types"
        )
        _check_nodes(nodes)
    for edges in manifest.edges:
        _check_edges(edges, counts)
    for extra in manifest.extras:
        _require(extra.owner in (None, *counts, *edge_types), f"{extra.name} has an unknown owner")
        _require(extra.name != "num_nodes", "num_nodes cannot be an attribute")


def _check_nodes(nodes: Nodes) -> None:
    _check_rows(nodes.attributes, nodes.count)
    if nodes.features is not None:
        _require("x" not in nodes.attributes, "x is stored twice")
        _check_features(nodes.features, nodes.stored_rows)
    if nodes.share is not None:
        _check_vector(nodes.share.owners, ("uint8",), nodes.count)
    for seeds in nodes.seeds.values():
        _check_vector(seeds.ids, ("int64",))
        _check_rows(seeds.attributes, seeds.ids.shape[0])
    if (ids := nodes.original_ids) is not None and ids.offsets is not None:
        _check_vector(ids.values, ("uint8",))
        _check_vector(ids.offsets, ("int64",), nodes.count + 1)
    elif ids is not None:
        _check_vector(ids.values, ("int64",), nodes.count)
    if ids is not None and ids.lookup is not None:
        _check_matrix(ids.lookup, "int64", [2, nodes.count])


def _check_edges(edges: Edges, counts: dict[NodeType, int]) -> None:
    source, target = ends(edges.type)
    _require({source, target} <= counts.keys(), f"{edges.type} joins unknown node types")
    _check_vector(edges.offsets, ("int64",), counts[target] + 1)
    for array in filter(None, (edges.sources, edges.edge_ids)):
        _check_vector(array, _ID_DTYPES, edges.count)
    _check_rows(edges.attributes, edges.count)
    for seeds in edges.seeds.values():
        _check_matrix(seeds.ids, "int64", [2, *seeds.ids.shape[-1:]])


def _check_features(features: Features, count: int) -> None:
    values, scales, chunks = features.values, features.scales, features.chunks
    _require(features.dtype in DTYPES, f"x has the unknown dtype {features.dtype!r}")
    _check_shape("x", [count, features.width])
    if chunks is None:
        _check_matrix(values, features.dtype, [count, features.width])
    else:
        _require(chunks.codec == "zstd", f"x has the unknown codec {chunks.codec!r}")
        _require(chunks.rows > 0, "the chunks of x have no rows")
        _check_vector(values, ("uint8",))
        _check_vector(chunks.offsets, ("int64",), -(-count // chunks.rows) + 1)
    if scales is not None:
        _require(features.dtype == "int8", "x has scales, but is not int8")
        _check_matrix(scales, "float32", [2, features.width])
    if features.row_of is not None:
        _check_vector(features.row_of, _ID_DTYPES, count)


def _check_shape(name: str, shape: list[int]) -> None:
    """Refuses an absurd shape, which the size of an empty or compressed file would not reveal."""
    is_possible = len(shape) <= _MOST_AXES and math.prod(filter(None, shape)) <= _MOST_VALUES
    _require(is_possible, f"{name} cannot have the shape {brief(shape)}")


def _check_matrix(array: ArrayFile, dtype: str, shape: list[int]) -> None:
    _require(array.dtype == dtype, f"{array.file} must hold {dtype}")
    _require(array.shape == shape, f"{array.file} must have shape {shape}")


def _check_rows(attributes: dict[str, ArrayFile], count: int) -> None:
    _require("num_nodes" not in attributes, "num_nodes cannot be an attribute")
    for array in attributes.values():
        _require(array.shape[:1] == [count], f"{array.file} must have {count} rows")


def _check_vector(array: ArrayFile, dtypes: tuple[str, ...], length: int | None = None) -> None:
    _require(array.dtype in dtypes, f"{array.file} must hold {' or '.join(dtypes)}")
    _require(len(array.shape) == 1, f"{array.file} must have one dimension")
    _require(length in (None, array.shape[0]), f"{array.file} must have {length} entries")


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)
