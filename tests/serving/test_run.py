"""Using a model by the ids of the user's files."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import salient
from salient.store.naming import NodeIds
from tests.training.link_graphs import (
    FILMS,
    USERS,
    config_for,
    film_config,
    ratings,
    read_table,
    write_table,
)
from tests.training.runs import ROOT, cli, learnable_graph, result, settings

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("films"))
        changes = settings("loader.eval_fanout=[-1]", "train.metric=recall@5")
        cli("train", film_config(), "--out", "run", *changes)
    return folder / "run"


def test_lists_hold_the_best_of_the_new_pairs(films):
    run, rated = salient.load_run(films), {row[:2] for row in ratings()}
    cli("infer", films, "--top-k", 3, "--out", "top.csv")
    rows = read_table("top.csv")
    assert (list(rows[0]), len(rows)) == (["id", "rank", "candidate", "score"], 3 * USERS)
    pairs = [("u7", f"f{n}") for n in range(FILMS) if ("u7", f"f{n}") not in rated]
    scores = run.predict(pairs)[:, 0]
    expected = [pairs[place][1] for place in scores.argsort(descending=True)]
    (listed,) = run.top_k(["u7"], k=10**9)
    assert [film for film, _ in listed] == expected
    assert [score for _, score in listed] == pytest.approx(sorted(scores.tolist())[::-1], abs=1e-5)
    own = [(row["rank"], row["candidate"]) for row in rows if row["id"] == "u7"]
    assert own == list(zip("123", expected, strict=False))
    assert_close(run.embed(["u7"]) @ run.embed([pairs[0][1]], "film").T, scores[:1, None])


@pytest.mark.parametrize("flags", [[], ["--exact"]])
def test_inference_repeats_the_test_score(films, flags):
    output = cli("infer", films, "--nodes", "test", "--out", "top.parquet", *flags)
    assert f"Test recall@5: {result(films)['test_score']:.2%}" in output


@pytest.mark.parametrize(
    "text",
    [
        "u3,f1\nu0,f2\n",
        "src,dst\nu3,f1\nu0,f2\n",
        "note;What;WHO\na;f1;u3\nb;f2;u0\n",
        "Pairs to try\n\nwho,what\nu3,f1\nu0,f2\n",
        "film_id\tuser\r\nf1\tu3\r\nf2\tu0",
        '{"who": "u3", "what": "f1"}\n{"who": "u0", "what": "f2"}\n',
    ],
)
def test_pairs_as_people_write_them(films, text):
    Path("given").write_text(text)
    cli("infer", films, "--pairs", "given", "--out", "out.csv")
    rows, pairs = read_table("out.csv"), [("u3", "f1"), ("u0", "f2")]
    assert [(row["src"], row["dst"]) for row in rows] == pairs
    expected = salient.load_run(films).predict(pairs)[:, 0].tolist()
    assert [float(row["score"]) for row in rows] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("flags", "text", "message"),
    [
        (["--ids"], "u1\nu999\n", r"line 2: .*'u999', but no user has that id"),
        (["--ids"], "u999\nu1\n", r"line 1: .*'u999'.* If it is a header"),
        (["--ids"], "id,\nu999,\nu1,\n", "line 2"),
        (["--ids"], "id\n", "has no rows"),
        (["--pairs"], "u1\nu2\n", "the columns src and dst"),
        (["--pairs"], "f1,u1\n", "no user has that id"),
        (["--pairs"], "src,dst\nu1,\n", "must hold an id"),
        (["--top-k", 3, "--pairs"], "", "cannot be combined with --top-k"),
        (["--top-k", 0, "--ids"], "", "--top-k must be at least 1"),
        (["--embeddings", "--node-type", "movie", "--ids"], "", "the links join the types"),
    ],
)
def test_a_bad_request_is_named(films, flags, text, message):
    Path("given").write_text(text)
    with pytest.raises(ValueError, match=message):
        cli("infer", films, "--out", "out.csv", *flags, "given")
    assert not Path("out.csv").exists()


def test_bad_ids_in_python(films):
    run = salient.load_run(films)
    for ids, message in [(["u1", "x"], "'x' belongs to no user"), ("u1", "a list"), ([1.0], "one")]:
        with pytest.raises((TypeError, ValueError), match=message):
            run.top_k(ids)
    with pytest.raises(ValueError, match=r"takes \(source, target\) pairs"):
        run.predict(["u1", "u2"])
    assert run.top_k([]) == []


def test_embeddings_are_matched_by_id_and_other_types_are_refused(films):
    film_config("other", [("a new user", "f1", 1.5, 0), *ratings()])
    then, now = (salient.load_run(films, data=data) for data in (None, "other"))
    tables = [run._trained._graph["user"].x for run in (then, now)]
    assert torch.equal(tables[1], torch.cat([torch.zeros(1, 16), tables[0]]))
    assert len(now.top_k(["a new user"], 3)[0]) == 3
    salient.save(learnable_graph(), "plain")
    with pytest.raises(ValueError, match="Only the training graph has the type"):
        salient.load_run(films, data="plain")


def test_nodes_by_their_ids():
    data = learnable_graph()
    ids = 1000 - 3 * np.arange(data.num_nodes)
    table = pd.DataFrame(data.x.numpy(), columns=list("abcdef"))
    table.assign(key=ids, label=np.array(["x", "y", "z"])[data.y]).to_csv("nodes.csv", index=False)
    write_table("edges.csv", *ids[data.edge_index.T].tolist())
    files = "--edges", "edges.csv", "--nodes", "nodes.csv", "--id", "key"
    cli("convert", *files, "--make-split", "0.6,0.2,0.2", "store")
    cli(
        "train",
        config_for("store"),
        "--out",
        "run",
        *settings("loader.fanout=[-1,-1]", "train.task=null"),
    )
    cli("infer", "run", "--out", "all.npy")
    state, run = torch.get_rng_state(), salient.load_run("run", device="cpu")
    everyone = torch.from_numpy(np.load("all.npy"))
    assert_close(run.predict([997, "1000", np.int64(997)]), everyone[[1, 0, 1]])
    assert (run.class_names, run.embed(torch.tensor([997])).shape) == (["x", "y", "z"], (1, 16))
    assert torch.equal(state, torch.get_rng_state())
    cli("infer", "run", "--ids", write_table("some.csv", ["key"], [994], [1000]))
    rows = read_table("run/predictions.csv")
    assert [(row["id"], row["prediction"]) for row in rows] == [("994", "z"), ("1000", "x")]


@pytest.mark.parametrize("has_lookup", [True, False])
@pytest.mark.parametrize("ids", [["b", "", "é", "7", "b "], [9, -(2**63), 0, 7, 2**63 - 1]])
def test_every_id_is_found_and_no_other(ids, has_lookup, monkeypatch):
    monkeypatch.setattr("xxhash.xxh3_64_intdigest", len)  # So that keys collide.
    graph = salient.Graph.from_pyg(learnable_graph(4, 1))
    graph.original_ids = [*ids, ids[0]]
    salient.save(graph, "store")
    if not has_lookup:
        document = json.loads((path := Path("store/manifest.json")).read_text())
        del document["nodes"][0]["original_ids"]["lookup"]
        path.write_text(json.dumps(document))
    found = NodeIds(salient.load("store"), None).find([*map(str, ids), "c", "07", str(2**63)])
    assert found.tolist() == [-2, 1, 2, 3, 4, -1, -1, -1]


def follow(page):
    manual = (ROOT / "docs" / page).read_text()
    for language, code in re.findall(r"```(\w+)\n(.*?)```", manual, re.DOTALL):
        if language == "python":
            exec(code, {})
        for line in code.splitlines() if language == "sh" else ():
            cli(*shlex.split(line.removeprefix("salient ")))


def test_the_tutorial_on_formula_1(real_data):
    shutil.copytree(real_data / "f1", "f1", copy_function=shutil.copyfile)
    for path in Path("f1").iterdir():
        Path(path.name).symlink_to(path)
    shutil.copy(ROOT / "examples" / "f1.yaml", ".")
    follow("relational.md")
    outcome = result("runs/dnf")
    assert (outcome["metric"], outcome["test_score"] > 0.8) == ("roc_auc", True)
    today, then, tomorrow = (
        pd.read_csv(f"{a}.csv") for a in ("next-month", "june-2012", "tomorrow")
    )
    assert len(today) == len(pd.read_csv("drivers.csv"))
    assert today.equals(tomorrow)
    assert not today.equals(then)


def test_the_tutorial_on_movielens(real_data):
    for name in ("ratings.csv", "movies.csv"):
        shutil.copy(real_data / "movielens_small" / name, ".")
    shutil.copy(ROOT / "examples" / "movielens.yaml", "schema.yaml")
    shutil.copy(ROOT / "configs" / "movielens.yaml", ".")
    follow("tutorial.md")
    lists, rated = pd.read_csv("films.csv"), pd.read_csv("ratings.csv")
    assert lists.groupby("id").size().to_dict() == dict.fromkeys(rated.userId, 10)
    assert lists.merge(rated, left_on=["id", "candidate"], right_on=["userId", "movieId"]).empty
    recall, error = result("runs/films"), result("runs/stars")
    assert recall["test_score"] > recall["baseline_score"]
    assert error["test_score"] < error["baseline_score"]
