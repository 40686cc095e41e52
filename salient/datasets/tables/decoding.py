"""From a text file in any encoding, with any line ends, to blocks of UTF-8."""

import codecs
import io
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from salient.datasets.convert.reporting import Reporter
from salient.datasets.convert.streams import open_bytes

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_MOST_LINES_IN_QUOTES = 10_000
_END_OF_FILE = "\x1a"


def text_blocks(
    path: Path, encoding: str | None, size: int, report: Reporter
) -> Iterator[tuple[int, bytes]]:
    """Each block's first line number, and its whole lines, each of which ends in a line feed."""
    with open_bytes(path) as file:
        chosen = encoding or _guess_encoding(file.read(256))
        file.seek(0)
        text, line = io.TextIOWrapper(file, chosen, errors="surrogateescape"), 1
        try:
            while block := _read_lines(text, size):
                content = _as_utf8(path, block, line, encoding, report)
                if (position := content.find(b"\0")) >= 0:
                    line += content.count(b"\n", 0, position)
                    raise ValueError(
                        f"{path}, line {line}: this is not text. The formats that convert are "
                        "delimited text (also gzipped), Parquet, Matrix Market, .npy and .npz."
                    )
                yield line, content
                line += content.count(b"\n")
        except UnicodeError as error:
            raise ValueError(f"{path} is not {chosen} text, from line {line} on: {error}") from None


def _guess_encoding(start: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by the zero in one half of each ASCII character.
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 > 8 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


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


def _as_utf8(path: Path, block: str, line: int, encoding: str | None, report: Reporter) -> bytes:
    try:
        block.encode()
    except UnicodeEncodeError as error:
        position = error.start
    else:  # macOS may write an accent apart from its letter, which must not make another id.
        return unicodedata.normalize("NFC", block).encode()
    if encoding is None:
        try:
            lines = block.encode(errors="surrogateescape").splitlines(keepends=True)
            content = b"".join(map(_from_windows, lines))
        except UnicodeDecodeError:
            pass
        else:
            report.note(f"{path} is not UTF-8, so it is read as Windows-1252. See --encoding.")
            return content
    line += block.count("\n", 0, position)
    raise ValueError(
        f"{path}, line {line}: this is not {encoding or 'UTF-8 or Windows-1252'} text. "
        "Name its encoding with --encoding."
    )


def _from_windows(line: bytes) -> bytes:
    try:
        line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252").encode()
    return line
