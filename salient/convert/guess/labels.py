"""This module decides what kind of labels a column holds, which may take reading every row."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from salient.convert.columns import category, numbers
from salient.convert.columns.labels import MISSING_WORDS, UNLABELLED, class_name
from salient.convert.columns.lookalikes import find_lookalikes
from salient.convert.formats.table import Cells, Table
from salient.convert.guess.features import find_separator
from salient.convert.guess.options import TableOptions
from salient.convert.plan import LabelPlan
from salient.store.columns import Labels

_MOST_CLASSES, _FEW_CLASSES, _LEAST_CAPTIONS = 1 << 20, 20, 8
_NO_NUMBER = re.compile(
    r"(?i)na|none|-|unk(nown)?|unlabell?ed|unclassified|missing|undefined|no[ _]?label|tbd"
)
_NAMED_AS_CLASSES = re.compile(
    r"(?i)y|.*(class|label|categ|type|topic|group|cluster|communit|genre|subject|field|venue).*"
)
_NAMED_AS_QUANTITIES = re.compile(
    r"(?i)(.*[_ ])?(rating|stars|score|price|weight|amount|count|quantity|age|duration)s?"
)


def plan_labels(
    tables: Sequence[tuple[Table, list[int]]],
    options: TableOptions,
    like: Labels | None,
    *,
    is_named: bool = True,
) -> LabelPlan | None:
    """Returns the plan for the labels of one node type or edge type.

    `tables` pairs each table of that type with its label columns, and the plan names the columns of
    the first. `like` has the labels of the store of `--like`. The result is None if the column was
    only guessed (`is_named` is false) and holds captions, which differ in nearly every row.
    """
    (table, columns), kind = tables[0], options.label_kind
    markers = tuple(options.listed("no_label"))
    first = numbers.first_filled(table, table.head(columns[:1]))
    is_nested = first is not None and pa.types.is_nested(first.values.type)
    has_lists = first is not None and is_nested and not numbers.looks_numeric(first).all()
    if len(columns) > 1 or (is_nested and not has_lists):
        if kind not in (None, "number"):
            raise ValueError(f"{table.path}: --label-kind {kind} needs a single column.")
        width = sum(map(table.width_of, columns))
        return LabelPlan(tuple(columns), Labels("number", None), (width,))

    def planned(labels: Labels, separator: str | None = None) -> LabelPlan:
        shape = (len(labels.class_names or ()),) if labels.kind == "several" else ()
        return LabelPlan(tuple(columns), labels, shape, markers, separator)

    if like is not None:
        markers += tuple({"NA", "-"} - set(like.class_names or ()))
        return planned(like, options.separator)
    if kind == "number" or (kind is None and first is not None and _has_fractions(first)):
        return planned(Labels("number", None))
    counts = _count(tables, has_lists, markers)
    words = _words_among(table, counts)
    if kind != "class" and len(words) < len(counts) and all(map(_NO_NUMBER.fullmatch, words)):
        markers, words = (*markers, *words), []
        counts = Counter(
            {text: count for text, count in counts.items() if not _NO_NUMBER.fullmatch(text)}
        )
    if "-" in counts and "+" not in counts and options.no_label is None:
        markers += ("-",)
        del counts["-"]
    # A few words among numbers are taken for typos, which are reported when the labels are read.
    has_words = 2 * sum(counts[word] for word in words) >= counts.total() > 0
    if kind == "numbered" or (kind is None and not (has_words or has_lists or _are_lists(words))):
        return planned(_numbers_as_labels(table, columns[0], counts, words, options))

    are_captions = len(counts) >= _LEAST_CAPTIONS and len(counts) > 0.9 * counts.total()
    if not is_named and kind is None and are_captions:
        return None
    unclear = [text for text in counts if text.lower() == "na"]
    if options.no_label is None and unclear:
        raise ValueError(
            f"{table.path} has {unclear[0]!r} among its labels. If that means no label, pass "
            f"--no-label {unclear[0]}, and if it is a class, --no-label ''."
        )
    separator = options.separator or find_separator(counts)
    names = _names_among(counts, None if has_lists else separator)
    if kind == "several" or (kind is None and (has_lists or names != set(counts))):
        return planned(Labels("several", _in_order(names)), separator)
    if kind is None and (pair := find_lookalikes(pa.array(list(counts), pa.string()))):
        raise ValueError(
            f"{table.path} has both {pair[0]!r} and {pair[1]!r} among its labels. Spell them "
            "alike, or if they are two classes, pass --label-kind class."
        )
    return planned(Labels("class", _in_order(set(counts))))


def _has_fractions(cells: Cells) -> bool:
    """Returns whether all the cells are numbers, and some are not whole."""
    is_number = numbers.looks_numeric(cells)
    known = numbers.read_numbers(cells.take(np.flatnonzero(is_number))) if is_number.all() else None
    return known is not None and bool(np.any(known != known.round()))


def _count(
    tables: Sequence[tuple[Table, list[int]]], has_lists: bool, markers: Sequence[str]
) -> Counter[str]:
    """Counts the rows that have each label, until there are too many for classes."""
    counts: Counter[str] = Counter()
    blocks = (batch[column] for table, (column,) in tables for batch in table.batches([column]))
    for cells in blocks:
        if has_lists:
            text = category.names_in(category.read_lists(cells, None))[1]
        else:
            text = cells.as_text()
        found = text.value_counts()
        counts.update(dict(zip(*(field.to_pylist() for field in found.flatten()), strict=True)))
        if len(counts) > _MOST_CLASSES:
            break
    marked = {class_name(marker.lower()) for marker in markers}
    for text in list(counts):
        if text.lower() in MISSING_WORDS or (marked and class_name(text.lower()) in marked):
            del counts[text]
    return counts


def _as_cells(table: Table, column: int, texts: list[str]) -> Cells:
    return Cells(table, column, np.ones(len(texts), np.int64), pa.array(texts, pa.string()))


def _words_among(table: Table, counts: Counter[str]) -> list[str]:
    """Returns the labels that are not numbers."""
    is_number = numbers.looks_numeric(_as_cells(table, 0, list(counts)))
    return [text for text, is_numeric in zip(counts, is_number, strict=True) if not is_numeric]


def _are_lists(words: list[str]) -> bool:
    """Returns whether all the words are lists of integers, such as `1|4`."""
    return bool(words) and all(re.fullmatch(r"\d+( *[|;] *\d+)+", word) for word in words)


def _names_among(counts: Counter[str], separator: str | None) -> set[str]:
    """Returns the labels that the cells list."""
    marks = re.escape(category.USUAL_SEPARATORS if separator is None else separator)
    if not any(re.search(rf"[{marks}]|^\[.*\]$", text) for text in counts):
        return set(counts)
    cells = Cells(None, 0, np.ones(len(counts)), pa.array(list(counts)))  # type: ignore[arg-type]
    return set(category.names_in(category.read_lists(cells, separator))[1].to_pylist())


def _in_order(texts: set[str]) -> list[str]:
    """Returns the class names in numerical order if all are numbers, or else alphabetically."""
    try:
        return sorted(set(map(class_name, texts)), key=lambda name: (float(name), name))
    except ValueError:
        return sorted(texts)


def _numbers_as_labels(
    table: Table, column: int, counts: Counter[str], words: list[str], options: TableOptions
) -> Labels:
    """Decides whether numeric labels are class numbers or regression targets.

    It raises if they could be either, or could be arbitrary codes for classes.
    """
    texts = list(counts.keys() - set(words))
    values = np.unique(numbers.read_numbers(_as_cells(table, column, texts)))
    classes, kind = values[values != UNLABELLED], options.label_kind
    if np.any(values != values.round()) or classes.min(initial=0) < 0:
        if kind == "numbered":
            raise ValueError(f"{table.path}: --label-kind numbered needs whole numbers from 0 up.")
        return Labels("number", None)
    count, has_minus_one = classes.max(initial=-1) + 1, len(classes) < len(values)
    subject = f"{table.path}: the labels in column {table.title(column)}"
    if kind is None and has_minus_one and classes.tolist() == [1]:
        return Labels("class", ["-1", "1"])
    if kind is None and has_minus_one and classes.tolist() == [0, 1]:
        raise ValueError(
            f"{subject} are -1, 0 and 1. If -1 is a class, pass --label-kind class, and if it "
            "means no label, --no-label -1."
        )
    if kind is None and len(classes) > 2 and _NAMED_AS_QUANTITIES.fullmatch(table.names[column]):
        return Labels("number", None)
    is_named = not table.names[column] or _NAMED_AS_CLASSES.fullmatch(table.names[column])
    values_repeat = counts.total() >= 2 * len(classes)
    are_numbered = (
        count <= 2 * len(classes) and classes.min(initial=9) <= 1 and is_named and values_repeat
    )
    if count < 2**31 and (kind == "numbered" or count <= _FEW_CLASSES or are_numbered):
        return Labels("class", None, int(count))
    if len(np.unique(values.astype(np.float32))) < len(values):
        raise ValueError(
            f"{subject} are too large for classes, and float32 would merge some. Pass "
            "--label-kind class or --label-kind number."
        )
    if len(classes) > _FEW_CLASSES and (not values_repeat or (classes.min() > 1 and not is_named)):
        return Labels("number", None)
    raise ValueError(
        f"{subject} are {len(values):,} whole numbers up to {count - 1:,.0f}. If they are "
        "quantities, pass --label-kind number, and if they are codes, --label-kind class."
    )
