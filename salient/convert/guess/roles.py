"""This module decides what each column of a table is used for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from salient.convert.columns import numbers, splits
from salient.convert.columns.ids import as_integers
from salient.convert.formats.arrow import PANDAS_INDEX
from salient.convert.formats.table import Cells
from salient.convert.guess import features
from salient.convert.guess.ends import RELATION_NAMES, called_after, find_ends
from salient.convert.guess.labels import plan_labels
from salient.convert.guess.like import check_features, settings_of
from salient.convert.guess.non_tables import refuse_lists
from salient.convert.guess.picker import ColumnPicker
from salient.convert.guess.sources import OpenTable
from salient.convert.guess.times import find_time_column, plan_time
from salient.convert.names import USUAL_NAMES, is_named_as_ids
from salient.convert.plan import EdgePlan, LabelPlan, NodePlan, SplitPlan, TimePlan
from salient.convert.reporting import Reporter
from salient.store.columns import Recipe

_MOST_EDGE_ID_BYTES = 128
_RECORDED_ROLES = (
    *("--id", "--label", "--time", "--split"),
    *("--src", "--dst", "--weight", "--relation", "--edge-label", "--edge-id"),
)


def plan_edges(source: OpenTable, report: Reporter, *, has_node_rows: bool) -> EdgePlan:
    """Returns the plan of an edge table, without the labels that `with_edge_labels` adds.

    `has_node_rows` says that the same rows are also read as nodes, in which case a split column
    belongs to the nodes.
    """
    picker, options, table = source.picker, source.options, source.table
    found = [picker.one("--src", options.src), picker.one("--dst", options.dst)]
    weight, time = picker.one("--weight", options.weight), picker.one("--time", options.time)
    relation = picker.one("--relation", options.relation)
    split = picker.one("--split", options.split)
    edge_id = picker.one("--edge-id", options.edge_id)
    picker.named("--edge-label", options.edge_label)
    for end, (option, given) in enumerate((("--src", options.src), ("--dst", options.dst))):
        if given is None:
            found[end] = picker.usual(option)
    if options.weight is None:
        weight = picker.usual("--weight")
    if options.time is None and len(picker.called(USUAL_NAMES["--time"])) == 1:
        time = picker.usual("--time")  # It may be a feature too, and cannot be an end.
    if source.like is None:
        columns = features.named_features(picker, "--edge-features", options)
        planned = [features.plan_features(picker, columns, options)] if columns else []
    else:
        recipes = source.like.features[:1]
        check_features(source, "--edge-features", recipes)
        planned = [
            features.plan_fitted(picker, "--edge-features", recipe, options) for recipe in recipes
        ]
    may_have_split = options.split is None and not (has_node_rows or options.whole_split)
    if may_have_split and any(map(splits.has_split_names, table.head(picker.called({"split"})))):
        split = picker.usual("--split")
    picker.skip_row_numbers(found.count(None))
    if options.edge_id is None and len(picker.free) > found.count(None):
        edge_id = picker.usual("--edge-id")
    are_given = options.src is not None or options.dst is not None
    if found.count(None) == 1 and len(picker.free) > 1 and not are_given:
        # One usual name proves little: `target` may be a label, and `source` a row's origin.
        raise ValueError(
            f"{table.path}: {'--src' if found[0] is None else '--dst'} could be among the "
            f"{picker.listing(picker.free)}. Pass --src and --dst."
        )
    ends = find_ends(picker, found, source.entry.type, are_given=are_given)
    if not (options.text_ids or table.is_array) and (head := table.head(ends)):
        refuse_lists(*head)
    undirected = _is_undirected(source, relation, report)

    return EdgePlan(
        type=source.entry.type,
        source=ends[0],
        target=ends[1],
        weight=weight,
        relation=relation,
        edge_id=edge_id,
        edge_id_bytes=None if edge_id is None else _longest_id(source, edge_id),
        undirected=undirected,
        self_loops=bool(options.self_loops),
        keep_parallel=bool(options.keep_parallel),
        features=tuple(planned),
        split=SplitPlan(split, whole=options.whole_split),
        **_common_fields(source, _plan_time(source, time, ends)),
    )


def plan_nodes(
    source: OpenTable,
    ends: Sequence[int],
    recipes: dict[int, Recipe],
    position: int,
    report: Reporter,
) -> NodePlan:
    """Returns the plan of a node table.

    `ends` are those of its columns that an edge table uses as sources or destinations. `recipes`
    has, by position, the features that the store of `--like` made from this table. `position` is
    the table's place among those of its type.
    """
    picker, options, table = source.picker, source.options, source.table
    id_column, time = picker.one("--id", options.id), picker.one("--time", options.time)
    label_columns, split = picker.named("--label", options.label), _given_split(source)
    keys = [(picker.find("keys", (name,))[0], node_type) for name, node_type in options.keys or ()]
    picker.take("keys", [column for column, _ in keys if column in picker.free])
    if source.like is None:
        columns, planned = features.named_features(picker, "--features", options), []
    else:
        columns = []
        planned = [
            features.plan_fitted(picker, "--features", recipe, options, place)
            for place, recipe in recipes.items()
        ]
    if options.label is None:
        label_columns = _find_labels(source)
    if options.id is None:
        id_column = _find_id(picker)
    picker.skip_row_numbers(0)
    picker.take("row numbers", [column for column in picker.free if column == table.index])
    picker.take("keys", [column for column in picker.free if column in ends])
    labels = _plan_node_labels(source, label_columns, report)
    planned_time = _plan_time(source, time, [column for column, _ in keys])
    if options.features is None and source.like is None:
        columns = sorted(columns + features.usual_features(picker, options))
    if columns:
        planned = [features.plan_features(picker, columns, options, position)]
    return NodePlan(
        type=source.entry.type,
        id=id_column,
        keys=tuple(keys),
        labels=labels,
        features=tuple(planned),
        split=split,
        **_common_fields(source, planned_time, labels),
    )


def plan_label_rows(source: OpenTable, node_type: Any, id_names: Sequence[str]) -> NodePlan:
    """Returns the plan of a table of labels. `id_names` are the node tables' id columns."""
    picker, options, table = source.picker, source.options, source.table
    id_column, time = picker.one("--id", options.id), picker.one("--time", options.time)
    columns, split = picker.named("--label", options.label), _given_split(source)
    if id_column is None:
        named = [column for column in picker.free if table.names[column] in id_names]
        named = named or called_after(picker, node_type or "node")
        id_column = picker.take("--id", named[:1])[0] if named else picker.usual("--id")
    if id_column is None:
        others = picker.called(USUAL_NAMES["--time"] | USUAL_NAMES["--label"])
        if not (candidates := [column for column in picker.free if column not in others]):
            raise ValueError(f"{picker.contents()}. The labels need a column of node ids too.")
        id_column = picker.take("--id", candidates[:1])[0]
    planned_time = _plan_time(source, time, [id_column])
    if options.label is None:
        columns = _find_labels(source)
        if not columns and len(picker.free) == 1:
            columns = picker.take("--label", picker.free)
    if not columns:
        raise ValueError(f"{picker.contents()}. Name the one with the labels as --label.")
    labels = plan_labels([(table, columns)], options, source.earlier_labels)
    common = _common_fields(source, planned_time, labels)
    return NodePlan(type=node_type, id=id_column, labels=labels, split=split, **common)


