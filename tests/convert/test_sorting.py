import numpy as np
import pytest

from salient.convert import edges, sorting
from salient.convert.sorting import KEY, ExternalSorter
from salient.store.writing import StoreWriter


@pytest.mark.parametrize("memory", [400, 5000, 10**6])
@pytest.mark.parametrize("merges", [False, True])
@pytest.mark.parametrize("pattern", ["random", "ascending", "descending", "equal"])
def test_any_memory_gives_the_stable_order(pattern, merges, memory, tmp_path, monkeypatch):
    monkeypatch.setattr(sorting, "_SLICE_BYTES", 100)
    keys = np.random.default_rng(0).integers(90, size=400).astype(np.uint64) + np.uint64(2**63)
    ordered = np.sort(keys)
    keys = {"ascending": ordered, "descending": ordered[::-1], "equal": keys * 0}.get(pattern, keys)
    reducers = {"row": np.add} if merges else None
    sorter = ExternalSorter({"row": "int64"}, len(keys), memory, tmp_path, reducers)
    for rows in np.array_split(np.arange(len(keys)), 9):
        sorter.add({KEY: keys[rows], "row": rows})
    actual = [
        pair
        for block in sorter.sorted_blocks()
        for pair in zip(block[KEY].tolist(), block["row"].tolist(), strict=True)
    ]
    expected = sorted((key, row) for row, key in enumerate(keys.tolist()))
    if merges:
        distinct = sorted(set(keys.tolist()))
        expected = [(key, sum(row for k, row in expected if k == key)) for key in distinct]
    assert actual == expected
    assert not list(tmp_path.iterdir())


def test_offsets_are_written_beyond_32_bits(tmp_path):
    keys = np.array([1 << 32, 1 << 32 | 2**31, 3 << 32], np.uint64)
    with StoreWriter(tmp_path).open("offsets", "int64") as offsets:
        edges._append_offsets(offsets, 4, keys, before=2**32 - 1)
    written = np.fromfile(tmp_path / "offsets.bin", np.int64)
    assert (written - 2**32).tolist() == [-1, -1, 1, 1, 2]
