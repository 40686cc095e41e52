"""This module finds an edge table's source and destination columns, if no option names them.

It tries known names, and then the first two columns. It raises if the values look like no ids.
"""

import itertools
import re
import shlex

from salient._checks import brief
from salient.convert.formats.table import Table
from salient.convert.guess.non_tables import require_edge_rows
from salient.convert.guess.picker import ColumnPicker
from salient.convert.guess.profiles import Profile, profile
from salient.convert.names import PAIRED_NAMES, simplify
from salient.graph.topology import EdgeType, ends

RELATION_NAMES = {"relation", "rel", "relationship", "predicate", "type", "edgetype", "etype"}
_OPTIONS = "--src", "--dst"
_MEASURES = {"rating", "score", "stars", "count", "value", "amount", "quantity", "label", "w"}
_COUNTERS = re.compile(r".*(no|nr|num|number|idx)|n|row|line")
_MOST_COMPARED = 8


def find_ends(
    picker: ColumnPicker, found: list[int | None], edge_type: EdgeType, *, are_given: bool
) -> list[int]:
    """Returns the source and destination columns, and takes them from the picker.

    `found` has the two that are already known, with None for an unknown one. `are_given` says that
    the user named at least one, in which case the values are not questioned.
    """
    table, types = picker.table, ends(edge_type)
    by_type = [] if types[0] == types[1] else [called_after(picker, str(end)) for end in types]
    if found == [None, None]:
        by_pair = ([picker.called({name}) for name in pair] for pair in PAIRED_NAMES)
        for pair in (by_type, *by_pair):
            if list(map(len, pair)) == [1, 1]:
                found = [picker.take("--src", pair[0])[0], picker.take("--dst", pair[1])[0]]
                break
    missing, relations = found.count(None), picker.called(RELATION_NAMES)
    # Parquet stores pandas' index last, though it came first in the data frame.
    # Parquet has pandas' index last, though it came first.
    free = sorted(picker.free, key=lambda column: column not in table.named_index)
    if len(free) - len(relations) >= missing:
        free = [column for column in free if column not in relations]
    if len(free) < missing:
        raise ValueError(
            f"{table.path} needs a column of sources and one of destinations, but has only "
            f"{picker.listing(range(len(table.names)))}. See --delimiter, --src and --dst."
        )
    rest = iter(free)
    chosen = [
        picker.take(option, [next(rest)])[0] if column is None else column
        for option, column in zip(_OPTIONS, found, strict=True)
    ]
    if are_given or table.is_array:
        return chosen
    if missing == 2:
        require_edge_rows(table)
    columns = profile(table, [*chosen, *rest][:_MOST_COMPARED])
    if not columns:
        return chosen
    doubt = _doubt_values(columns, is_one_type=not by_type)
    if missing == 2 and by_type and (chosen[0] in by_type[1] or chosen[1] in by_type[0]):
        raise _refusal(table, columns, "one is named after the other's type", columns[1::-1])
    if missing == 2:
        doubt = doubt or _doubt_first(columns) or (None if by_type else _doubt_nodes(columns))
    if doubt is not None:
        raise _refusal(table, columns, doubt, _best_other_pair(columns))
    return chosen


def called_after(picker: ColumnPicker, node_type: str) -> list[int]:
    """Returns the free columns named after a node type, such as `user_id` for `users`."""
    stems = simplify(node_type), simplify(node_type).removesuffix("s")
    return picker.called({stem + end for stem in stems for end in ("", "id")} - {"", "id"})


def _rivals(columns: list[Profile]) -> list[Profile]:
    """Returns the columns after the first two that could also hold node ids."""
    return [column for column in columns[2:] if column.may_be_ids and column.name not in _MEASURES]


def _doubt_values(columns: list[Profile], *, is_one_type: bool) -> str | None:
    """Returns why the values of the first two columns seem not to be node ids, or None."""
    rivals = _rivals(columns)
    for column in columns[:2]:
        if column.kind in ("dates", "marks"):
            return f"one holds {column.kind}"
        if rivals and column.name in _MEASURES - {"w"}:
            return "one is named as a measure"
        if column.kind == "fractions" and rivals and columns[0].kind != columns[1].kind:
            return "one holds fractions"
    is_joined = any(left.overlap(right) > 0 for left, right in itertools.combinations(rivals, 2))
    if is_one_type and columns[0].kind != columns[1].kind and is_joined:
        return "they hold different things, while two other columns hold the same"
    return None


