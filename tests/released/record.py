"""What a release must keep giving. `python -m tests.released.record` adds what is not yet pinned.

It never changes an entry: each was written by the release that introduced it.
"""

import gzip
import hashlib
import json
import pickle
import tempfile
from pathlib import Path

import torch

from tests.modes import MODES, OTHER_LOADERS
from tests.support import random_graph

FOLDER = Path(__file__).parent
DIGESTS = FOLDER / "digests.json"
PICKLED_MODES = ("cached", "window", "links", "hetero_links", "sharded", "blocks")


def seeded_loader(mode, folder, **options):
    options = {"batch_size": 16, "shuffle": True, "seed": 2026} | options
    return (MODES | OTHER_LOADERS)[mode](random_graph(60, 900), folder, **options)


def digest(batches):
    """Of everything but floats, whose random values vary with torch's build."""
    found = hashlib.sha256()
    for batch in batches:
        for store in batch.stores:
            for name, value in sorted(store.items()):
                if isinstance(value, torch.Tensor):
                    value = value.coalesce().indices() if value.is_sparse else value
                    held = None if value.is_floating_point() else value.tolist()
                    value = str(value.dtype), list(value.shape), held
                found.update(repr((store._key, name, value)).encode())
    return found.hexdigest()[:24]


def digests(loader):
    """Of two epochs, and of a batch that is made outside them."""
    lone = loader if callable(loader) else loader.collate_fn
    return [digest(loader), digest(loader), digest([lone([5, 1, 5])])]


def pickle_of(mode):
    return FOLDER / f"{mode}.pickle.gz"


def main():
    pinned = json.loads(DIGESTS.read_text()) if DIGESTS.exists() else {}
    for mode in MODES | OTHER_LOADERS:
        with tempfile.TemporaryDirectory() as folder:
            pinned.setdefault(mode, digests(seeded_loader(mode, Path(folder))))
    lines = ",\n".join(f"  {json.dumps(mode)}: {json.dumps(pinned[mode])}" for mode in pinned)
    DIGESTS.write_text(f"{{\n{lines}\n}}\n")
    for mode in PICKLED_MODES:
        if not pickle_of(mode).exists():
            loader = seeded_loader(mode, None, num_workers=2)
            list(loader)
            pickle_of(mode).write_bytes(gzip.compress(pickle.dumps(loader), mtime=0))


if __name__ == "__main__":
    main()
