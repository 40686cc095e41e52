"""Small folders in the form of OGB's link datasets."""

from pathlib import Path

import numpy as np
import torch

from tests.convert.support import write_csv

PAIRS = np.array([[0, 1], [1, 2], [0, 1], [3, 0]])
HELD, NEGATIVES = np.array([[2, 3], [4, 0]]), np.array([[4, 1], [4, 2], [1, 3]])


def link_folder(name, joint=False, **changes):
    root = Path("renamed")
    files = {"edge": PAIRS, "node-feat": np.eye(5), "num-node-list": [5], "num-edge-list": [4]}
    saved = {"edge": HELD, "edge_neg": NEGATIVES}
    if name == "collab":
        files |= {"edge_weight": [1, 2, 3, 4], "edge_year": [2001, 2002, 2003, 2004]}
        saved |= {"weight": np.array([1, 2]), "year": np.array([2018, 2019])}
    elif name == "citation2":
        files["node_year"] = [2000] * 5
        saved = dict(zip(("source_node", "target_node"), HELD.T, strict=True))
        saved["target_node_neg"] = NEGATIVES.T
    for stem, rows in files.items():
        write_csv(root / "raw" / stem, rows)
    (split := root / "split" / ("throughput" if name == "ppa" else "time")).mkdir(parents=True)
    parts = dict.fromkeys(("train", "valid", "test"), saved | changes)
    for stem, content in ({"split_dict": parts} if joint else parts).items():
        torch.save(content, split / f"{stem}.pt")
    return root
