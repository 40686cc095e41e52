"""A reader of `x` that follows docs/store-format.md, and shares no code with salient."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa


def manifest_of(store):
    return json.loads((Path(store) / "manifest.json").read_text())


def read_array(store, entry):
    return np.fromfile(Path(store) / entry["file"], entry["dtype"]).reshape(entry["shape"])


def nodes_of(store, node_type=None):
    return next(nodes for nodes in manifest_of(store)["nodes"] if nodes["type"] == node_type)


def read_row_of(store, node_type=None):
    return read_array(store, nodes_of(store, node_type)["features"]["row_of"])


def read_x(store, node_type=None):
    nodes = nodes_of(store, node_type)
    if (x := nodes.get("features")) is None:
        return read_array(store, nodes["attributes"]["x"])
    rows = read_array(store, x["values"])
    if chunks := x["chunks"]:
        offsets, content = read_array(store, chunks["offsets"]), b""
        row_bytes = x["width"] * np.dtype(x["dtype"]).itemsize
        for number, start in enumerate(range(0, nodes["count"], chunks["rows"])):
            size = min(chunks["rows"], nodes["count"] - start) * row_bytes
            frame = rows[offsets[number] : offsets[number + 1]]
            content += pa.decompress(frame, size, chunks["codec"], asbytes=True)
        rows = np.frombuffer(content, x["dtype"]).reshape(-1, x["width"])
    if x["row_of"]:
        rows = rows[read_array(store, x["row_of"])]
    if x["scales"]:
        shifts, scales = read_array(store, x["scales"])
        rows = ((rows.astype(np.float32) + shifts) * scales).astype(np.float16)
    return rows
