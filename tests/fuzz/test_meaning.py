"""Random graphs, written in random ways. What converts must be the graph that was written."""

import copy
import csv
import gzip
import io
import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest
import yaml

import salient
from salient.convert.from_tables import convert_schema
from salient.convert.guess.options import TableOptions
from salient.convert.guess.schema import read_schema
from salient.convert.options import ConvertOptions
from tests.fuzz.cases import Case, damaged
from tests.fuzz.documents import JSON_VALUES, places

pytestmark = pytest.mark.slow

ID_POOLS = [
    [3, 7, 11, 500, 2**40, 2**62],
    ["ash", "elm", "é", "a b", "x,y", 'q"r', "t;u", "007", "日本"],
]


def as_csv(table, random):
    writer = csv.writer(
        text := io.StringIO(),
        delimiter=random.choice(",;\t|"),
        lineterminator=random.choice(["\n", "\r\n"]),
        quoting=random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    )
    writer.writerows([table, *zip(*table.values(), strict=True)])
    content = text.getvalue().encode(random.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))
    return gzip.compress(content) if random.random() < 0.2 else content


def as_json_lines(table, random):
    is_escaped = random.random() < 0.5
    rows = pa.table(table).to_pylist()
    return "".join(json.dumps(row, ensure_ascii=is_escaped) + "\n" for row in rows).encode()


def as_parquet(table, random):
    pa.parquet.write_table(pa.table(table), file := io.BytesIO(), random.choice([2, 99]))
    return file.getvalue()


def write_graph(random):
    """Returns its schema, its edges and each node's feature."""
    ids = random.sample(random.choice(ID_POOLS), 5)
    nodes = {"key": ids, "mass": [random.randrange(-80, 80) / 8 + 1 / 16 for _ in ids]}
    pairs = random.sample([(a, b) for a in ids for b in ids if a != b], 9)
    edges = {"head": [a for a, _ in pairs], "tail": [b for _, b in pairs]}
    for name, table in (("nodes", nodes), ("edges", edges)):
        shuffled = dict(random.sample(list(table.items()), len(table)))
        write = random.choice([as_csv, as_csv, as_json_lines, as_parquet])
        Path(name).write_bytes(write(shuffled, random))
    schema = {
        "nodes": {"tree": {"file": "nodes", "id": "key", "features": ["mass"]}},
        "edges": [{"type": ["tree", "shades", "tree"], "file": "edges", "src": "head"}],
    }
    schema["edges"][0] |= {"dst": "tail", "undirected": False}
    return schema, pairs, dict(zip(ids, nodes["mass"], strict=True))


def converted():
    schema = read_schema(Path("schema.yaml"), TableOptions())
    convert_schema(schema, Path("store"), ConvertOptions(), overwrite=True)
    return salient.load("store")


def assert_is_the_graph(graph, pairs, masses):
    data, ids = graph.to_pyg(), graph.original_ids
    ids = list(ids["tree"] if isinstance(ids, dict) else ids)
    (nodes,), (edges,) = data.node_stores, data.edge_stores
    assert dict(zip(ids, nodes.x[:, 0].tolist(), strict=True)) == masses
    assert sorted((ids[a], ids[b]) for a, b in edges.edge_index.T.tolist()) == sorted(pairs)


def spoilt(schema, random):
    container, key = random.choice(list(places(schema := copy.deepcopy(schema))))
    if random.random() < 0.3:
        del container[key]
    else:
        container[key] = random.choice([*JSON_VALUES, "nodes", "head", "key", "true"])
    return schema


def test_a_schema_gives_the_graph_or_its_fault_is_named(fuzz, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.chdir(tmp_path)

    def make_case(random):
        schema, pairs, masses = write_graph(random)
        harm = random.choice([None, None, "value", "bytes"])
        content = yaml.safe_dump(
            spoilt(schema, random) if harm == "value" else schema,
            default_flow_style=random.choice([True, False, None]),
            default_style=random.choice([None, '"', "'"]),
        ).encode(random.choice(["utf-8", "utf-8-sig", "utf-16"]))
        if harm == "bytes":
            content = damaged(content, random, [b"&a ", b"*a", b"!!x ", b"---\n", b"\t", b"? "])
        Path("schema.yaml").write_bytes(content)

        def attempt():
            graph = converted()
            graph.to_pyg().validate()
            if harm is None:
                assert_is_the_graph(graph, pairs, masses)

        files = [Path(name).read_bytes() for name in ("nodes", "edges")]
        causes = ("schema.yaml", "nodes", "edges", "--", "does not exist") if harm else ()
        return Case(f"{content!r} for {files!r:.600}", attempt, causes)

    fuzz(make_case, 150)
