"""From a text file in any encoding, with any line ends, to blocks of UTF-8."""

import contextlib
import io
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import chardet
import pyarrow as pa

from salient.convert.reporting import Reporter
from salient.convert.streams import open_bytes

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_SAMPLE_BYTES = 1 << 17
_MOST_LINES_IN_QUOTES = 10_000
_END_OF_FILE = "\x1a"


@contextlib.contextmanager
def open_content(path: Path) -> Iterator[IO[bytes]]:
    """Decompressed."""
    if path.suffix not in (".bz2", ".lz4", ".zst"):
        with open_bytes(path) as file:
            yield file
        return
    try:
        with pa.input_stream(path) as stream:
            yield io.BufferedReader(stream)
    except OSError as error:
        raise ValueError(f"{path} is damaged or cut short: {error}") from error


class TextFile:
    def __init__(self, path: Path, encoding: str | None, report: Reporter) -> None:
        self.path = path
        if encoding is None:
            found = chardet.detect(self._sample(), include_encodings=_ENCODINGS)["encoding"]
            if not (encoding := found or "utf-8").lower().startswith(("ascii", "utf")):
                report.note(f"{path} is not UTF-8, so it is read as {encoding}. See --encoding.")
        self._encoding = encoding

    def blocks(self, size: int) -> Iterator[tuple[int, bytes]]:
        """Each block's first line number, and its whole lines, each ending in a line feed."""
        with open_content(self.path) as file:
            text, line = io.TextIOWrapper(file, self._encoding, errors="surrogateescape"), 1
            try:
                while block := _read_lines(text, size):
                    if (position := block.find("\0")) >= 0:
                        raise ValueError(
                            f"{self._where(line, block, position)}: this is not text. The formats "
                            "that convert are delimited text, JSON lines, Parquet, Feather, "
                            "Matrix Market, .npy and .npz."
                        )
                    # macOS may write an accent apart from its letter, which is no other id.
                    yield line, unicodedata.normalize("NFC", block).encode()
                    line += block.count("\n")
            except UnicodeError as error:
                is_exact = isinstance(error, UnicodeEncodeError)
                place = (error.object, error.start) if is_exact else ("", 0)  # type: ignore[attr-defined]
                raise ValueError(
                    f"{self._where(line, *place)}{'' if is_exact else ' or later'}: this is not "
                    f"{self._encoding} text. Name its encoding with --encoding."
                ) from None

    def _where(self, line: int, block: str, position: int) -> str:
        return f"{self.path}, line {line + block.count(chr(10), 0, position)}"

    def _sample(self) -> bytes:
        """The first stretch that is not plain ASCII, since only that tells encodings apart."""
        with open_content(self.path) as file:
            first = block = file.read(_SAMPLE_BYTES)
            while block and block.isascii():
                block = file.read(_SAMPLE_BYTES)
            return block + file.read(4) or first  # So that its first such character is whole.


def _read_lines(text: io.TextIOWrapper, size: int) -> str:
    lines = [text.read(size), text.readline()]
    quotes = sum(line.count('"') for line in lines)
    # A quoted cell may span lines, and must not be cut.
    while quotes % 2 == 1 and lines[-1] and len(lines) < _MOST_LINES_IN_QUOTES:
        lines.append(text.readline())
        quotes += lines[-1].count('"')
    # Files that were joined together have byte-order marks in the middle too.
    block = "".join(lines).replace("\ufeff", "").removesuffix(_END_OF_FILE)
    return block if block.endswith("\n") or not block else f"{block}\n"
