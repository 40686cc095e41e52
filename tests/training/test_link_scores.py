"""The scores of links against their definitions, worked out one link at a time."""

import math

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import salient
from salient._ranks import Ranks
from salient.training.config import Config, TrainConfig
from salient.training.tasks.decoders import make_decoder
from salient.training.tasks.link_metrics import Measure
from salient.training.tasks.links import LinkTask
from salient.training.tasks.ranking import places_behind
from salient.training.tasks.task import Scorer
from tests.support import import_ogb

NODES = 30
_PAIRS = np.random.default_rng(0).permutation(np.argwhere(~np.eye(NODES, dtype=bool)))
TRAIN, VALID, TEST = (each.tolist() for each in np.split(_PAIRS[:260], [180, 220]))


def scored(metric, rows, decoder, amount=None, repeats=()):
    graph = salient.Graph.from_pyg(Data(edge_index=torch.tensor(TRAIN).T, num_nodes=NODES))
    graph.link_split = {"valid": torch.tensor(VALID).T, "test": torch.tensor([*TEST, *repeats]).T}
    config = Config(train=TrainConfig(metric=metric, eval_negatives=amount))
    task = LinkTask(graph, config, None)
    task.out_channels = rows.size(1)
    scorer = Scorer(lambda _, nodes, __: rows[nodes], decoder, Ranks(), torch.device("cpu"))
    return task.score("test", scorer).value, task


@pytest.fixture(params=["dot", "distmult", "mlp"])
def model(request, monkeypatch):
    """Its rows, its decoder, and the score of every pair. Blocks hold only a few of them."""
    monkeypatch.setattr("salient.training.tasks.ranking._BLOCK_VALUES", 96)
    monkeypatch.setattr("salient.training.tasks.ranking._MOST_QUERIES", 4)
    torch.manual_seed(0)
    rows, decoder = torch.randn(NODES, 8), make_decoder(request.param, 8, 1)
    return rows, decoder, decoder(rows.unsqueeze(1), rows).squeeze(2).detach().numpy()


def test_filtered_ranks(model):
    rows, decoder, scores = model
    known, ranks = [*TRAIN, *VALID, *TEST, *([n, n] for n in range(NODES))], []
    for a, b in TEST:
        for others in ([[a, n] for n in range(NODES)], [[n, b] for n in range(NODES)]):
            ranks.append(1 + sum(scores[tuple(p)] > scores[a, b] for p in others if p not in known))
    ranks = np.array(ranks)
    assert scored("mrr", rows, decoder, "all")[0] == pytest.approx(np.mean(1 / ranks))
    assert scored("hits@3", rows, decoder, "all")[0] == pytest.approx(np.mean(ranks <= 3))


def test_lists(model):
    rows, decoder, scores = model
    recalls, gains = [], []
    for a in {a for a, _ in TEST}:
        allowed = [n for n in range(NODES) if n != a and [a, n] not in TRAIN + VALID]
        hits = [[a, n] in TEST for n in sorted(allowed, key=lambda n: -scores[a, n])[:5]]
        count = sum(source == a for source, _ in TEST)
        worth = [1 / math.log2(place + 2) for place in range(5)]
        recalls.append(sum(hits) / count)
        gains.append(np.dot(hits, worth) / sum(worth[:count]))
    assert scored("recall@5", rows, decoder)[0] == pytest.approx(np.mean(recalls))
    assert scored("recall@5", rows, decoder, None, TRAIN[:50])[0] == pytest.approx(np.mean(recalls))
    assert scored("ndcg@5", rows, decoder)[0] == pytest.approx(np.mean(gains))


def test_drawn_negatives_are_fixed_and_unknown(model):
    rows, decoder, scores = model
    score, task = scored("mrr", rows, decoder, 7)
    negatives = task.scoring._drawn["test"]
    assert negatives.shape == (len(TEST), 7)
    ranks = []
    for (a, b), row in zip(TEST, negatives.tolist(), strict=True):
        assert not any(n == a or [a, n] in TRAIN + VALID + TEST for n in row)
        ranks.append(1 + (scores[a, row] > scores[a, b]).sum())
    assert score == pytest.approx(np.mean(1 / np.array(ranks)))
    torch.manual_seed(1)
    assert scored("mrr", rows, decoder, 7)[0] == score


@pytest.mark.parametrize(
    ("metric", "amount", "expected"),
    [("mrr", 10, 1 / 6), ("hits@5", None, 0), ("roc_auc", None, 0.5), ("hits@5", "all", 0)],
)
def test_a_constant_model_gains_nothing_from_ties(metric, amount, expected):
    rows = torch.full((NODES, 37), 0.37)
    assert scored(metric, rows, make_decoder("dot", 37, 1), amount)[0] == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["mrr", "roc_auc", "recall@3"])
def test_nan_is_refused(metric):
    with pytest.raises(ValueError, match="NaN"):
        scored(metric, torch.full((NODES, 2), torch.nan), make_decoder("dot", 2, 1))


def test_the_measures_agree_with_ogb():
    positives, negatives = torch.randint(9, (50,)).float(), torch.randint(6, (50, 20)).float()
    ours = Measure("mrr").of_ranks(1 + places_behind(positives, negatives))
    evaluator, pool = import_ogb("ogb.linkproppred").Evaluator, negatives.flatten()
    theirs = evaluator("ogbl-citation2").eval({"y_pred_pos": positives, "y_pred_neg": negatives})
    assert ours.tolist() == pytest.approx(theirs["mrr_list"])
    theirs = evaluator("ogbl-collab").eval({"y_pred_pos": positives, "y_pred_neg": pool})
    assert Measure("hits", 50).of_pool(positives, pool) == theirs["hits@50"]
