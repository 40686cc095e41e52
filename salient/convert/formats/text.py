"""This module reads delimited text: regular blocks with pyarrow, and others line by line."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from salient._arrays import Array
from salient._checks import brief
from salient.convert.csv_blocks import parse_block
from salient.convert.formats.decoding import TextFile
from salient.convert.formats.records import SPACE, Splitter, TextRow, markers_for
from salient.convert.formats.table import Blocks, Table
from salient.convert.plan import Dialect
from salient.convert.streams import expansion, map_in_threads
from salient.convert.workspace import Workspace

_WIDE = 256


class _Parsed(NamedTuple):
    """This is a parsed block, with counts of the comments and repeated headers it skipped."""

    lines: Array
    columns: list[pa.Array]
    comments: int = 0
    headers: int = 0


class TextTable(Table):
    unit = "line"
    is_regular = True
    """This is true if a line is usually one row of cells, so that pyarrow may parse it."""

    def __init__(self, path: Path, dialect: Dialect, workspace: Workspace) -> None:
        self.path, self._dialect, self._workspace = path, dialect, workspace
        self.names, self.decimal = list(dialect.names), dialect.decimal
        self._file = TextFile(path, dialect.encoding)
        self._splitter = Splitter(path, dialect.delimiter, markers_for(dialect.comment))
        self._first_line, sample = dialect.first_line, self._file.first_lines() or [""]
        line_bytes = sum(len(line) + 1 for line in sample) / len(sample)
        self._line_bytes = math.ceil(line_bytes)
        self.estimated_rows = int(path.stat().st_size * expansion(path) / line_bytes)
        markers = "|".join(map(re.escape, self._splitter.markers)) or "(?!)"
        self._comment_start = re.compile(f"\n *(?:{markers})".encode())

    def read(self, columns: Sequence[int], most_rows: int | None = None) -> Blocks:
        def parse(block: tuple[int, bytes]) -> _Parsed:
            parsed = self._parse_regular(*block, columns) if self.is_regular else None
            return parsed or self._parse_by_line(*block, columns)

        comments = headers = 0
        for parsed in map_in_threads(parse, self._body()):
            comments, headers = comments + parsed.comments, headers + parsed.headers
            yield parsed.lines, parsed.columns
        for count, kind in ((comments, "comments"), (headers, "repeats of the header")):
            if count > 0:
                self._workspace.report.note(f"{self.path}: lines skipped as {kind}: {count:,}.")

    def _records(self, lines: list[str], first: int) -> Iterator[TextRow]:
        return self._splitter.records(lines, first)

    def _body(self) -> Iterator[tuple[int, bytes]]:
        """Yields the blocks between the header and the footer, each with its first line number."""
        first, footer = self._first_line, self._dialect.footer_line
        rows = self._workspace.rows_per_block(self._line_bytes, len(self.names))
        for line, block in self._file.blocks(rows * self._line_bytes):
            rest = block.split(b"\n", first - line)[-1] if line < first else block
            start = max(line, first)
            if footer is not None and start + rest.count(b"\n") > footer:
                rest = b"".join(rest.splitlines(keepends=True)[: max(0, footer - start)])
            if rest:
                yield start, rest

    def _parse_regular(self, first: int, block: bytes, columns: Sequence[int]) -> _Parsed | None:
        """Parses a block with pyarrow, or returns None unless each line is a full row of data."""
        delimiter = self._splitter.delimiter
        is_spaced, has_quotes = delimiter == SPACE, b'"' in block
        if self._comment_start.search(b"\n" + block) or block.count(b'"') % 2 == 1:
            return None
        if has_quotes and (is_spaced or b' "' in block):
            return None
        if len(delimiter) > 1:
            block, delimiter = block.replace(delimiter.encode(), b"\x1f"), "\x1f"
            if has_quotes:
                return None
        block = block.replace(b"\t", b" ") if is_spaced else block
        wanted = range(len(self.names)) if is_spaced else sorted({0, *columns})
        if (arrays := _split(block, delimiter, len(self.names), wanted)) is None:
            return None
        if not block.isascii() or any(
            space != delimiter and space.encode() in block for space in " \t"
        ):
            arrays = {column: pc.utf8_trim_whitespace(array) for column, array in arrays.items()}
        # An empty cell may be a blank row, or spaces that line the columns up.
        signs = [(arrays[column], "") for column in (wanted if is_spaced else [0])]
        if any(
            pc.index(array, text).as_py() >= 0
            for array, text in [*signs, (arrays[0], self.names[0])]
        ):
            return None
        return _Parsed(
            np.arange(first, first + len(arrays[0])), [arrays[column] for column in columns]
        )

    def _parse_by_line(self, first: int, block: bytes, columns: Sequence[int]) -> _Parsed:
        """Parses a block line by line, skipping comments and repeats of the header."""
        rows, comments, headers, width = [], 0, 0, len(self.names)
        for record in self._records(block.decode().split("\n"), first):
            if record.comment is not None:
                self._check_is_comment(record)
                comments += 1
            elif len(record.cells) < width or any(record.cells[width:]):
                raise self.fault(
                    record.line,
                    f"expected {width} cells, but found {len(record.cells)}: "
                    f"{brief(record.cells)}. Each line must be one edge or one node. "
                    "See --delimiter, or for an adjacency list, --adjacency.",
                )
            elif record.cells[:width] == self.names:
                headers += 1
            else:
                rows.append(record)
        arrays = [pa.array([row.cells[column] for row in rows], pa.string()) for column in columns]
        return _Parsed(np.array([row.line for row in rows], np.int64), arrays, comments, headers)

    def _check_is_comment(self, record: TextRow) -> None:
        """Raises if a comment could also be a row, as one that starts with a hashtag id could."""
        width = len(self.names)
        is_row_shaped = len(record.cells) == width and record.filled >= min(2, width)
        if self._dialect.comment is None and is_row_shaped and (record.comment or "")[:1].isalnum():
            marker = next(filter(record.cells[0].startswith, self._splitter.markers))
            raise self.fault(
                record.line,
                f"{brief(record.cells)} could be a comment or a row. Pass --comment '{marker}' to "
                "skip such lines, or --comment '' to read them.",
            )


def _split(
    block: bytes, delimiter: str, width: int, wanted: Sequence[int]
) -> dict[int, pa.Array] | None:
    """Returns the wanted columns of a block, or None unless each line has `width` cells."""
    has_quotes, rows = b'"' in block, block.count(b"\n")
    if width >= _WIDE and not has_quotes:  # The CSV reader takes some 30 KB for each column.
        lines = pc.split_pattern(pa.array([block[:-1]]).view(pa.string()), "\n").flatten()
        cells = pc.split_pattern(lines, delimiter)
        if (np.asarray(pc.list_value_length(cells)) != width).any():
            return None
        flat = cells.flatten().take((np.array(wanted)[:, None] + width * np.arange(rows)).ravel())
        return {
            column: flat[index * rows : (index + 1) * rows] for index, column in enumerate(wanted)
        }
    try:
        table = parse_block(
            block,
            dict.fromkeys(map(str, range(width)), pa.string()),
            pa.csv.ParseOptions(delimiter=delimiter, newlines_in_values=has_quotes),
            include_columns=list(map(str, wanted)),
        )
    except pa.ArrowInvalid:
        return None
    arrays = (column.combine_chunks() for column in table.columns)
    return dict(zip(wanted, arrays, strict=True)) if table.num_rows == rows else None