def with_edge_labels(sources: Sequence[OpenTable], plans: Sequence[EdgePlan]) -> list[EdgePlan]:
    """Returns the plans of one edge type's tables, with labels that have the same classes.

    A table of test edges may have no labels.
    """
    columns = [source.picker.find("--edge-label", source.options.edge_label) for source in sources]
    labelled = [
        (source.table, label_columns)
        for source, label_columns in zip(sources, columns, strict=True)
        if label_columns
    ]
    if not labelled:
        return list(plans)
    table, count = labelled[0][0], len(labelled[0][1])
    for source, label_columns in zip(sources, columns, strict=True):
        if len(label_columns) != count and (label_columns or source.options.whole_split != "test"):
            raise ValueError(
                f"{table.path} has labels in {count} of its columns, but {source.table.path}, of "
                f"the same type, has them in {len(label_columns)}."
            )
    labels: Any = plan_labels(labelled, sources[0].options, sources[0].earlier_labels)
    return [
        replace(
            plan,
            labels=replace(labels, columns=tuple(label_columns)),
            settings=settings_of(source, plan.time, labels),
        )
        for source, plan, label_columns in zip(sources, plans, columns, strict=True)
    ]


def _common_fields(
    source: OpenTable, time: TimePlan | None, labels: LabelPlan | None = None
) -> dict[str, Any]:
    """Returns the fields that `NodePlan` and `EdgePlan` have in common."""
    return {
        "sources": source.entry.files,
        "files": source.files,
        "names": tuple(source.table.names),
        "time": time,
        "unknown_ends": source.options.unknown_ends,
        "roles": source.picker.names_for(*_RECORDED_ROLES),
        "settings": settings_of(source, time, labels),
    }


