"""Running commands, comparing graphs, and small datasets in OGB's layouts."""

import gzip
import shutil
import zipfile
from pathlib import Path

import numpy as np
import torch

from salient.cli.main import app

NUM_NODES, NUM_EDGES = 300, 2500
MAG_NODES = {"author": 120, "field_of_study": 30, "institution": 9, "paper": 200}
MAG_EDGES = [
    ("author", "affiliated_with", "institution"),
    ("author", "writes", "paper"),
    ("paper", "cites", "paper"),
    ("paper", "has_topic", "field_of_study"),
]
ARCHIVES = {
    "ogbn-arxiv": "arxiv",
    "ogbn-products": "products",
    "ogbn-papers100M": "papers100M-bin",
    "ogbn-mag": "mag",
}


def run(*arguments):
    """The `salient` command in this process. It raises what the command would print."""
    app([str(each) for each in arguments], standalone_mode=False)


def edge_rows(graph, *attributes):
    """The sorted (source, destination, *attributes) of a homogeneous graph, in the user's ids."""
    ends = graph.to_pyg().edge_index
    ends = ends if graph.original_ids is None else graph.original_ids[ends]
    return sorted(zip(*ends.tolist(), *(graph[name].tolist() for name in attributes), strict=True))


def typed_rows(graph):
    """As `edge_rows`, for each edge type."""
    return {
        kind: in_ids(graph, kind, pairs) for kind, pairs in graph.to_pyg().edge_index_dict.items()
    }


def in_ids(graph, kind, pairs):
    ids = graph.original_ids or {}
    ends = [ids[end][row] if end in ids else row for end, row in zip(kind[::2], pairs, strict=True)]
    return sorted(zip(*(each.tolist() for each in ends), strict=True))


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return Path(name)


def sorted_pairs(edge_index):
    return sorted(map(tuple, torch.as_tensor(edge_index).T.tolist()))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def write_csv(path, rows, form="%s"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with gzip.open(f"{path}.csv.gz", "wt", compresslevel=1) as file:
        np.savetxt(file, np.asarray(rows), form, ",")


def ogb_folder(parent, name, order="C"):
    """A generated dataset, with parallel edges, loops, and nodes that have no edges."""
    random = np.random.default_rng(0)
    root = parent / name.replace("-", "_")
    raw = root / "raw"
    raw.mkdir(parents=True)
    (root / f"RELEASE_v{2 if name == 'ogbn-mag' else 1}.txt").write_text("")
    split = root / "split" / ("sales_ranking" if name == "ogbn-products" else "time")
    count = MAG_NODES["paper"] if name == "ogbn-mag" else NUM_NODES
    labels = random.integers(4, size=(count, 1))
    x = (random.standard_normal((count, 6)) + 3 * np.eye(6)[labels[:, 0]]).round(6)
    years = random.integers(1990, 2020, (count, 1))
    pairs = random.integers(3, count - 3, (NUM_EDGES, 2))
    members = random.permutation(count)
    parts = dict(zip(("train", "valid", "test"), np.split(members[:180], [100, 140]), strict=True))
    for part, nodes in parts.items():
        write_csv((split / "paper" if name == "ogbn-mag" else split) / part, nodes)

    if name == "ogbn-papers100M":
        labels = labels.astype(np.float32)
        labels[members[180:]] = np.nan
        np.savez_compressed(raw / "node-label.npz", node_label=labels)
        np.savez_compressed(
            raw / "data.npz",
            edge_index=np.array(pairs.T, order=order),
            num_nodes_list=[count],
            num_edges_list=[NUM_EDGES],
            node_feat=np.array(x, np.float32, order=order),
            node_year=years,
        )
    elif name == "ogbn-mag":
        flags = [list(MAG_NODES), [each == "paper" for each in MAG_NODES]]
        write_csv(raw / "num-node-dict", [list(MAG_NODES), list(MAG_NODES.values())])
        write_csv(raw / "nodetype-has-label", flags)
        write_csv(split / "nodetype-has-split", flags)
        write_csv(raw / "triplet-type-list", MAG_EDGES)
        write_csv(raw / "node-feat/paper/node-feat", x)
        write_csv(raw / "node-feat/paper/node_year", years)
        write_csv(raw / "node-label/paper/node-label", labels)
        for number, triplet in enumerate(MAG_EDGES):
            folder, size = raw / "relations" / "___".join(triplet), 400 + 100 * number
            limits = [MAG_NODES[triplet[0]], MAG_NODES[triplet[2]]]
            write_csv(folder / "edge", random.integers(limits, size=(size, 2)))
            write_csv(folder / "num-edge-list", [size])
            write_csv(folder / "edge_reltype", [number] * size)
    else:
        files = {"edge": pairs, "node-feat": x, "node-label": labels}
        files |= {"num-node-list": [count], "num-edge-list": [NUM_EDGES]}
        for stem, rows in (files | ({"node_year": years} if name == "ogbn-arxiv" else {})).items():
            write_csv(raw / stem, rows)
    return root


def ogb_archive(parent, name):
    root, path = ogb_folder(parent / "unpacked", name), parent / f"{ARCHIVES[name]}.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(root.rglob("*.*")):
            archive.write(file, f"{ARCHIVES[name]}/{file.relative_to(root)}")
    shutil.rmtree(root.parent)
    return path
