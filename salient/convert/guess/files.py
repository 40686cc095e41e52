"""This module finds the format of a file from its content, whatever its name is."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import chardet

from salient._text import ENCODINGS
from salient.convert.formats.decoding import TextFile
from salient.convert.formats.folders import files_in
from salient.convert.formats.lists import WITH_ATTRIBUTES, attributes_in, nodes_in
from salient.convert.formats.matrix_market import BANNER
from salient.convert.formats.records import markers_for
from salient.convert.guess.dialect import sniff
from salient.convert.guess.options import TableOptions
from salient.convert.names import KNOWN_NAMES, role_in, simplify
from salient.convert.plan import Dialect, FilePlan, Format, RowKind
from salient.convert.reporting import Reporter
from salient.convert.streams import open_bytes

_ARRAYS = b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06"
_ARROW_FORMATS: dict[Format, bytes] = {
    "Parquet": rb"PAR1",
    "Feather": rb"ARROW1",
    "JSON lines": rb'(...)?\s*\{\s*"',
}
_JSON_ARRAY = re.compile(r'\s*\[\s*([\[{]|[-\d"][^\]\n]*,[^\n]*\]\s*($|\n)|$)')
_XML = re.compile(
    r"\s*<(\?xml|!DOCTYPE|!--|graphml|gexf|\w+\s+\w+=|\w+>\s*<\w+(>[^\s<]|\s+\w+=|>\s*\n))"
)
_SAMPLE_BYTES = 1 << 17


def plan_files(
    sources: Sequence[Path],
    rows: RowKind,
    options: TableOptions,
    report: Reporter,
    known: Collection[str] = (),
) -> tuple[FilePlan, ...]:
    """Returns the format and dialect of each file in these files, folders and patterns.

    `known` has further column names that mark a row as the header.
    """
    given = map(simplify, [*options.column_names, *known])
    names = KNOWN_NAMES | {name for name in given if name and not name.isdecimal()}
    plans = []
    for source in sources:
        for path, partition in files_in(source).items():
            kind, dialect = _find_format(path, rows, options, names, report)
            plans.append(FilePlan(path, kind, rows, dialect, tuple(partition.items())))
    return tuple(plans)


def _find_format(
    path: Path, rows: RowKind, options: TableOptions, known: Collection[str], report: Reporter
) -> tuple[Format, Dialect | None]:
    """Returns a file's format, and its dialect if it is text."""
    with open_bytes(path) as content:
        start = content.read(1024)
    if start.startswith(_ARRAYS):
        named = options.id, options.label, options.split, options.features, options.categorical
        return "columns of an array" if any(named) else "arrays", None
    for kind, pattern in _ARROW_FORMATS.items():
        if re.match(pattern, start):
            return kind, None
    # Text has no bytes below the tab, so a .npy file with such bytes is raw binary data.
    if ".npy" in path.suffixes and min(start, default=ord("\t")) < ord("\t"):
        raise ValueError(
            f"{path} lacks the header of a .npy file, so its shape and dtype are unknown. If "
            "np.memmap or tofile wrote it, open it with those and write it again with np.save."
        )

    file = TextFile(path, options.encoding or find_encoding(path, report))
    lines = file.first_lines()
    head = "\n".join(lines[:8]).lstrip()
    if BANNER in head.partition("\n")[0].lower():
        if rows == "nodes":
            raise ValueError(f"{path} is a Matrix Market file, which can only hold the edges.")
        return "Matrix Market", Dialect(file.encoding, comment="%", decimal=options.decimal)
    if _JSON_ARRAY.match(head):
        raise ValueError(
            f"{path} holds JSON arrays, and is no table. Save it as CSV, or as JSON lines with an "
            'object on each line, such as {"src": 1, "dst": 2}.'
        )
    if _XML.match(head):
        raise ValueError(
            f"{path} is XML, such as GraphML or GEXF, and is no table. Export its nodes and its "
            "edges as CSV, for instance with networkx.to_pandas_edgelist."
        )
    markers = markers_for(options.comment)
    body = [line for line in lines if line.strip() and not line.lstrip().startswith(markers)]
    if rows == "edges" and body and all(map(WITH_ATTRIBUTES.fullmatch, body)):
        names = ("src", "dst", *_attribute_names(file))
        return "attribute list", Dialect(file.encoding, comment=options.comment, names=names)
    may_be_adjacency = rows == "edges" and options.adjacency is None
    if options.adjacency or (may_be_adjacency and _is_adjacency_list(body, known)):
        first_line = 2 if options.header else 1
        dialect = Dialect(file.encoding, " ", options.comment, None, ("src", "dst"), 0, first_line)
        return "adjacency list", dialect
    return "text", sniff(file, lines, options, known, report)


def find_encoding(path: Path, report: Reporter) -> str:
    """Returns a file's encoding, judged by its first block that is not plain ASCII."""
    with open_bytes(path) as file:
        first = block = file.read(_SAMPLE_BYTES)
        while block and block.isascii():
            block = file.read(_SAMPLE_BYTES)
        # Four more bytes complete a character that starts at the end of the block.
        sample = (block + file.read(4)) or first
    encoding = chardet.detect(sample, include_encodings=ENCODINGS)["encoding"] or "utf-8"
    if not encoding.lower().startswith(("ascii", "utf")):
        report.note(f"{path} is not UTF-8, so it is read as {encoding}. See --encoding.")
    return "utf-8" if encoding == "ascii" else encoding


def _is_adjacency_list(lines: list[str], known: Collection[str]) -> bool:
    """Returns whether the lines look like an adjacency list.

    Such lines have many lengths, start with distinct nodes, and hold ids of one form.
    """
    rows = [nodes for nodes in map(nodes_in, lines) if nodes]
    lengths = {len(nodes) for nodes in rows}
    if len(lengths) < 3 or max(lengths) < 4 or len({nodes[0] for nodes in rows}) < len(rows):
        return False
    targets = [node for nodes in rows for node in nodes[1:]]
    shapes = {re.sub(r"\d+", "0", node) for node in targets}
    are_alike = len(shapes) == 1 and "." not in shapes.pop()
    are_sources = 2 * len({nodes[0] for nodes in rows} & set(targets)) > len(set(targets))
    has_header = any(role_in(cell) in known for cell in rows[0])
    return (are_alike or are_sources) and not has_header


def _attribute_names(file: TextFile) -> list[str]:
    """Returns the keys of all the attribute dicts in a NetworkX edge list."""
    blocks = (block.decode().split("\n") for _, block in file.blocks(_SAMPLE_BYTES))
    edges = filter(None, (attributes_in(line) for lines in blocks for line in lines))
    return list(dict.fromkeys(name for edge in edges for name in edge[2]))
