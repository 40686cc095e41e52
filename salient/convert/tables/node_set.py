"""The nodes of one type, from their tables to a store. Several tables are joined by id."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from salient._arrays import Array
from salient.convert import permuting, preparing, splitting
from salient.convert.builder import Builder
from salient.convert.spooling import aligned
from salient.convert.tables.features import FeatureReader
from salient.convert.tables.node_file import NodeFile
from salient.convert.tables.numbering import Numbering
from salient.convert.tables.options import title_of
from salient.convert.tables.splits import PART_NAMES
from salient.graph.topology import NodeType
from salient.store.columns import Columns, Recipe

_ROLES = "--id", "--label", "--time", "--split"


class NodeSet:
    def __init__(
        self,
        node_type: NodeType,
        files: list[NodeFile],
        numbering: Numbering,
        like: Columns | None,
        builder: Builder,
    ) -> None:
        self.type, self.files, self.numbering = node_type, files, numbering
        self._builder, self._is_fitted, report = builder, like is not None, builder.workspace.report
        self.features: list[tuple[NodeFile, FeatureReader]] = []
        for recipe in like.features if like else ():
            file = next((f for f in files if all(map(f.picker.has, recipe.columns))), None)
            if not files:
                raise ValueError(
                    f"--like has features for {title_of(node_type)}, but no table has them."
                )
            file = file or files[0]
            columns = file.picker.find("The store of --like", tuple(recipe.columns))
            file.picker.purposes |= dict.fromkeys(columns, "--features") | file.picker.purposes
            self.features += [
                (file, FeatureReader(file.picker, columns, file.options, recipe, report))
            ]
        for file in files:
            if file.features:
                reader = FeatureReader(file.picker, file.features, file.options, None, report)
                self.features.append((file, reader))
        owners = defaultdict(list)
        for file, reader in self.features:
            named = set(file.table.names)
            for name in filter(named.__contains__, reader.recipe.columns):
                owners[name].append(file)
        for name, sharing in owners.items() if len(files) > 1 else ():
            self._only(f"the column {name!r}", sharing)
        self._only("labels", [file for file in files if file.labels])
        self._only("times", [file for file in files if file.time is not None])
        self._only("a split", [file for file in files if file.has_split])

    @property
    def may_be_split(self) -> bool:
        return any(f.labels for f in self.files) and not any(f.has_split for f in self.files)

    @property
    def num_values(self) -> int:
        """About how many its features are."""
        return sum(f.table.estimated_rows * sum(r.recipe.widths) for f, r in self.features)

    def read(self) -> None:
        numbering = self.numbering
        for file in sorted(self.files, key=lambda file: file.id is None):
            with self._builder.workspace.report.step(f"Reading {file.table.path}", None):
                file.read(numbering, self._builder)
            if file.id is None and not numbering.is_listed:
                whose = f"{file.table.path} has no column of ids (see --id), so its"
                numbering.count_from(0, file.count, whose)
            elif file.id is None and file.count != numbering.count:
                raise ValueError(
                    f"{file.table.path} has {file.count} rows and no ids, but there are "
                    f"{numbering.count} nodes."
                )

    def write(self) -> None:
        builder, ids = self._builder, self.numbering.finish()
        count, labels, y, times = self.numbering.count, None, None, None
        split: dict[str, Array] = {}
        for file in self.files:
            values = file.values
            if file.labels is not None:
                labels = file.labels.finish(builder.workspace.report.note)
                y = file.labels.encode(self._by_node(file, values.pop("y"), np.nan), labels)
            if file.time is not None:
                self._require_all(file, "a time. Mend the tables, or pass --time ''.")
                times = self._by_node(file, values.pop("node_time"), 0)
                builder.note_times(str(file.table.path), times[:1000])
            for part in PART_NAMES.keys() & values.keys():
                split[part] = np.flatnonzero(self._by_node(file, values.pop(part), False))
            builder.hold(file, 0, "")
        made: dict[str, Any] = {}
        options = next((file.options for file in self.files if file.options.make_split), None)
        if options is not None and self.may_be_split and y is not None:
            split = splitting.split_nodes(y, times, options.node_shares, options.seed or 0)
            made = {"make_split": options.make_split, "by": "chance" if times is None else "time"}
            made |= {"seed": options.seed} if options.seed else {}
        recipes = self._write_features(split)
        for name, attribute in (("y", y), ("node_time", times)):
            if attribute is not None:
                builder.add_attribute(name, attribute.dtype.name, [attribute])
        roles = {k: v for f in self.files[::-1] for k, v in f.picker.names_for(*_ROLES).items()}
        columns = Columns(roles, labels, recipes, made, 0) if self.files else None
        parts = {part: [split[part]] for part in PART_NAMES if part in split}
        builder.add_nodes(self.type, count, parts, ids, columns)

    def _write_features(self, split: dict[str, Array]) -> list[Recipe]:
        builder, count = self._builder, self.numbering.count
        builder.expect(count, has_features=True)
        is_training = np.full(count, "train" not in split)
        for part in ("valid", "test", "train"):
            is_training[split.get(part, [])] = part == "train"
        recipes, streams = [], []
        for file, reader in self.features:
            recipe = reader.recipe
            if any(recipe.widths) and not (recipe.fill if self._is_fitted else file.options.fill):
                self._require_all(file, "features. To fill them in, pass --fill.")
            places = self._places(file)

            def blocks(file: NodeFile = file, reader: FeatureReader = reader) -> Iterator[Any]:
                yield from reader.blocks()
                yield from preparing.gaps(reader.recipe, count - file.count, builder.workspace)

            if not self._is_fitted:
                by_row = is_training if places is None else is_training[places]
                rows = lambda blocks=blocks, by_row=by_row: aligned(blocks(), [by_row])  # noqa: E731
                recipe = preparing.fit(recipe, rows, file.options, builder)
            recipes.append(recipe)
            stream = preparing.prepared(recipe, blocks(), str(file.table.path), builder.workspace)
            streams.append(stream if places is None else self._in_order(stream, places, recipe))
        if streams:
            origin = " and ".join(str(file.table.path) for file, _ in self.features)
            builder.add_features(f"the features in {origin}", _side_by_side(streams), count)
        return recipes

    def _places(self, file: NodeFile) -> Array | None:
        """The nodes of its rows, and then those that it lacks. None if that is their order."""
        if file.nodes is None:
            return None
        is_lacking = np.ones(self.numbering.count, bool)
        is_lacking[file.nodes] = False
        return np.concatenate([file.nodes, np.flatnonzero(is_lacking)])

    def _in_order(self, blocks: Iterator[Array], places: Array, recipe: Recipe) -> Iterator[Array]:
        workspace = self._builder.workspace
        share = dataclasses.replace(workspace, memory=workspace.memory // len(self.features))
        first = next(blocks)
        row = np.dtype((first.dtype, (recipe.width,)))
        yield from permuting.permuted(itertools.chain([first], blocks), places, row, share, _ignore)

    def _by_node(self, file: NodeFile, values: Array, fill: float) -> Array:
        if file.nodes is None and file.count == self.numbering.count:
            return values
        spread = np.full((self.numbering.count, *values.shape[1:]), fill, values.dtype)
        spread[slice(file.count) if file.nodes is None else file.nodes] = values
        return spread

    def _require_all(self, file: NodeFile, need: str) -> None:
        if (lacking := self.numbering.count - file.count) > 0:
            raise ValueError(
                f"{file.table.path} has no row for {lacking:,} nodes, which need {need}"
            )

    def _only(self, what: str, files: list[NodeFile]) -> None:
        if len(files) > 1:
            raise ValueError(
                f"{files[0].table.path} and {files[1].table.path} both have {what} for "
                f"{title_of(self.type)}. Tables with other columns are joined by id, so only one "
                "may. If they list different nodes, give them the same columns."
            )


def _side_by_side(streams: list[Iterator[Array]]) -> Iterator[Array]:
    if len(streams) == 1:
        return streams[0]
    return (np.hstack(pair) for pair in aligned(streams[0], _side_by_side(streams[1:])))


def _ignore(_: int) -> None:
    pass
