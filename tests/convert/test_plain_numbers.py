from collections import Counter

import numpy as np
import pytest

from salient.convert.ogb import matrices
from salient.convert.ogb.matrices import parse_plain
from tests.convert.support import contents, ogb_folder, run


@pytest.mark.parametrize("form", ["{:.6f}", "{:.15f}", "{:.8e}", "{:.0f}"])
def test_floats_are_pythons(form):
    random = np.random.default_rng(0)
    numbers = random.standard_normal((2000, 3)) * 10.0 ** random.integers(-6, 2, (2000, 3))
    cells = [[form.format(number) for number in row] for row in numbers]
    text = "".join(",".join(row) + "\n" for row in cells).encode()
    expected = np.array([list(map(float, row)) for row in cells], np.float32)
    assert parse_plain(text, 3, np.float32).tobytes() == expected.tobytes()


def test_integers_are_exact():
    assert parse_plain(b"0,-7\n999999999999999999,5\n", 2, np.int64).tolist() == [
        [0, -7],
        [10**18 - 1, 5],
    ]


@pytest.mark.parametrize(
    "text",
    [
        b"1,2",
        b"1\n2\n",
        b"1,2,3\n",
        b"1,\n",
        b"-,2\n",
        b"1,2\r\n",
        b"1,2\n\n",
        b"1,nan\n",
        b"1,2e\n",
        b"1,2e-99\n",
        b"1,%d\n" % 2**64,
    ],
)
def test_anything_unusual_is_left_to_pyarrow(text):
    assert parse_plain(text, 2, np.float32) is None
    assert parse_plain(text, 2, np.int64) is None


def test_either_parser_gives_the_same_store(tmp_path, monkeypatch):
    source = ogb_folder(tmp_path, "ogbn-products")
    blocks = Counter()

    def counted(text, width, dtype):
        values = parse_plain(text, width, dtype)
        blocks[dtype] += values is not None
        return values

    for name, parse in (("pyarrow", lambda *_: None), ("native", counted)):
        monkeypatch.setattr(matrices, "parse_plain", parse)
        run("convert", source, name)
    assert min(blocks[np.float32], blocks[np.int64]) > 0
    assert contents(tmp_path / "native") == contents(tmp_path / "pyarrow")
