"""`salient infer` reads any ids, and what it wrote."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.commands import (
    SPLIT,
    capped,
    is_refusal,
    succeeds,
    table,
    training,
    written,
)

pytestmark = pytest.mark.slow


def run_with_ids(ids, *settings):
    ids = [*ids, *(f"n{number}" for number in range(40))]
    pd.DataFrame({"id": ids, "label": np.arange(len(ids)) % 2}).to_parquet("n.parquet")
    targets = [each for step in (1, 2, 3) for each in ids[step:] + ids[:step]]
    pd.DataFrame({"src": ids * 3, "dst": targets}).to_parquet("e.parquet")
    succeeds(f"convert --edges e.parquet --nodes n.parquet {SPLIT} --hold-out 0.1,0.1 s")
    succeeds(training("s", "train.epochs=1", *settings))


def test_a_full_disk_does_not_put_new_ids_beside_old_rows():
    """When overwriting NAME.npy fails, NAME.ids.npy still describes its rows."""
    run_with_ids([])
    table("first.csv", id=[f"n{number}" for number in range(20)])
    table("second.csv", id=[f"n{number}" for number in range(20, 40)])
    succeeds("infer run --embeddings --ids first.csv --out z.npy")
    ids = np.load("z.ids.npy").tolist()
    line = "infer run --embeddings --ids second.csv --out z.npy --overwrite"
    assert is_refusal(capped(line, "RLIMIT_FSIZE", 2000), "large|room")
    assert np.load("z.ids.npy").tolist() == ids


def test_a_list_of_ids_may_have_spaces():
    """A file with one id a line, such as New York, is not cut at the spaces."""
    run_with_ids(["New York", "Los Angeles", "New", "Los"])
    Path("ids.txt").write_text("New York\nLos Angeles\n")
    succeeds("infer run --ids ids.txt --out out.csv")
    assert written("out.csv").id.tolist() == ["New York", "Los Angeles"]


def test_a_list_of_ids_may_have_hashtags():
    """An id such as #ai can be asked for, without the --comment that infer does not have."""
    run_with_ids(["#ai", "#ml"])
    table("ids.csv", id=["n1", "#ai", "#ml"])
    succeeds("infer run --ids ids.csv --out out.csv")
    assert written("out.csv").id.tolist() == ["n1", "#ai", "#ml"]


def test_predictions_can_be_read_back_as_ids():
    """An id such as @alice, as infer wrote it to a CSV, is found again by --ids."""
    run_with_ids(["@alice", "=bob"])
    succeeds("infer run --out first.csv")
    succeeds("infer run --ids first.csv --out second.csv")
    assert written("second.csv").id.tolist() == written("first.csv").id.tolist()


def test_top_k_can_be_read_back_as_pairs():
    """--pairs takes the id and candidate of top_k.csv, also where the nodes' column was id."""
    run_with_ids([], "train.task=link")
    succeeds("infer run --top-k 1")
    succeeds("infer run --pairs run/top_k.csv --out out.csv")
    assert written("out.csv").dst.tolist() == written("run/top_k.csv").candidate.tolist()
