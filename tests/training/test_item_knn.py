"""Item-kNN against its definition, and the recommender that is chosen with no settings."""

from pathlib import Path

import numpy as np
import pytest

from salient.training.tasks.item_knn import ItemKnn
from tests.commands import result, succeeds, table, training


def test_scores_are_sums_of_cosines(rng):
    links = rng.integers([[30], [20]], size=(2, 200))
    known = np.zeros((30, 20))
    known[tuple(links)] = 1
    unit = known / np.sqrt(known.sum(0))
    expected = known @ (unit.T @ unit * (1 - np.eye(20)))
    knn = ItemKnn(links, (30, 20))
    assert knn.against_all(0, np.arange(30)).toarray() == pytest.approx(expected, abs=1e-5)
    assert knn.against_all(1, np.arange(20)).toarray() == pytest.approx(expected.T, abs=1e-5)
    assert knn.of_pairs(*links) == pytest.approx(expected[tuple(links)], abs=1e-5)


@pytest.mark.slow
def test_the_default_recommender_finds_each_users_taste(rng):
    """Each of ten tastes has twenty items, so a list of twenty can hold all that a user likes."""
    users = np.arange(200).repeat(10)
    items = np.concatenate([user % 10 * 20 + rng.choice(20, 10, False) for user in range(200)])
    table("e.csv", user=users, item=items)
    succeeds("convert --edges e.csv --edge-type user,likes,item --hold-out 0.1,0.1 s")
    succeeds(training("s", "train.epochs=3"))
    assert "LightGCN" in Path("run/config.yaml").read_text()
    assert result()["metric"] == "recall@20"
    assert result()["test_score"] > 0.95 > 0.5 > result()["baseline_score"]
