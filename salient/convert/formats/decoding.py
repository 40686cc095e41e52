"""This module reads a text file with any encoding and line ends as blocks of UTF-8."""

import io
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from salient.convert.streams import open_bytes

_SAMPLE_BYTES = 1 << 18
_SAMPLE_ROWS = range(64, 1024)
_MOST_LINES_IN_QUOTES = 10_000
_END_OF_FILE = "\x1a"


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str

    def first_lines(self) -> list[str]:
        """Returns enough lines to hold some rows, however long the comments or the rows are."""
        lines: list[str] = []
        rows = size = 0
        for _, block in self.blocks(_SAMPLE_BYTES):
            for line in block.decode().split("\n")[:-1]:
                lines.append(line)
                rows += line.strip()[:1] not in ("", "#", "%")
                size += len(line)
                is_enough = rows >= _SAMPLE_ROWS.start and size > _SAMPLE_BYTES
                if is_enough or rows == _SAMPLE_ROWS.stop or size > 64 * _SAMPLE_BYTES:
                    return lines
        return lines

    def blocks(self, size: int) -> Iterator[tuple[int, bytes]]:
        """Yields blocks of whole lines, each with the number of its first line.

        A block has about `size` characters, and every line ends in a line feed.
        """
        with open_bytes(self.path) as file:
            text, line = io.TextIOWrapper(file, self.encoding, errors="surrogateescape"), 1
            try:
                while block := _read_lines(text, size):
                    if (position := block.find("\0")) >= 0:
                        raise ValueError(
                            f"{self._where(line, block, position)}: this is not text. The formats "
                            "that convert are delimited text, JSON lines, Parquet, Feather, "
                            "Matrix Market, .npy and .npz."
                        )
                    # macOS may write an accent apart from its letter, which must not change an id.
                    yield line, unicodedata.normalize("NFC", block).encode()
                    line += block.count("\n")
            except UnicodeError as error:
                is_exact = isinstance(error, UnicodeEncodeError)
                place = (error.object, error.start) if is_exact else ("", 0)  # type: ignore[attr-defined]
                raise ValueError(
                    f"{self._where(line, *place)}{'' if is_exact else ' or later'}: this is not "
                    f"{self.encoding} text. Name its encoding with --encoding."
                ) from None

    def _where(self, line: int, block: str, position: int) -> str:
        return f"{self.path}, line {line + block.count(chr(10), 0, position)}"


def _read_lines(text: io.TextIOWrapper, size: int) -> str:
    """Returns about `size` characters of whole lines, or "" at the end of the file."""
    lines = [text.read(size), text.readline()]
    quotes = sum(line.count('"') for line in lines)
    # A quoted cell may span lines, and must not be cut.
    while quotes % 2 == 1 and lines[-1] and len(lines) < _MOST_LINES_IN_QUOTES:
        lines.append(text.readline())
        quotes += lines[-1].count('"')
    # Files that were joined together have byte-order marks in the middle too.
    block = "".join(lines).replace("\ufeff", "").removesuffix(_END_OF_FILE)
    return block if block.endswith("\n") or not block else f"{block}\n"