def _plan_time(source: OpenTable, column: int | None, keys: Sequence[int]) -> TimePlan | None:
    """Returns the plan of a table's times, or None if it has none.

    `column` is the time column, if one was found already. `keys` are the columns that name nodes,
    from which `time_from` may choose.
    """
    picker, options = source.picker, source.options
    if options.time_from:
        (key, *_) = picker.find("time_from", options.time_from)
        if key not in keys or (column is not None and options.time):
            raise ValueError(
                f"{source.table.path}: time_from must name a column that names nodes, such as one "
                "of its keys, and cannot be combined with time."
            )
        return TimePlan(key, is_key=True)
    if options.time is None and source.like is None:
        if column is not None:  # It has a usual name, but other columns may hold dates too.
            is_feature = column in picker.find("--edge-features", options.edge_features)
            if not is_feature:
                del picker.purposes[column]
                column = None
        if column is None:
            column = find_time_column(picker)
    if column is None:
        return None
    settings = None if source.like is None else source.like.settings
    return plan_time(source.table, column, options, (settings or {}).get("dates"))


def _given_split(source: OpenTable) -> SplitPlan:
    """Returns the split that the table gives, in a column of names or in columns of masks."""
    picker, given = source.picker, source.options.split
    if given and len(masks := picker.find("--split", given)) > 1:
        # The named columns are masks. A fresh picker tells by their names which split each is for.
        picker = ColumnPicker(source.table)
        picker.take("others", [column for column in picker.free if column not in masks])
        source.picker.take("--split", masks)
    elif given is not None or (picker.called({"split"})):
        return SplitPlan(picker.usual("--split") if given is None else picker.one("--split", given))
    masks_by_split = []
    for split, names in splits.SPLIT_NAMES.items():
        mask_names = {f"{name}mask" for name in names} | {f"is{name}" for name in names}
        column = picker.usual("--split", mask_names)
        if column is not None:
            masks_by_split.append((split, column))
    if given and picker.free:
        raise ValueError(
            f"{source.table.path}: --split names {picker.listing(picker.free)}, but masks must say "
            "which split they mark, with names such as train_mask or is_test."
        )
    return SplitPlan(masks=tuple(masks_by_split))


def _find_labels(source: OpenTable) -> list[int]:
    """Takes the column that is named as labels, if any. Beside `x`, `y` may be a coordinate."""
    picker, table = source.picker, source.table
    has_coordinate = not table.is_array and any(
        name in ("x", "X") and table.width_of(column) == 1
        for column, name in enumerate(table.names)
    )
    names = USUAL_NAMES["--label"] - ({"y"} if has_coordinate else set())
    for usual in (names, {"target", "targets"}):
        if (column := picker.usual("--label", usual)) is not None:
            return [column]
    for cells in table.head(picker.called({"y"})):
        if numbers.numeric_fraction(cells) < 0.5 or set(cells.as_text().to_pylist()) <= {
            "0",
            "1",
            "",
        }:
            return picker.take("--label", [cells.column])
        raise ValueError(
            f"{table.path}: beside a column x, the column y could be a coordinate or the labels. "
            f"Pass --label {table.names[cells.column]}, or --label '' to make it a feature."
        )
    return []


