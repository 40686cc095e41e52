"""`salient convert --parts`, and which rank gets which part."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import salient
from salient.catalogue.synthetic import GraphRecipe, generate
from salient.pipeline.sharding import Batching, Homes
from salient.store.manifest import Part, read_manifest
from salient.store.mapping import StoredArray
from salient.store.parts import choose_parts
from tests.parts.support import divided
from tests.support import random_graph
from tests.training.runs import cli

pytestmark = pytest.mark.slow  # Compiling the partitioner takes seconds.


def owners_in(folder):
    return StoredArray(Path(folder), read_manifest(Path(folder)).nodes[0].share.owners).array()


def test_parts_are_balanced_keep_neighbours_together_and_hold_only_their_rows():
    data = generate(GraphRecipe(12_000, 120_000, 4, 5, 250, 0.1, 0.1, 1500))
    assert "part-2 of 3" in divided(data, 3)
    owners = owners_in("parts/part-0")
    for mask in (data.train_mask.numpy(), slice(None)):
        counts = np.bincount(owners[mask])
        assert np.abs(counts / counts.mean() - 1).max() <= 0.011
    ends = owners[data.edge_index.numpy()]
    # A tenth of the links ignore communities. A random split would cut two thirds of all.
    assert (ends[0] != ends[1]).mean() < 0.1
    for number in range(3):
        manifest = read_manifest(folder := Path(f"parts/part-{number}"))
        assert np.array_equal(owners_in(folder), owners)
        rows = StoredArray(folder, manifest.nodes[0].features.values).array()
        assert np.array_equal(rows, data.x.numpy()[owners == number])
    summary = json.loads(cli("info", "parts", "--json"))
    assert [part["nodes"][0]["owned"] for part in summary["parts"]] == np.bincount(owners).tolist()


def test_tables_become_parts_in_one_step_and_replace_earlier_ones():
    Path("e.csv").write_text("src,dst\na,b\nb,c\nc,d\n")
    Path("n.csv").write_text("id,f\na,1\nb,2\nc,3\nd,4\n")
    command = "convert", "--edges", "e.csv", "--nodes", "n.csv", "--features", "f", "out"
    cli(*command, "--parts", 5, "--compress", "zstd")
    assert "Every checksum matches" in cli("info", "out", "--verify")
    with pytest.raises(FileExistsError, match="--overwrite"):
        cli(*command, "--parts", 2)
    Path("out/notes.txt").touch()
    with pytest.raises(FileExistsError, match=r"notes\.txt is no part"):
        cli(*command, "--parts", 2, "--overwrite")
    Path("out/notes.txt").unlink()
    cli(*command, "--parts", 2, "--overwrite")
    assert sorted(each.name for each in Path("out").iterdir()) == ["part-0", "part-1"]
    cli("convert", "--edges", "e.csv", "--nodes", "n.csv", "--like", "out", "new")
    assert salient.load("new").x.flatten().tolist() == [1, 2, 3, 4]


def test_what_cannot_be_divided_or_opened_is_refused():
    divided(random_graph(), 2)
    salient.save(Data(edge_index=torch.tensor([[0], [1]]), num_nodes=2), "bare")
    for words, message in (
        (("plain", "new", "--parts", 0), "--parts must be at least 1"),
        (("plain", "new", "--parts", 257), "--parts must be at most 256"),
        (("bare", "new", "--parts", 2), "--parts needs an x"),
        (("parts", "new"), "is in parts"),
        (("parts/part-1", "new"), "is in parts"),
    ):
        with pytest.raises(ValueError, match=message):
            cli("convert", *words)
    for path, options, message in (
        ("parts", {}, "Start under torchrun"),
        ("parts/part-0", {}, "Start under torchrun"),
        ("parts", {"host_cache": "1MB"}, "needs a whole store"),
        ("parts", {"remote_cache": -1}, "remote_cache must be a size"),
        ("parts", {"remote_cache": True}, "remote_cache must be a size"),
        ("whole", {"remote_cache": 0.3}, "needs parts"),
    ):
        with pytest.raises(ValueError, match=message):
            salient.load(path, **options)


def chosen(count, *seen, whole=lambda rank: "a"):
    views = [
        {Part(n, count, whole(r)): Path(f"part-{n}") for n in own} for r, own in enumerate(seen)
    ]
    return [part.number for part in choose_parts(views)]


def test_ranks_spread_over_the_parts_that_they_see():
    assert chosen(3, *[range(3)] * 3) == [0, 1, 2]
    assert chosen(2, *[range(2)] * 6) == [0, 0, 0, 1, 1, 1]
    assert chosen(2, [1], [1], [1], [0]) == [1, 1, 1, 0]
    assert chosen(4, [2, 3], [2, 3], [0, 1], [0, 1]) == [2, 3, 0, 1]
    with pytest.raises(FileNotFoundError, match="no rank finds part-1, part-3"):
        chosen(4, [0], [2], [0], [2])
    with pytest.raises(ValueError, match="part-1 gets none of the 2"):
        chosen(4, range(4), range(4))
    with pytest.raises(ValueError, match="parts of different stores"):
        chosen(2, [0], [1], whole=str)


@pytest.mark.parametrize("parts", [(0, 1, 2), (1, 0, 1, 0, 0)])
@pytest.mark.parametrize("count", [0, 2, 13, 61, 400])
@pytest.mark.parametrize("drop_last", [False, True])
def test_seats_get_their_quotas_and_as_many_of_their_own_seeds_as_fit(parts, count, drop_last):
    random = np.random.default_rng(count)
    homes = Homes(random.integers(max(parts) + 1, size=count).astype(np.uint8), parts)
    batching, order = Batching(count, 4, drop_last, len(parts)), random.permutation(count)
    seats, seated = homes.deal(order, batching), np.sort(parts)
    steps = range(len(batching))
    quotas = np.array(
        [sum(len(batching.span(s, seat)) for s in steps) for seat in range(len(parts))]
    )
    assert np.bincount(seats[seats >= 0], minlength=len(parts)).tolist() == quotas.tolist()
    assert [seated[homes.seat(rank)] for rank in range(len(parts))] == list(parts)
    for part in set(parts):
        is_own = homes.of_seeds[order] == part
        at_home = is_own & (seats >= 0) & (seated[seats] == part)
        assert at_home.sum() == min(is_own.sum(), quotas[seated == part].sum())
