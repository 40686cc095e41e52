"""`stored/` has what 03e8f24 wrote: a store, a run that was stopped in its second epoch, and a
loader's state. The expected values are those with which that release went on."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import salient
from tests.training.runs import cli, metrics


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("stored"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def test_the_state_gives_the_rest_of_its_epoch():
    loader = salient.NeighborLoader(salient.load("store"), [3, 3], batch_size=50, shuffle=True)
    loader.load_state_dict(torch.load("state.pt", weights_only=True))
    assert [[*batch.n_id[:4].tolist(), batch.num_edges] for batch in loader] == [
        [69, 27, 82, 49, 354],
        [151, 61, 130, 41, 396],
        [120, 22, 125, 173, 261],
    ]


def test_the_run_predicts_and_resumes():
    cli("infer", "run", "--exact", "--nodes", "valid", "--out", "valid.npy")
    assert np.load("valid.npy")[:3, 0] == pytest.approx([0.07288, 0.36183, 0.35551], abs=1e-4)
    assert "step 4 of epoch 2" in cli("train", "--resume", "--out", "run")
    # Dropout has other masks now.
    losses = [each["loss"] for each in metrics("run")]
    assert losses == pytest.approx([1.0275, 0.7422, 0.6096], abs=0.05)
