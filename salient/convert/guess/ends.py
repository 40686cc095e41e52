"""Finding the two ends of the edges where no option names them.

Names come first, and then the first two columns. Either is given up if the rows speak against it.
"""

import itertools
import re
import shlex

from salient._checks import brief
from salient.convert.formats.table import Table
from salient.convert.guess.non_tables import check_layout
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
    """Completes the source and the destination."""
    table, types = picker.table, ends(edge_type)
    by_type = [] if types[0] == types[1] else [called_after(picker, str(each)) for each in types]
    by_pair = ([picker.called({name}) for name in pair] for pair in PAIRED_NAMES)
    for pair in (by_type, *by_pair) if found == [None, None] else ():
        if list(map(len, pair)) == [1, 1]:
            found = [picker.take(*each)[0] for each in zip(_OPTIONS, pair, strict=True)]
            break
    missing, relations = found.count(None), picker.called(RELATION_NAMES)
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
        check_layout(table)
    if not (columns := profile(table, [*chosen, *rest][:_MOST_COMPARED])):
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
    stems = simplify(node_type), simplify(node_type).removesuffix("s")
    return picker.called({stem + end for stem in stems for end in ("", "id")} - {"", "id"})


def _rivals(columns: list[Profile]) -> list[Profile]:
    return [each for each in columns[2:] if each.may_be_ids and each.name not in _MEASURES]


def _doubt_values(columns: list[Profile], *, is_one_type: bool) -> str | None:
    """Whatever their names."""
    rivals = _rivals(columns)
    for each in columns[:2]:
        if each.kind in ("dates", "marks"):
            return f"one holds {each.kind}"
        if rivals and each.name in _MEASURES - {"w"}:
            return "one is named as a measure"
        if each.kind == "fractions" and rivals and columns[0].kind != columns[1].kind:
            return "one holds fractions"
    is_joined = any(a.overlap(b) > 0 for a, b in itertools.combinations(rivals, 2))
    if is_one_type and columns[0].kind != columns[1].kind and is_joined:
        return "they hold different things, while two other columns hold the same"
    return None


def _doubt_first(columns: list[Profile]) -> str | None:
    """Whether the first column is about the edge itself."""
    first, second = columns[:2]
    if first.name == "id" and len(columns) > 2:
        return "an id may number the edges"
    if not (rivals := _rivals(columns)) or len(first.cells) < 3:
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
    """Whether the two can hold nodes of one type."""
    (first, second), rivals = columns[:2], _rivals(columns)
    are_apart = first.overlap(second) == 0
    for a, b in itertools.product((first, second), rivals):
        if are_apart and a.kind == b.kind == "words" and a.overlap(b) > 0:
            return "they have no node in common, while other columns do"
    for third in rivals[:1] if not (first.name and second.name) else ():
        has_fewer = len(second.distinct) < len(third.distinct)
        are_words = are_apart and {first.kind, second.kind, third.kind} == {"words"}
        is_small = first.scale_to(third) < 2 and second.scale_to(third) > 3
        if has_fewer and (are_words or (is_small and len(third.distinct) > 4)):
            return "the second has few values, as the relations of triples do"
    return None


def _best_other_pair(columns: list[Profile]) -> list[Profile] | None:
    def merit(pair: tuple[Profile, Profile]) -> tuple[bool, bool, float]:
        return not pair[0].rises, pair[0].scale_to(pair[1]) < 2, pair[0].overlap(pair[1])

    fit = [each for each in columns if each.may_be_ids and each.is_pure]
    pairs = [pair for pair in itertools.combinations(fit, 2) if list(pair) != columns[:2]]
    is_list = columns[0].overlap(columns[1]) > 0.5 and not columns[0].name
    return list(max(pairs, key=merit)) if pairs and not is_list else None


def _refusal(
    table: Table, columns: list[Profile], doubt: str, better: list[Profile] | None
) -> ValueError:
    def flags(pair: list[Profile]) -> str:
        source, target = (table.name_of(each.column) for each in pair)
        return shlex.join(["--src", source, "--dst", target])

    shown = "; ".join(f"{table.title(each.column)}: {brief(each.cells[:3])}" for each in columns)
    advice = (
        "If it has a row per edge, name the ends with --src and --dst. If each line lists a node "
        "and its neighbours, pass --adjacency."
    )
    if better is not None:
        advice = f"If these are the ends, pass {flags(better)} (or else name the first two so)."
        if better[0] is columns[0] and columns[1].may_be_ids:
            relation = shlex.quote(table.name_of(columns[1].column))
            advice += f" For an edge type per relation, add --relation {relation}"
    return ValueError(
        f"{table.path}: --src and --dst could be among the columns {shown}. The first two are not "
        f"taken, since {doubt}. {advice}"
    )
