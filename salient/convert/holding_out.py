"""This module holds out links for validation and test.

Rows that have times are split at two moments. Otherwise a link is a pair of nodes with all the rows
that join them, and is held out as a whole. Rows are NumPy records with the fields `source`,
`target` and `split`, and perhaps a time and a relation.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from salient._arrays import Array, mixed_bits, scrambled
from salient.convert.builder import Builder
from salient.convert.edges import TIME
from salient.convert.sorting import KEY, ColumnArrays, ExternalSorter
from salient.convert.splitting import find_moments
from salient.convert.spooling import Spool

# The first three codes are positions in `salient.graph.overlaps.SPLITS`.
TRAIN, VALID, TEST, DROPPED = range(4)
_SIGN = np.uint64(1 << 63)
_LINK, _SOURCE, _SPLIT = "link", "source", "split"


@dataclass(frozen=True)
class LinkKeys:
    """This gives each link a 64-bit key, such that sorting by key shuffles the links."""

    is_unordered: bool
    """If this is set, (u, v) and (v, u) are one link."""
    by_relation: bool
    """If this is set, each relation between two nodes is a link of its own."""
    seed: int = 0
    is_reversed: bool = False
    columns: tuple[str, ...] = ()
    """Rows that differ in these columns are different links."""

    def of(self, records: Array) -> Array:
        """Returns the key of each record's link."""
        sources, targets = (records[end].astype(np.uint64) for end in (_SOURCE, "target"))
        if self.is_reversed:
            sources, targets = targets, sources
        if self.is_unordered:
            sources, targets = np.minimum(sources, targets), np.maximum(sources, targets)
        salt = scrambled(np.full(1, self.seed + 1, np.uint64))
        if self.by_relation and "relation" in (records.dtype.names or ()):
            salt = scrambled(salt + records["relation"])
        for name in self.columns:
            salt = salt ^ mixed_bits(*np.atleast_2d(records[name].T)).view(np.uint64)
        return scrambled((sources << np.uint64(32) | targets) ^ salt)


@dataclass(frozen=True)
class Cut:
    """A cut holds the times at which validation and test begin, overall or for each source."""

    valid: Array | int
    test: Array | int

    def splits_of(self, records: Array, times: Array) -> Array:
        """Returns the split of each record, given its time."""
        moments = [
            start if isinstance(start, int) else start[records[_SOURCE]]
            for start in (self.test, self.valid)
        ]
        return np.select([times >= moment for moment in moments], [TEST, VALID], TRAIN)


def cut_by_fractions(
    times: Iterable[Array], count: int, fractions: tuple[float, float], builder: Builder
) -> Cut:
    """Returns the cut that comes nearest to giving validation and test their `fractions`.

    `count` is an upper bound on the number of times in all blocks.
    """
    workspace, total = builder.workspace, 0
    reducers = {"rows": np.add}
    sorter = ExternalSorter(
        {"rows": "int64"}, count, workspace.sort_bytes, workspace.scratch, reducers
    )
    for block in times:
        distinct, rows = np.unique(block, return_counts=True)
        sorter.add({KEY: distinct.astype(np.uint64) ^ _SIGN, "rows": rows})
        total += len(block)
    blocks = (
        ((block[KEY] ^ _SIGN).astype(np.int64), block["rows"]) for block in sorter.sorted_blocks()
    )
    return Cut(*find_moments("--hold-out", blocks, total, fractions))


@dataclass(frozen=True)
class HeldLinks:
    """This is a set of held-out links, in which records are looked up by their keys."""

    keys: LinkKeys
    links: ColumnArrays
    """These columns have each link's key, ascending, its split, and perhaps its earliest time."""

    def reversed(self) -> "HeldLinks":
        """Returns the same links, looked up with each record's source and target swapped."""
        return replace(self, keys=replace(self.keys, is_reversed=True))

    def splits_of(self, records: Array) -> Array:
        """Returns the split of each record, after moving training rows to their link's split.

        A row that is earlier than its held-out link stays in training, since it is valid history.
        """
        splits, held = records[_SPLIT].copy(), self.links[_LINK]
        if len(held) == 0:
            return splits
        keys = self.keys.of(records)
        order = keys.argsort()  # Searching in order stays in the cache.
        places = np.empty(len(keys), np.int64)
        places[order] = np.minimum(held.searchsorted(keys[order]), len(held) - 1)
        follows = (held[places] == keys) & (splits == TRAIN)
        if TIME in self.links and TIME in (records.dtype.names or ()):
            follows &= records[TIME] >= self.links[TIME][places]
        splits[follows] = self.links[_SPLIT][places[follows]]
        return splits


