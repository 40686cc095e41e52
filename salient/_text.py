"""This module keeps users' text harmless in a terminal and in a spreadsheet."""

import re

ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
"""Editors and spreadsheets save text in these."""

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# A spreadsheet runs a cell that starts like this, even in quotes. It leaves a number alone.
_FORMULA = re.compile(r"(?![-+]?[0-9.]+\Z)(?:\s*[-=+@\uff0d\uff1d\uff0b\uff20]|[\t\r\n])")


def printable(line: str) -> str:
    """Spells out the control characters, line breaks among them, as Python does."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], line)


def to_cell(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula.

    Text that starts with an apostrophe gets one too, so that `from_cell` restores any text.
    """
    return f"'{text}" if text.startswith("'") or _FORMULA.match(text) else text


def from_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and to_cell(cell[1:]) == cell else cell
