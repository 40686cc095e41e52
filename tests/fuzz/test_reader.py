"""The native reader of features on disk, against slices of the file's bytes."""

import contextlib
import os

import numpy as np

from salient import _native
from tests.fuzz.cases import EXTREMES, Case

SIZE = 1_500_001
# Around a block and around the largest read.
LENGTHS = [0, 0, 1, 7, 400, 4095, 4096, 4097, 20_000, 262_143, 262_144, 262_145, 600_000]


def test_any_extents_arrive_or_are_refused(fuzz, tmp_path):
    content = np.random.default_rng(0).integers(256, size=SIZE, dtype=np.uint8)
    content.tofile(path := tmp_path / "bytes")
    files = [os.open(path, os.O_RDONLY)]
    with contextlib.suppress(OSError, AttributeError):
        files.append(os.open(path, os.O_RDONLY | os.O_DIRECT))
    settings = [(1, 0), (2, 4096), (5, 2**40), (64, 16_384)]
    # Shared by the cases, so that whatever a failure leaves behind meets the next read.
    readers = [_native.ExtentReader(file, *each, 4096) for file in files for each in settings]

    def make_case(random):
        lengths = random.sample(LENGTHS, 3)
        begins = np.cumsum(random.choices(lengths, k=random.randrange(1, 30)))
        ends = np.maximum.accumulate(begins + random.choices(lengths, k=len(begins)))
        if random.random() < 0.8:
            begins, ends = begins.clip(0, SIZE), ends.clip(0, SIZE)
        sizes = ends - begins
        out = np.zeros(sizes.sum(), np.uint8)
        columns = np.stack([begins, sizes, len(out) - np.cumsum(sizes)])
        if is_spoilt := random.random() < 0.15:
            columns.flat[random.randrange(columns.size)] = random.choice(EXTREMES)
        reader = random.choice(readers)

        def attempt():
            reader.read(*columns, out)
            for begin, size, place in () if is_spoilt else columns.T:
                assert np.array_equal(out[place : place + size], content[begin : begin + size])

        causes = ["it ends before"] * int(ends[-1] > SIZE or is_spoilt) + ["an extent"] * is_spoilt
        return Case(str(columns.tolist()), attempt, causes, (ValueError, IndexError))

    try:
        fuzz(make_case, 150)
    finally:
        readers.clear()
        for file in files:
            os.close(file)
