"""Five Parquet tables with string ids, under a memory cap, against pandas and PyG's index."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
import yaml
from torch_geometric.data import HeteroData
from torch_geometric.sampler.utils import to_hetero_csc

import salient
from benchmarks.convert_scale import watch_conversion
from benchmarks.harness import Settings, in_new_process, print_table, require_peer
from salient._checks import size_text
from salient.convert.from_tables import convert_schema
from salient.convert.guess.options import TableOptions
from salient.convert.guess.schema import read_schema
from salient.convert.options import ConvertOptions

_NODES = {"user": 8_000_000, "item": 2_000_000}
_EDGES = {
    ("user", "buys", "item"): 50_000_000,
    ("user", "views", "item"): 30_000_000,
    ("user", "follows", "user"): 20_000_000,
}
_FEATURES = [f"f{number}" for number in range(8)]
_GROUP_ROWS = 1_000_000


def run(settings: Settings) -> None:
    require_peer()
    header = "Nodes", "Edges", "pandas + PyG, s", "SALIENT, s", "Ratio", "Growth", "Peak memory"
    print_table("From Parquet to an indexed graph, within 2 GB", header, _rows(settings))


def _rows(settings: Settings) -> Iterator[list[str]]:
    store, times = settings.work / "tables-store", []
    for share in (0.1 * settings.scale, settings.scale):
        folder, peer, ours = _generate(settings.work, share), [], []
        for _ in range(settings.rounds):
            peer.append(in_new_process(_read_with_pandas, folder))
            shutil.rmtree(store, ignore_errors=True)
            ours.append(watch_conversion(_convert, folder, store))
        peer_seconds, peer_edges = sorted(peer)[len(peer) // 2]
        times.append(seconds := sorted(ours)[len(ours) // 2][0])
        graph = salient.load(store)
        yield [
            f"{graph.num_nodes:,}",
            f"{peer_edges:,} / {graph.num_edges:,}",
            f"{peer_seconds:.1f}",
            f"{seconds:.1f}",
            f"{peer_seconds / seconds:.2f}x",
            f"{seconds / times[0]:.1f}x",
            size_text(max(memory for _, memory, _ in ours)),
        ]
    shutil.rmtree(store)


def _convert(folder: Path, store: Path) -> float:
    """This also keeps the ids, and writes everything through to the disk."""
    started = time.perf_counter()
    schema = read_schema(folder / "graph.yaml", TableOptions())
    convert_schema(schema, store, ConvertOptions(max_memory="2GB"))
    return time.perf_counter() - started


def _read_with_pandas(folder: Path) -> tuple[float, int]:
    started, data, ids = time.perf_counter(), HeteroData(), {}
    for name in _NODES:
        frame = pd.read_parquet(folder / f"{name}.parquet")
        ids[name] = pd.Index(frame["id"])
        data[name].x = torch.tensor(frame[_FEATURES].to_numpy())
    for edge_type in _EDGES:
        frame = pd.read_parquet(folder / f"{edge_type[1]}.parquet")
        ends = zip(edge_type[::2], ("src", "dst"), strict=True)
        numbers = np.stack([ids[name].get_indexer(frame[column]) for name, column in ends])
        data[edge_type].edge_index = torch.from_numpy(numbers)
        if "time" in frame:
            data[edge_type]["edge_time"] = torch.tensor(frame["time"].to_numpy())
    _, sources, _ = to_hetero_csc(data)
    return time.perf_counter() - started, sum(map(len, sources.values()))


def _generate(work: Path, share: float) -> Path:
    """Rows are in no order. Sources are uniform, and a few targets are popular."""
    folder, random = work / f"tables-{share:g}", np.random.default_rng(0)
    if (folder / "graph.yaml").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    ids = {}
    for name, count in _NODES.items():
        digits = pa.array(10**7 + random.permutation(int(count * share))).cast(pa.string())
        ids[name] = pc.binary_join_element_wise(name, digits, "-")
        features = {each: random.random(len(digits), np.float32) for each in _FEATURES}
        pq.write_table(pa.table({"id": ids[name]} | features), folder / f"{name}.parquet")
    for (source, relation, target), count in _EDGES.items():
        writer = None
        for done in range(0, total := int(count * share), _GROUP_ROWS):
            uniform = random.random((2, min(_GROUP_ROWS, total - done)))
            columns = {
                "src": ids[source].take((uniform[0] * len(ids[source])).astype(int)),
                "dst": ids[target].take((uniform[1] ** 2 * len(ids[target])).astype(int)),
            }
            if relation == "buys":
                columns["time"] = random.integers(1_500_000_000, 1_700_000_000, uniform.shape[1])
            table = pa.table(columns)
            writer = writer or pq.ParquetWriter(folder / f"{relation}.parquet", table.schema)
            writer.write_table(table)
        writer.close()
    schema = {
        "nodes": {name: {"file": f"{name}.parquet"} for name in _NODES},
        "edges": [{"type": list(each), "file": f"{each[1]}.parquet"} for each in _EDGES],
    }
    (folder / "graph.yaml").write_text(yaml.safe_dump(schema))
    return folder
