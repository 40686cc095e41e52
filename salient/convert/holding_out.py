"""Setting links aside for validation and test.

Rows that have times are cut at a moment. Otherwise a link is a pair of nodes with all the rows that
join it. The rows are records with a source, a target and a part, and perhaps a time and a relation.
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

PARTS = ("train", "valid", "test")
TRAIN, VALID, TEST, DROPPED = range(4)
_SIGN = np.uint64(1 << 63)
_LINK, _SOURCE, _PART = "link", "source", "part"


@dataclass(frozen=True)
class LinkKeys:
    """Gives each link 64 bits of its own. Their order is a random one."""

    is_unordered: bool
    """Whether (a, b) and (b, a) are one link."""
    by_relation: bool
    """Whether each relation between two nodes is a link of its own."""
    seed: int = 0
    is_reversed: bool = False
    columns: tuple[str, ...] = ()
    """Rows that differ in these are different links."""

    def of(self, records: Array) -> Array:
        a, b = (records[end].astype(np.uint64) for end in (_SOURCE, "target"))
        a, b = (b, a) if self.is_reversed else (a, b)
        a, b = (np.minimum(a, b), np.maximum(a, b)) if self.is_unordered else (a, b)
        salt = scrambled(np.full(1, self.seed + 1, np.uint64))
        if self.by_relation and "relation" in (records.dtype.names or ()):
            salt = scrambled(salt + records["relation"])
        for name in self.columns:
            salt = salt ^ mixed_bits(*np.atleast_2d(records[name].T)).view(np.uint64)
        return scrambled((a << np.uint64(32) | b) ^ salt)


@dataclass(frozen=True)
class Cut:
    """Validation and test begin at these moments, of which each source may have its own."""

    valid: Array | int
    test: Array | int

    def parts_of(self, records: Array, times: Array) -> Array:
        moments = [
            a if isinstance(a, int) else a[records[_SOURCE]] for a in (self.test, self.valid)
        ]
        return np.select([times >= moment for moment in moments], [TEST, VALID], TRAIN)


def cut_by_fractions(
    times: Iterable[Array], count: int, fractions: tuple[float, float], builder: Builder
) -> Cut:
    """`count` is at least the number of the `times`."""
    workspace, total = builder.workspace, 0
    reducers = {"rows": np.add}
    sorter = ExternalSorter(
        {"rows": "int64"}, count, workspace.sort_bytes, workspace.scratch, reducers
    )
    for block in times:
        distinct, rows = np.unique(block, return_counts=True)
        sorter.add({KEY: distinct.astype(np.uint64) ^ _SIGN, "rows": rows})
        total += len(block)
    blocks = (((a[KEY] ^ _SIGN).astype(np.int64), a["rows"]) for a in sorter.sorted_blocks())
    return Cut(*find_moments("--hold-out", blocks, total, fractions))


@dataclass(frozen=True)
class HeldLinks:
    keys: LinkKeys
    links: ColumnArrays
    """By ascending key: the part, and perhaps the time from which the link is held out."""

    def reversed(self) -> "HeldLinks":
        return replace(self, keys=replace(self.keys, is_reversed=True))

    def parts_of(self, records: Array) -> Array:
        """A training row follows its link, unless it is earlier and so fair history."""
        parts, held = records[_PART].copy(), self.links[_LINK]
        if len(held) == 0:
            return parts
        keys = self.keys.of(records)
        order = keys.argsort()  # Searching in order stays in the cache.
        places = np.empty(len(keys), np.int64)
        places[order] = np.minimum(held.searchsorted(keys[order]), len(held) - 1)
        follows = (held[places] == keys) & (parts == TRAIN)
        if TIME in self.links and TIME in (records.dtype.names or ()):
            follows &= records[TIME] >= self.links[TIME][places]
        parts[follows] = self.links[_PART][places[follows]]
        return parts


def marked(blocks: Iterable[Array], keys: LinkKeys, builder: Builder) -> HeldLinks:
    """The links that have a row which is marked valid or test."""

    def rows() -> Iterator[ColumnArrays]:
        for records in blocks:
            held = records[np.isin(records[_PART], (VALID, TEST))]
            times = {TIME: held[TIME]} if TIME in (held.dtype.names or ()) else {}
            yield {_LINK: keys.of(held), _PART: held[_PART], **times}

    return _collect(rows(), keys, builder)


def chosen(
    blocks: Iterable[Array],
    spool: Spool,
    keys: LinkKeys,
    fractions: Sequence[float],
    num_sources: int | None,
    builder: Builder,
) -> HeldLinks:
    """Returns random links, or with `num_sources`, the latest or random ones of each source."""
    workspace, has_times = builder.workspace, TIME in (spool.record.names or ())
    dtypes = {TIME: "int64"} if has_times else {}
    dtypes |= {} if num_sources is None else {_SOURCE: "uint32"}

    def sorter(dtypes: dict[str, str], reducers: dict[str, np.ufunc] | None) -> ExternalSorter:
        # One is read while the next fills.
        memory = workspace.sort_bytes // 2
        return ExternalSorter(dtypes, spool.count, memory, workspace.scratch, reducers)

    with workspace.report.step("Holding out links", spool.count) as advance:
        distinct = sorter(dtypes, dict.fromkeys(dtypes, np.minimum))
        for records in blocks:
            distinct.add({KEY: keys.of(records)} | {name: records[name] for name in dtypes})
            advance(len(records))
        # Each source's links are one group, or else all are.
        sizes = np.zeros(num_sources or 1, np.int64)
        links = Spool(workspace, np.dtype([(_LINK, "uint64"), *dtypes.items()]))
        for block in distinct.sorted_blocks():
            np.add.at(sizes, _groups(block), 1)
            links.append(np.rec.fromarrays(list(block.values()), links.record))
        dtypes = {_LINK: "uint64"} | dtypes
        ordered: Iterable[ColumnArrays] = ({k: each[k] for k in dtypes} for each in links.blocks())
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
    ends, done = np.cumsum(sizes), 0
    for block in ordered:
        groups = _groups(block)
        size, later = sizes[groups], ends[groups] - 1 - np.arange(done, done := done + len(groups))
        # Each group keeps a link to train on.
        valid, test = (np.floor(fraction * size + 0.5) for fraction in fractions)
        is_held = later < np.minimum(valid + test, size - 1)
        parts = np.where(later < test, TEST, VALID).astype(np.uint8)
        # Of a source's own, these tell when it began to be held out.
        others = {name: block[name][is_held] for name in (_SOURCE, TIME) if name in block}
        yield {_LINK: block[_LINK][is_held], _PART: parts[is_held], **others}


def _groups(block: ColumnArrays) -> Array:
    return block[_SOURCE] if _SOURCE in block else np.zeros(len(next(iter(block.values()))), int)


def _collect(blocks: Iterable[ColumnArrays], keys: LinkKeys, builder: Builder) -> HeldLinks:
    """Of a link's rows, the earliest counts."""
    pieces, size = [], 0
    for block in blocks:
        pieces.append(block)
        size += sum(column.nbytes for column in block.values())
        builder.hold(id(keys), 3 * size, "The held-out links")
    builder.hold(id(keys), size, "The held-out links")
    pieces = pieces or [{_LINK: np.empty(0, np.uint64), _PART: np.empty(0, np.uint8)}]
    links = {name: np.concatenate([each.pop(name) for each in pieces]) for name in [*pieces[0]]}
    order = np.lexsort((links.get(TIME, links[_PART]), links[_LINK]))
    return HeldLinks(keys, {name: column[order] for name, column in links.items()})
