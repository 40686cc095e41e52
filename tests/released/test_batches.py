"""A seed keeps giving the batches that it gave when they were released."""

import gzip
import json
import pickle

import pytest

from tests.modes import MODES, OTHER_LOADERS
from tests.released.record import DIGESTS, PICKLED_MODES, digest, digests, pickle_of, seeded_loader

PINNED = json.loads(DIGESTS.read_text())


@pytest.mark.parametrize("num_workers", [0, 2])
@pytest.mark.parametrize("mode", MODES | OTHER_LOADERS)
def test_a_seed_gives_the_released_batches(mode, num_workers, tmp_path):
    assert digests(seeded_loader(mode, tmp_path, num_workers=num_workers)) == PINNED[mode]


def test_another_seed_gives_another_digest(tmp_path):
    assert digest(seeded_loader("uniform", tmp_path, seed=1)) != PINNED["uniform"][0]


@pytest.mark.parametrize("mode", PICKLED_MODES)
def test_a_released_pickle_carries_on_with_its_second_epoch(mode):
    loader = pickle.loads(gzip.decompress(pickle_of(mode).read_bytes()))
    assert loader.stats.batches == len(loader)
    assert digest(loader) == PINNED[mode][1]