def _doubt_first(columns: list[Profile]) -> str | None:
    """Returns why the first column seems to number the edges or rows, or None."""
    first, second = columns[:2]
    if first.name == "id" and len(columns) > 2:
        return "an id may number the edges"
    rivals = _rivals(columns)
    if not rivals or len(first.cells) < 3:
        return None
    third = rivals[0]
    are_alike = second.scale_to(third) < 2 and len(third.distinct) > 10
    is_later_closer = are_alike or second.overlap(third) >= first.overlap(second)
    if not first.name and first.rises and is_later_closer:
        return "the first may count the rows, or a line may list a node's neighbours"
    decides_second = len({*zip(first.cells, second.cells, strict=True)}) == len(first.distinct)
    is_key = first.is_named_as_ids or _COUNTERS.fullmatch(first.name) is not None
    has_ends_later = third.is_named_as_ids or (is_later_closer and not second.is_named_as_ids)
    if is_key and decides_second and has_ends_later:
        return "the first may number the edges"
    if are_alike and first.scale_to(second) > 8 and not first.is_named_as_ids:
        return "the next two have numbers that are more alike"
    return None


def _doubt_nodes(columns: list[Profile]) -> str | None:
    """Returns why the first two columns seem not to hold nodes of one type, or None."""
    (first, second), rivals = columns[:2], _rivals(columns)
    are_apart = first.overlap(second) == 0
    for end, rival in itertools.product((first, second), rivals):
        if are_apart and end.kind == rival.kind == "words" and end.overlap(rival) > 0:
            return "they have no node in common, while other columns do"
    if rivals and not (first.name and second.name):
        third = rivals[0]
        has_fewer = len(second.distinct) < len(third.distinct)
        are_words = are_apart and {first.kind, second.kind, third.kind} == {"words"}
        is_small = first.scale_to(third) < 2 and second.scale_to(third) > 3
        if has_fewer and (are_words or (is_small and len(third.distinct) > 4)):
            return "the second has few values, as the relations of triples do"
    return None


def _best_other_pair(columns: list[Profile]) -> list[Profile] | None:
    """Returns the likeliest source and destination other than the first two, or None."""

    def merit(pair: tuple[Profile, Profile]) -> tuple[bool, bool, float]:
        return not pair[0].rises, pair[0].scale_to(pair[1]) < 2, pair[0].overlap(pair[1])

    candidates = [column for column in columns if column.may_be_ids and column.is_pure]
    pairs = [pair for pair in itertools.combinations(candidates, 2) if list(pair) != columns[:2]]
    is_list = columns[0].overlap(columns[1]) > 0.5 and not columns[0].name
    return list(max(pairs, key=merit)) if pairs and not is_list else None


def _refusal(
    table: Table, columns: list[Profile], doubt: str, better: list[Profile] | None
) -> ValueError:
    """Returns the error that gives the `doubt`, and suggests the `better` pair if there is one."""

    def flags(pair: list[Profile]) -> str:
        source, target = (table.name_of(column.column) for column in pair)
        return shlex.join(["--src", source, "--dst", target])

    shown = "; ".join(
        f"{table.title(column.column)}: {brief(column.cells[:3])}" for column in columns
    )
    advice = (
        "If it has a row per edge, name the ends with --src and --dst. If each line lists a node "
        "and its neighbours, pass --adjacency."
    )
    if better is not None:
        source_title, target_title = (table.title(column.column) for column in better)
        advice = (
            f"If the sources are in column {source_title} and the destinations in column "
            f"{target_title}, pass {flags(better)} (or else name the first two columns with "
            "those flags)."
        )
        if better[0] is columns[0] and columns[1].may_be_ids:
            relation = shlex.quote(table.name_of(columns[1].column))
            advice += f" For an edge type per relation, add --relation {relation}"
    return ValueError(
        f"{table.path}: --src and --dst could be among the columns {shown}. The first two are not "
        f"taken, since {doubt}. {advice}"
    )