def marked(blocks: Iterable[Array], keys: LinkKeys, builder: Builder) -> HeldLinks:
    """Returns the links that have a row in the validation or test split."""

    def rows() -> Iterator[ColumnArrays]:
        for records in blocks:
            held = records[np.isin(records[_SPLIT], (VALID, TEST))]
            times = {TIME: held[TIME]} if TIME in (held.dtype.names or ()) else {}
            yield {_LINK: keys.of(held), _SPLIT: held[_SPLIT], **times}

    return _collect(rows(), keys, builder)


def chosen(
    blocks: Iterable[Array],
    spool: Spool,
    keys: LinkKeys,
    fractions: Sequence[float],
    num_sources: int | None,
    builder: Builder,
) -> HeldLinks:
    """Chooses `fractions` of the links for validation and test, at random.

    With `num_sources`, it takes those fractions of each source's links instead, and takes the
    latest ones if the rows have times.
    """
    workspace, has_times = builder.workspace, TIME in (spool.record.names or ())
    dtypes = {TIME: "int64"} if has_times else {}
    if num_sources is not None:
        dtypes[_SOURCE] = "uint32"

    def sorter(dtypes: dict[str, str], reducers: dict[str, np.ufunc] | None) -> ExternalSorter:
        # Two sorters share the memory, since one is read while the next fills.
        memory = workspace.sort_bytes // 2
        return ExternalSorter(dtypes, spool.count, memory, workspace.scratch, reducers)

    with workspace.report.step("Holding out links", spool.count) as advance:
        distinct = sorter(dtypes, dict.fromkeys(dtypes, np.minimum))
        for records in blocks:
            distinct.add({KEY: keys.of(records)} | {name: records[name] for name in dtypes})
            advance(len(records))
        # Links are grouped by source if there is a `num_sources`, and otherwise form one group.
        sizes = np.zeros(num_sources or 1, np.int64)
        links = Spool(workspace, np.dtype([(_LINK, "uint64"), *dtypes.items()]))
        for block in distinct.sorted_blocks():
            np.add.at(sizes, _groups(block), 1)
            links.append(np.rec.fromarrays(list(block.values()), links.record))
        dtypes = {_LINK: "uint64"} | dtypes
        ordered: Iterable[ColumnArrays] = (
            {name: records[name] for name in dtypes} for records in links.blocks()
        )
        for name in list(dtypes)[1:]:
            stage = sorter(dtypes, None)
            for block in ordered:
                stage.add(block | {KEY: block[name].astype(np.uint64) ^ _SIGN})
            ordered = stage.sorted_blocks()
        held = _collect(_last_of_groups(ordered, sizes, fractions), keys, builder)
        links.delete()
    return held


def _last_of_groups(
    ordered: Iterable[ColumnArrays], sizes: Array, fractions: Sequence[float]
) -> Iterator[ColumnArrays]:
    """Yields the last links of each group, assigned to validation and test by `fractions`."""
    ends, done = np.cumsum(sizes), 0
    for block in ordered:
        groups = _groups(block)
        size, later = sizes[groups], ends[groups] - 1 - np.arange(done, done + len(groups))
        done += len(groups)
        # Each group keeps a link to train on.
        valid, test = (np.floor(fraction * size + 0.5) for fraction in fractions)
        is_held = later < np.minimum(valid + test, size - 1)
        splits = np.where(later < test, TEST, VALID).astype(np.uint8)
        # These columns tell from which time each source's links are held out.
        others = {name: block[name][is_held] for name in (_SOURCE, TIME) if name in block}
        yield {_LINK: block[_LINK][is_held], _SPLIT: splits[is_held], **others}


def _groups(block: ColumnArrays) -> Array:
    """Returns each link's group, which is its source, or 0 if sources are not kept."""
    return block[_SOURCE] if _SOURCE in block else np.zeros(len(next(iter(block.values()))), int)


def _collect(blocks: Iterable[ColumnArrays], keys: LinkKeys, builder: Builder) -> HeldLinks:
    """Gathers the blocks in memory, sorted by key with each link's earliest row first."""
    pieces, size = [], 0
    for block in blocks:
        pieces.append(block)
        size += sum(column.nbytes for column in block.values())
        builder.hold(id(keys), 3 * size, "The held-out links")
    builder.hold(id(keys), size, "The held-out links")
    pieces = pieces or [{_LINK: np.empty(0, np.uint64), _SPLIT: np.empty(0, np.uint8)}]
    links = {name: np.concatenate([piece.pop(name) for piece in pieces]) for name in [*pieces[0]]}
    order = np.lexsort((links.get(TIME, links[_SPLIT]), links[_LINK]))
    return HeldLinks(keys, {name: column[order] for name, column in links.items()})
