"""This module reads files sequentially, compressed or not, on disk or inside an archive."""

import collections
import contextlib
import errno
import gzip
import io
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar

from isal import igzip, isal_zlib

from salient._system import default_threads

Location: TypeAlias = Path | zipfile.Path

T = TypeVar("T")
R = TypeVar("R")

GZIP_MAGIC = b"\x1f\x8b"
_OTHER_CODECS = {".bz2": "bz2", ".lz4": "lz4", ".zst": "zstd"}
_MOST_INFLATION = 1032  # The deflate format cannot expand data by a larger factor.
_MOST_OTHER_INFLATION = 50_000_000  # bzip2 comes near this on a run of one byte.
# zipfile raises NotImplementedError for a compression method that it lacks.
_DAMAGE: tuple[Any, ...] = (
    *(EOFError, zlib.error, isal_zlib.error, gzip.BadGzipFile, igzip.BadGzipFile),
    *(zipfile.BadZipFile, NotImplementedError),
)


@contextlib.contextmanager
def naming_damage(location: object) -> Iterator[None]:
    """Turns the errors of a damaged or truncated file into a ValueError that names `location`."""
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"{location} is damaged or cut short: {error}") from error


@contextlib.contextmanager
def open_bytes(location: Location) -> Iterator[IO[bytes]]:
    """Yields the file's content, decompressed."""
    if not location.is_file():
        raise FileNotFoundError(f"{location} does not exist, or is not a file.")
    with naming_damage(location), _open(location) as file:
        source: Any = file
        if source.peek(2)[:2] == GZIP_MAGIC:
            source = igzip.IGzipFile(fileobj=source)
        elif codec := _OTHER_CODECS.get(Path(location.name).suffix):
            source = io.BufferedReader(_Decompressed(file, codec))
        yield source


class _Decompressed(io.RawIOBase):
    """This stream decompresses a file with Arrow, and raises an EOFError if it is damaged.

    Arrow itself raises an OSError, which would be mistaken for a fault of the disk.
    """

    def __init__(self, file: IO[bytes], codec: str) -> None:
        import pyarrow as pa  # It is slow to import, and OGB's datasets do without it.

        self._stream = pa.CompressedInputStream(file, codec)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._stream.readinto(buffer))
        except OSError as error:
            raise EOFError(str(error)) from error


def _open(location: Location) -> IO[bytes]:
    try:
        return location.open("rb")
    except (RuntimeError, UnicodeDecodeError) as error:  # It is encrypted, or its name is damaged.
        raise ValueError(f"{location} cannot be read: {error}") from None
    except OSError as error:
        if isinstance(location, zipfile.Path) and error.errno == errno.EINVAL:
            raise zipfile.BadZipFile("its place in the archive is impossible.") from None
        raise


def size_of(location: Location) -> int:
    if isinstance(location, zipfile.Path):
        return location.root.getinfo(location.at).file_size
    return location.stat().st_size


def most_content(location: Location) -> int:
    """Returns a generous bound on the bytes that `open_bytes` gives, to check a header against."""
    has_other_codec = Path(location.name).suffix in _OTHER_CODECS
    return size_of(location) * (_MOST_OTHER_INFLATION if has_other_codec else _MOST_INFLATION)


def whole_lines(file: IO[bytes], size: int) -> Iterator[bytes]:
    """Yields blocks of about `size` bytes, each of which ends at the end of a line."""
    while block := file.read(size):
        yield block + file.readline()


def expansion(path: Path) -> float:
    """Estimates how many bytes of content each byte of the file holds. Only gzip is measured."""
    with path.open("rb") as file:
        start = file.read(1 << 16)
    if not start.startswith(GZIP_MAGIC):
        return 1
    with naming_damage(path):
        return len(zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(start)) / len(start)


def read_exactly(file: IO[bytes], size: int) -> bytes:
    content = file.read(size)
    if len(content) < size:
        raise EOFError("it ends before its last value.")
    return content


def skip(file: IO[bytes], size: int) -> None:
    """Skips `size` bytes by reading them, so that an archive's checksum still covers every byte."""
    step = 128 * io.DEFAULT_BUFFER_SIZE
    for done in range(0, size, step):
        read_exactly(file, min(step, size - done))


def map_in_threads(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yields `function(item)` in order, computed on threads a few items ahead of the caller."""
    threads = default_threads()
    pending: collections.deque[Future[R]] = collections.deque()
    with ThreadPoolExecutor(threads, "salient-convert") as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Yields the items, making the next one on another thread while the caller uses this one."""
    with ThreadPoolExecutor(1, "salient-convert") as pool:
        following = pool.submit(next, items, None)
        while (item := following.result()) is not None:
            following = pool.submit(next, items, None)
            yield item
