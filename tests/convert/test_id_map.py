import numpy as np
import pyarrow as pa
import pytest

from salient import _native
from salient.convert.tables.id_map import IdMap


@pytest.mark.parametrize("spell", [int, str, lambda n: "é" * (n % 40) + str(n)])
def test_ids_are_numbered_as_by_a_dict(spell):
    random, ids, expected = np.random.default_rng(0), IdMap(), {}
    for size in (1, 63, 64, 65, 9000):
        block = [spell(n) for n in random.integers(-3000, 3000, size + 1).tolist()]
        sliced = pa.array(block)[1:]
        assert ids.find(sliced).tolist() == [expected.get(each, -1) for each in block[1:]]
        numbers = [expected.setdefault(each, len(expected)) for each in block[1:]]
        assert ids.add(sliced).tolist() == numbers
    assert ids.ids().to_pylist() == list(expected)


def test_integers_stay_integers_until_text_is_added():
    ids = IdMap()
    ids.add(pa.array([7, -1]))
    assert ids.find(pa.array(["-1", "07", ""])).tolist() == [1, -1, -1]
    assert ids.ids().to_pylist() == [7, -1]
    ids.add(pa.array(["", "7"]))
    assert ids.ids().to_pylist() == ["7", "-1", ""]


@pytest.mark.parametrize("offsets", [[-1, 2], [3, 2], [0, 5]])
def test_offsets_are_checked(offsets):
    with pytest.raises(ValueError, match="out of range"):
        _native.IdTable().look_up(np.zeros(4, np.uint8), np.array(offsets), True, np.empty(1, int))
