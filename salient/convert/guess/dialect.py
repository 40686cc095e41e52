"""This module infers a text file's delimiter, header and decimal mark from its first lines."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from salient._checks import brief
from salient.convert.columns.numbers import EITHER, find_decimal_mark
from salient.convert.formats.decoding import TextFile
from salient.convert.formats.records import SPACE, Splitter, TextRow, markers_for
from salient.convert.guess.header import HeadingFinder
from salient.convert.guess.options import DELIMITER_NAMES, TableOptions
from salient.convert.names import role_in
from salient.convert.plan import Dialect
from salient.convert.reporting import Reporter

# Commas are tried late, since they also occur within numbers and names.
_DELIMITERS = ("\t", ";", ",", "|")
_QUOTED = re.compile(r'"[^"]*"')
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*', re.IGNORECASE)
_SPACED_NUMBERS = re.compile(r"\s*[^\s,]+\s+[^\s,]+(\s+[-+]?[\d.]+(,\d+)?([eE][-+]?\d+)?)+\s*")


def sniff(
    file: TextFile,
    lines: list[str],
    options: TableOptions,
    known: Collection[str],
    report: Reporter,
) -> Dialect:
    """Returns the dialect of a text file, given its first `lines`.

    `known` holds the simplified column names that mark a row as the header.
    """
    path, markers, skipped = file.path, markers_for(options.comment), options.skip_lines or 0
    delimiter = DELIMITER_NAMES.get(options.delimiter or "", options.delimiter)
    if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])):
        delimiter, skipped = delimiter or hint[1], max(skipped, 1)
    lines = [""] * min(skipped, len(lines)) + lines[skipped:]
    splitter = Splitter(path, delimiter or _find_delimiter(lines, markers, known), markers)

    records: list[TextRow] = []
    try:
        records.extend(splitter.records(lines, 1))
    except ValueError:  # The sample may end within quotes. A real error recurs on reading.
        if all(record.comment is not None for record in records):
            raise
    if all(record.comment is not None for record in records):
        advice = " If its rows start with # or %, pass --comment ''." if records else ""
        raise ValueError(f"{path} has no rows.{advice}")
    heading = HeadingFinder(splitter, records, known).find(options.header)
    body = [row for row in records if row.line >= heading.first_line and row.comment is None]
    decimal = options.decimal or find_decimal_mark(cell for row in body for cell in row.cells)
    if decimal is None and splitter.delimiter == ";":
        _refuse_unclear_points(path, body)
    for title in heading.titles:
        report.note(
            f"{path}, line {title.line}: skipped the title {brief(' '.join(title.cells).strip())}."
        )
        skipped = title.line
    return Dialect(
        encoding=file.encoding,
        delimiter=splitter.delimiter,
        comment=options.comment,
        decimal=decimal,
        names=tuple(heading.names),
        title_lines=skipped,
        first_line=max(heading.first_line, skipped + 1),
        may_have_header=options.header is None and not any(heading.names),
    )


def _refuse_unclear_points(path: Path, body: list[TextRow]) -> None:
    """Raises if a number such as 1.234 could be a fraction or have a thousands separator.

    Files with semicolons often come from locales in which a point separates the thousands.
    """
    for record in body:
        for cell in record.cells:
            if "." in cell and re.fullmatch(EITHER, cell):
                raise ValueError(
                    f"{path}, line {record.line}: {cell} could be a fraction or thousands. Pass "
                    "--decimal , or --decimal ."
                )


def _find_delimiter(lines: Sequence[str], markers: tuple[str, ...], known: Collection[str]) -> str:
    """Returns the delimiter that reveals a known header, or that splits the rows most evenly."""
    rows = [line for line in lines if line.strip() and not line.lstrip().startswith(markers)]
    for delimiter in _DELIMITERS:
        for row in rows[:5]:
            cells = row.split(delimiter)
            if sum(role_in(cell) in known for cell in cells) > 1:
                return delimiter
    rows = [row for row in _QUOTED.sub("q", "\n".join(rows)).split("\n") if row]
    spaced = sum(bool(_SPACED_NUMBERS.fullmatch(row)) for row in rows)
    agreements = {
        delimiter: _agreement([row.strip(" ").count(delimiter) for row in rows])
        for delimiter in _DELIMITERS
    }
    # One known name is enough, if the delimiter splits every row into as many cells.
    for delimiter in _DELIMITERS:
        if agreements[delimiter] == 1 and role_in(rows[0].split(delimiter)[0]) in known:
            return delimiter
    if 2 * spaced > len(rows):
        agreements[","] = 0
    by_space = _agreement([len(row.split()) - 1 for row in rows])
    if by_space > agreements["\t"]:  # Tabs and spaces are mixed.
        agreements["\t"] = 0
    best = max(agreements.values())
    if _agreement([row.count("::") for row in rows]) > max(best, by_space):
        return "::"
    if best >= 0.5 or best > by_space:
        return next(delimiter for delimiter in _DELIMITERS if agreements[delimiter] >= 0.8 * best)
    # A lone column of names may have spaces in it.
    return SPACE if by_space >= 0.5 else "\t"


def _agreement(counts: list[int]) -> float:
    """Returns the fraction of rows that have the most common non-zero count of delimiters."""
    return max(Counter(filter(None, counts)).values(), default=0) / max(len(counts), 1)
