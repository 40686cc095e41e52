"""Small stores with held-out links, converted from tables as a user's are."""

import csv
from pathlib import Path

import numpy as np
import yaml

from tests.training.runs import cli

USERS, FILMS, TASTES = 60, 48, 4


def ratings(count=900):
    """Users rate films of their own taste, and even films highly. No pair repeats."""
    random = np.random.default_rng(0)
    users = random.integers(USERS, size=count)
    films = random.integers(FILMS // TASTES, size=count) * TASTES + users % TASTES
    pairs = dict.fromkeys(zip(users.tolist(), films.tolist(), strict=True))
    return [(f"u{a}", f"f{b}", 4.5 - 3 * (b % 2), at) for at, (a, b) in enumerate(pairs)]


def write_table(path, *rows):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def read_table(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def film_config(name="films", rows=None, *flags):
    write_table(f"{name}.csv", ("who", "what", "stars", "at"), *(rows or ratings()))
    columns = "--src", "who", "--dst", "what", "--edge-label", "stars"
    kind = "--edge-type", "user,rates,film", "--undirected", "--hold-out", "0.1,0.1"
    cli("convert", "--edges", f"{name}.csv", *columns, *kind, *flags, name)
    return config_for(name)


def pair_config(pairs, *flags, name="pairs"):
    write_table(f"{name}.csv", ("src", "dst", "time")[: len(pairs[0])], *pairs)
    cli("convert", "--edges", f"{name}.csv", "--hold-out", "0.1,0.2", *flags, name)
    return config_for(name)


def config_for(store):
    settings = {
        "device": "cpu",
        "data": {"name": "store", "path": str(Path(store).absolute())},
        "model": {"hidden_channels": 16, "dropout": 0.1},
        "loader": {"fanout": [4], "batch_size": 128, "num_workers": 0},
        "train": {"task": "link", "epochs": 6, "learning_rate": 0.03},
    }
    (path := Path(f"{store}.yaml")).write_text(yaml.safe_dump(settings))
    return path
