"""The native reader against slicing the file's bytes."""

import contextlib
import errno
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from salient import _native
from salient.features.files import FeatureFile
from salient.features.slicing import Slicing

SIZE = 3_000_001


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    path = tmp_path_factory.mktemp("reader") / "bytes.bin"
    values = np.random.default_rng(0).integers(256, size=SIZE, dtype=np.uint8)
    values.tofile(path)
    return path, values


def read(file, begins, sizes):
    """The pieces, placed last to first."""
    begins, sizes = np.array(begins, np.int64), np.array(sizes, np.int64)
    out, slicing = np.zeros(sizes.sum(), np.uint8), Slicing()
    file.read(begins, sizes, sizes.sum() - np.cumsum(sizes), out, slicing)
    return out, slicing.costs


@pytest.mark.parametrize("is_direct", [True, False])
@pytest.mark.parametrize(("size", "count"), [(1, 9), (400, 50), (400, 9000), (700_001, 12), (0, 3)])
def test_pieces_arrive_whole(content, size, count, is_direct):
    path, values = content
    rows = np.random.default_rng(size).integers(SIZE // max(size, 1), size=count)
    begins = np.sort([0, *rows * size, SIZE - size])
    out, _ = read(FeatureFile(path, is_direct=is_direct), begins, [size] * len(begins))
    assert np.array_equal(out, np.concatenate([values[at : at + size] for at in begins[::-1]]))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_fork_does_not_share_the_buffers_of_direct_reads(content):
    def wiped_kilobytes():
        mappings = Path("/proc/self/smaps").read_text().split("\nSize:")[1:]
        return sum(int(m.split()[0]) for m in mappings if re.search(r"VmFlags:.* wf", m))

    with content[0].open("rb") as file:
        reader = _native.ExtentReader(file.fileno(), 64, 0, 4096)
        with_reader = wiped_kilobytes()
        del reader
    assert with_reader - wiped_kilobytes() >= 64 * 256


def test_near_pieces_share_a_read_and_far_ones_do_not(content):
    with content[0].open("rb") as file:
        reader = _native.ExtentReader(file.fileno(), 4, 16384, 4096)
        begins = np.array([10, 5000, 20_000, 100_000])
        counts = reader.read(begins, np.full(4, 10), np.arange(4) * 10, np.empty(40, np.uint8))
    assert counts == (5 * 4096 + 4096, 2)


@pytest.mark.parametrize("is_direct", [True, False])
def test_a_short_file_is_named_and_the_reader_carries_on(content, is_direct):
    path, values = content
    file = FeatureFile(path, is_direct=is_direct)
    for begin in (SIZE - 5, SIZE + 100_000):
        with pytest.raises(OSError, match=r"ends before byte \d+.*bytes\.bin") as caught:
            read(file, [0, 50_000, begin], [10, 10, 10])
        assert caught.value.filename == str(path)
    assert np.array_equal(read(file, [7], [20])[0], values[7:27])


@pytest.mark.parametrize("depth", [1, 8])
def test_a_failed_read_keeps_its_errno(tmp_path, depth):
    descriptor = os.open(tmp_path, os.O_RDONLY)
    one = np.ones(1, np.int64)
    with pytest.raises(OSError, match="Is a directory") as caught:
        _native.ExtentReader(descriptor, depth, 0, 4096).read(one, one, one, np.empty(2, np.uint8))
    os.close(descriptor)
    assert caught.value.errno == errno.EISDIR


@pytest.mark.parametrize(
    ("begins", "sizes", "destinations"),
    [
        ([5, 0], [1, 1], [0, 1]),
        ([0, 1], [5, 1], [0, 5]),
        ([-1], [1], [0]),
        ([2**63 - 1], [1], [0]),
        ([0], [-1], [0]),
        ([0], [4], [5]),
        ([0], [1], [-1]),
    ],
)
def test_wrong_extents_are_refused(content, begins, sizes, destinations):
    arrays = map(np.array, (begins, sizes, destinations))
    with pytest.raises(ValueError, match="out of order, or does not fit"):
        FeatureFile(content[0], is_direct=False).read(*arrays, np.empty(8, np.uint8), Slicing())


@pytest.mark.parametrize("least", [16384, None])
def test_direct_reads_take_the_block_that_the_file_system_demands(content, least, monkeypatch):
    path, preadv = content[0], os.preadv

    def demanding(descriptor, buffers, offset):
        if least is None or len(buffers[0]) < least:
            raise OSError(errno.EINVAL, "Invalid argument")
        return preadv(descriptor, buffers, offset)

    monkeypatch.setattr(os, "preadv", demanding)
    with contextlib.nullcontext() if least else pytest.warns(match="refuses direct reads"):
        file = FeatureFile(path, is_direct=True)
    out, slicing = np.empty(8, np.uint8), Slicing()
    file.read(np.array([20000]), np.array([8]), np.array([0]), out, slicing)
    assert out.tobytes() == path.read_bytes()[20000:20008]
    assert slicing.costs["bytes_read"] == (least or 4096)
