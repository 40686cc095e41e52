"""This module takes the nodes of one type from their tables, joined by id, to a store."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from salient._arrays import Array
from salient.convert import permuting, splitting
from salient.convert.builder import Builder
from salient.convert.columns import preparing
from salient.convert.columns.features import FeatureReader
from salient.convert.spooling import aligned
from salient.convert.tables.examples import split_examples
from salient.convert.tables.node_file import NodeFile
from salient.convert.tables.numbering import Numbering
from salient.graph.overlaps import SPLITS, refuse_shared_nodes
from salient.graph.topology import NodeType, title_of
from salient.store.columns import Columns, Recipe


class NodeSet:
    """A node set holds the nodes of all tables of one node type.

    Call `read`, `read_examples`, `find_times`, `finish` and `write`, in that order.
    """

    def __init__(
        self,
        node_type: NodeType,
        files: list[NodeFile],
        examples: NodeFile | None,
        numbering: Numbering,
        builder: Builder,
    ) -> None:
        self.type, self.files, self.numbering = node_type, files, numbering
        self._examples, self._builder, report = examples, builder, builder.workspace.report
        readers = [
            (file, FeatureReader(file.table, plan, report))
            for file in files
            for plan in file.plan.features
        ]
        self.features = sorted(readers, key=lambda pair: pair[1].plan.position)
        self.times: Array | None = None
        self._y: Array | None = None
        self._seeds: dict[str, tuple[Array, dict[str, Array]]] = {}
        self._ids: tuple[Array, Array | None] | None = None

    @property
    def num_values(self) -> int:
        """Estimates the number of feature values of all nodes."""
        return sum(
            file.table.estimated_rows * sum(reader.recipe.widths) for file, reader in self.features
        )

    @property
    def first_held_out(self) -> int | None:
        """Returns the time of the earliest example for validation or test, if there is one."""
        held = [self._seeds[name] for name in SPLITS[1:] if name in self._seeds]
        times = [
            known.get("time", None if self.times is None else self.times[ids])
            for ids, known in held
        ]
        return min(
            (
                int(of_split.min())
                for of_split in times
                if of_split is not None and len(of_split) > 0
            ),
            default=None,
        )

    def read(self) -> None:
        """Reads the tables of nodes, starting with those that have ids."""
        numbering = self.numbering
        for file in sorted(self.files, key=lambda file: file.plan.id is None):
            with self._builder.workspace.report.step(f"Reading {file.table.path}", None):
                file.read_nodes(numbering, self._builder)
            if file.plan.id is None and not numbering.is_listed:
                whose = f"{file.table.path} has no column of ids (see --id), so its"
                numbering.count_from(0, file.count, whose)
            elif file.plan.id is None and file.count != numbering.count:
                raise ValueError(
                    f"{file.table.path} has {file.count} rows and no ids, but there are "
                    f"{numbering.count} nodes."
                )

    def read_examples(self) -> None:
        if (file := self._examples) is not None:
            with self._builder.workspace.report.step(f"Reading {file.table.path}", None):
                file.read_examples(self.numbering, self._builder)

    def find_times(self, look_up: Callable[[NodeType], tuple[Numbering, Array | None]]) -> None:
        """Sets `times` from a time column, or from the nodes that a foreign key names.

        `look_up` returns the numbering and the times of another node type.
        """
        for file in self.files:
            if (time := file.plan.time) is None or self.times is not None:
                continue
            self._require_all(file, "a time. Mend the tables, or pass --time ''.")
            if time.is_key:
                other = dict(file.plan.keys)[time.column]
                numbering, times = look_up(other)
                if times is None:
                    raise _no_times(file.table.path, other)
                file.values["time"] = file.times_by_key(time.column, numbering, times)
            self.times = self._by_node(file, file.values.pop("time"), 0)

    def lend_times(self, borrower: Path) -> Array:
        """Returns the nodes' times for the table `borrower`, whose `time_from` needs them."""
        if self.times is None:
            raise _no_times(borrower, self.type)
        return self.times

    def finish(self) -> None:
        """Gives the nodes their final numbers, and makes the split."""
        self._ids, split = self.numbering.finish(), {}
        for file in self.files:
            for name in [name for name in SPLITS if name in file.values]:
                split[name] = np.flatnonzero(self._by_node(file, file.values.pop(name), False))
            if file.labels is not None:
                self._y = self._by_node(file, file.values.pop("y"), file.labels.no_label)
                if file.plan.split.is_made:
                    split = splitting.split_rows(self._y, self.times, file.plan.split)
        self._seeds = {name: (ids, {}) for name, ids in split.items()}
        if (examples := self._examples) is not None and examples.nodes is not None:
            nodes, time = self.numbering.final(examples.nodes).astype(np.int64), examples.plan.time
            if time is not None and time.is_key:
                examples.values["time"] = self.lend_times(examples.table.path)[nodes]
            self._seeds = split_examples(nodes, examples.values, self.times, examples.plan.split)
        refuse_shared_nodes(title_of(self.type), self._seeds)

    def write(self, horizon: int | None) -> None:
        """Adds the nodes to the store, with their features, labels, times and splits.

        Feature statistics come from the training nodes, or without a split by node, from the nodes
        that are earlier than `horizon`.
        """
        builder, recipes = self._builder, self._write_features(horizon)
        for name, attribute in (("y", self._y), ("node_time", self.times)):
            if attribute is not None:
                builder.add_attribute(name, attribute.dtype.name, [attribute])
        plans = [file.plan for file in filter(None, (*self.files, self._examples))]
        labelled = next((plan for plan in plans if plan.labels is not None), None)
        dates = {
            key: value for plan in plans for key, value in plan.settings.items() if key == "dates"
        }
        columns = Columns(
            roles={
                key: names for file in self.files[::-1] for key, names in file.plan.roles.items()
            },
            labels=None if labelled is None or labelled.labels is None else labelled.labels.labels,
            features=recipes,
            splitting={} if labelled is None else labelled.split.record,
            dropped=0,
            settings={
                key: value for file in self.files for key, value in file.plan.settings.items()
            }
            | dates,
        )
        ids = {name: [nodes] for name, (nodes, _) in self._seeds.items()}
        known = {name: attributes for name, (_, attributes) in self._seeds.items()}
        builder.add_nodes(
            self.type, self.numbering.count, ids, self._ids, columns if plans else None, known
        )
        self._y, self._ids, self._seeds = None, None, {}
        for file in self.files:
            builder.hold(file, 0, "")
        builder.hold(self, 0 if self.times is None else self.times.nbytes, "The times")

    def _training_nodes(self, horizon: int | None) -> Array:
        """Returns a mask of the nodes from which feature statistics may come."""
        count = self.numbering.count
        if self._seeds and self._examples is None:
            is_training = np.full(count, "train" not in self._seeds)
            for name, (nodes, _) in self._seeds.items():
                is_training[nodes] = name == "train"
            return is_training
        if self.times is None or horizon is None:
            return np.ones(count, bool)
        return self.times < horizon

    def _write_features(self, horizon: int | None) -> list[Recipe]:
        """Writes the features of all tables side by side as `x`, and returns their recipes."""
        self._builder.expect(self.numbering.count, has_features=True)
        is_training = self._training_nodes(horizon)
        prepared = [self._prepare(file, reader, is_training) for file, reader in self.features]
        if prepared:
            origin = " and ".join(str(file.table.path) for file, _ in self.features)
            blocks = _side_by_side([stream for _, stream in prepared])
            self._builder.add_features(f"the features in {origin}", blocks, self.numbering.count)
        return [recipe for recipe, _ in prepared]

    def _prepare(
        self, file: NodeFile, reader: FeatureReader, is_training: Array
    ) -> tuple[Recipe, Iterator[Array]]:
        """Returns the fitted recipe, and the features in the order of the nodes."""
        recipe, places, workspace = reader.recipe, self._places(file), self._builder.workspace
        if any(recipe.widths) and reader.plan.fill is None:
            self._require_all(file, "features. To fill them in, pass --fill.")

        def blocks() -> Iterator[preparing.RawRows]:
            yield from reader.blocks()
            yield from preparing.gaps(reader.recipe, self.numbering.count - file.count, workspace)

        if reader.plan.fitted is None:
            by_row = is_training if places is None else is_training[places]
            recipe = preparing.fit(
                recipe, lambda: aligned(blocks(), [by_row]), reader.plan, self._builder
            )
        stream = preparing.prepared(recipe, blocks(), str(file.table.path), workspace)
        return recipe, stream if places is None else self._in_order(stream, places, recipe)

    def _places(self, file: NodeFile) -> Array | None:
        """Returns the node of each row of `file`, followed by the nodes that have no row in it.

        It returns None if the rows are already in the order of the nodes.
        """
        if file.nodes is None:
            return None
        is_lacking = np.ones(self.numbering.count, bool)
        is_lacking[file.nodes] = False
        return np.concatenate([file.nodes, np.flatnonzero(is_lacking)])

    def _in_order(self, blocks: Iterator[Array], places: Array, recipe: Recipe) -> Iterator[Array]:
        """Yields the rows of `blocks` in node order, given each row's node in `places`."""
        workspace = self._builder.workspace
        budget = dataclasses.replace(workspace, memory=workspace.memory // len(self.features))
        first = next(blocks)
        row = np.dtype((first.dtype, (recipe.width,)))
        yield from permuting.permuted(
            itertools.chain([first], blocks), places, row, budget, _ignore
        )

    def _by_node(self, file: NodeFile, values: Array, fill: float) -> Array:
        """Rearranges a file's `values` by node, with `fill` for nodes that have no row."""
        if file.nodes is None and file.count == self.numbering.count:
            return values
        spread = np.full((self.numbering.count, *values.shape[1:]), fill, values.dtype)
        spread[slice(file.count) if file.nodes is None else file.nodes] = values
        return spread

    def _require_all(self, file: NodeFile, need: str) -> None:
        """Refuses a file that lacks a row for some node. `need` ends the message."""
        if (lacking := self.numbering.count - file.count) > 0:
            raise ValueError(
                f"{file.table.path} has no row for {lacking:,} nodes, which need {need}"
            )


def _no_times(borrower: Path, node_type: NodeType) -> ValueError:
    return ValueError(
        f"time_from gives {borrower} the times of {title_of(node_type)}, which has none."
    )


def _side_by_side(streams: list[Iterator[Array]]) -> Iterator[Array]:
    """Joins streams that have equally many rows into one stream with all their columns."""
    if len(streams) == 1:
        return streams[0]
    return (np.hstack(pair) for pair in aligned(streams[0], _side_by_side(streams[1:])))


def _ignore(_: int) -> None:
    pass