def _plan_node_labels(source: OpenTable, columns: list[int], report: Reporter) -> LabelPlan | None:
    """Returns the plan of a node table's labels, or None if it has none or only captions."""
    if not columns:
        return None
    table, options, like = source.table, source.options, source.earlier_labels
    labels = plan_labels([(table, columns)], options, like, is_named=options.label is not None)
    if labels is None:
        name, source.picker.purposes[columns[0]] = table.names[columns[0]], "captions"
        report.note(
            f"{table.path}: column {name!r} differs in nearly every row, so it holds captions and "
            f"is not used. If these are classes, pass --label {name!r}."
        )
    return labels


def _find_id(picker: ColumnPicker) -> int | None:
    """Takes and returns the column of node ids, or None if the rows are simply numbered."""
    column = picker.usual("--id")
    if column is not None:
        return column
    column = _first_or_index(picker)
    if column is not None:
        picker.take("--id", [column])
    return column


def _first_or_index(picker: ColumnPicker) -> int | None:
    """Returns pandas' index if it is more than row numbers, and otherwise the first column."""
    table, free = picker.table, picker.free
    is_usable = 0 in free and 0 not in picker.called(USUAL_NAMES["--time"])
    first = 0 if not table.is_array and is_usable and table.width_of(0) == 1 else None
    if (index := table.index) is not None and index in free:
        if first is None or table.names[index] != PANDAS_INDEX:
            return index
        head = table.head([index, first])
        if not head or head[0].is_text or _has_fractions(head[1]):
            return index
    if first is None or is_named_as_ids(table.names[0]) or not table.names[0]:
        return first
    head = table.head([0, *(column for column in free if is_named_as_ids(table.names[column]))])
    rivals = [cells.column for cells in head[1:] if len(cells.values.unique()) == len(cells) > 1]
    if rivals and numbers.numeric_fraction(head[0]) > 0.5:
        raise ValueError(
            f"{table.path}: the ids could be in the {picker.listing([0, *rivals])}. "
            f"If they are in the second, pass --id {table.names[rivals[0]]!r}"
        )
    return first


def _has_fractions(cells: Cells) -> bool:
    return pa.types.is_floating(cells.values.type) and bool((numbers.read_numbers(cells) % 1).any())


def _is_undirected(source: OpenTable, relation: int | None, report: Reporter) -> bool:
    """Returns the value of `--undirected`, or else what Gephi's column `Type` says."""
    table, given = source.table, source.options.undirected
    for cells in table.head(source.picker.called(RELATION_NAMES)):
        values = set(pc.utf8_lower(cells.values).to_pylist()) if cells.is_text else set()
        subject = f"column {table.title(cells.column)} of {table.path}"
        if values - {"directed", "undirected", ""}:
            if relation is None:
                report.note(f"To make an edge type of each value in {subject}, pass --relation.")
        elif values and given is None:
            for batch in table.batches([cells.column]):
                values |= set(pc.utf8_lower(batch[cells.column].as_text()).unique().to_pylist())
            if {"directed", "undirected"} <= values:
                raise ValueError(
                    f"According to {subject}, only some edges are undirected. Pass --undirected "
                    "to make them all so, or put each kind into a table of its own."
                )
            given = "undirected" in values
    return bool(given)


def _longest_id(source: OpenTable, column: int) -> int | None:
    """Returns the length in bytes of the longest id of an edge, or None if all are integers."""
    longest, are_integers = 1, True
    for batch in source.table.batches([column]):
        cells, text = batch[column], batch[column].as_text()
        lengths = pc.binary_length(text)
        problem = f"but an edge's id has at most {_MOST_EDGE_ID_BYTES} bytes. Pass --edge-id ''."
        cells.require(pc.less_equal(lengths, _MOST_EDGE_ID_BYTES), problem)
        longest = max(longest, pc.max(lengths).as_py())
        are_integers = are_integers and as_integers(text) is not None
    return None if are_integers else longest
