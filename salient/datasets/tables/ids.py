"""From the ids in a user's files to the numbers 0 to N - 1."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salient._arrays import Array
from salient.datasets.tables.table import Cells

_PLAIN_INTEGER = r"^(0|-?[1-9][0-9]*)$"
_DIGITS = r"^-?[0-9]+$"
# How pandas, a spreadsheet or numpy.savetxt writes an integer that it held as a float. 4,000 and
# 4.000 are left out, since they may be thousands.
_FLOAT_INTEGER = r"^-?((0|[1-9][0-9]*)[.,](0{1,2}|0{4,})|[0-9]\.[0-9]{15,}e\+[0-9]+)$"
_ROUNDED = r"^[0-9]([.,][0-9]{1,6})?E\+[0-9]+$"
_ADVICE = "Mend it, or pass --text-ids to take every id as it is written."


class IdReader:
    """Reads one node type's ids, as int64 while they are integers and otherwise as text."""

    def __init__(self, as_text: bool) -> None:
        self._as_text = as_text
        self._first_word: ValueError | None = None
        self._first_padded: ValueError | None = None
        self._has_respelt = False

    def read(self, cells: Cells) -> pa.Array:
        values = cells.values
        cells.require(pc.invert(values.is_null(nan_is_null=True)), "but an id is needed.")
        if not cells.is_text:
            values = _from_numbers(cells)
            return values.cast(pa.string()) if self._as_text else values
        if not self._as_text and (integers := _as_integers(values)) is not None:
            return integers
        cells.require(pc.not_equal(values, ""), "but an id is needed.")
        cells.require(pc.invert(pc.match_substring(values, "\n")), "an id with a line break in it.")
        return values if self._as_text else self._tidy(cells)

    def check(self, distinct: pa.Array) -> None:
        """One stray word, such as NA or Total, would otherwise become a node."""
        if self._as_text or distinct.type != pa.string():
            return
        digits = distinct.filter(pc.match_substring_regex(distinct, _DIGITS))
        if self._first_word and (self._has_respelt or 2 * len(digits) > len(distinct)):
            raise self._first_word
        unpadded = pc.unique(pc.utf8_ltrim(digits, "0"))
        if self._first_padded and len(unpadded) < len(digits):
            raise self._first_padded

    def _tidy(self, cells: Cells) -> pa.Array:
        values = cells.values
        cells.require(~_matches(values, _ROUNDED), f"as a spreadsheet rounds long ids. {_ADVICE}")
        if (is_float := _matches(values, _FLOAT_INTEGER)).any():
            numbers = np.asarray(pc.replace_substring(values.filter(is_float), ",", ".").cast("f8"))
            is_exact = ~is_float
            is_exact[is_float] = (numbers == numbers.round()) & (np.abs(numbers) <= 2**53)
            cells.require(is_exact, f"which is not exactly an integer. {_ADVICE}")
            spelt = pa.array(numbers.astype(np.int64)).cast(pa.string())
            values = pc.replace_with_mask(values, pa.array(is_float), spelt)
            self._has_respelt = True
            if (integers := _as_integers(values)) is not None:
                return integers
        is_digits = _matches(values, _DIGITS)
        if self._first_word is None and not is_digits.all():
            problem = f"but other ids are integers. {_ADVICE}"
            self._first_word = cells.fault(int(is_digits.argmin()), problem)
        is_padded = is_digits & ~_matches(values, _PLAIN_INTEGER)
        if self._first_padded is None and is_padded.any():
            problem = f"and some ids differ only in their leading zeros. {_ADVICE}"
            self._first_padded = cells.fault(int(is_padded.argmax()), problem)
        return values


class DistinctIds:
    """Gathers ids in memory that is proportional to the number of different ones."""

    def __init__(self) -> None:
        self._known = pa.array([], pa.int64())
        self._pending: list[pa.Array] = []
        self._pending_count = 0

    @property
    def known(self) -> pa.Array:
        return self._known

    def add(self, ids: pa.Array) -> None:
        self._pending.append(ids)
        self._pending_count += len(ids)
        if self._pending_count > len(self._known):
            self._merge()

    def sorted(self) -> pa.Array:
        self._merge()
        return self._known.sort() if self._known.type == pa.string() else self._known

    def _merge(self) -> None:
        ids = join_ids([self._known, *self._pending])
        self._pending, self._pending_count = [], 0
        if ids.type == pa.string() or len(ids) == 0:
            self._known = pc.unique(ids)
        else:  # Sorting needs a fraction of a hash table's memory.
            ordered = np.sort(np.asarray(ids))
            self._known = pa.array(ordered[np.append(True, ordered[1:] != ordered[:-1])])


class IdMap:
    """Node `n` has the id `ids[n]`."""

    def __init__(self, ids: pa.Array) -> None:
        self.ids = ids
        self._table: Array | None = None
        self._least = 0
        if ids.type == pa.int64() and len(ids) > 0:
            numbers = np.asarray(ids)
            self._least, span = int(numbers.min()), int(numbers.max()) - int(numbers.min()) + 1
            if span <= 4 * len(ids):
                self._table = np.full(span + 1, -1)
                self._table[numbers - self._least] = np.arange(len(ids))

    @property
    def best_batch(self) -> int:
        """Each `find` may build a hash table of all ids, so it should be asked this many."""
        return len(self.ids) if self._table is None else 0

    def find(self, ids: pa.Array) -> Array:
        """The node of each id, or -1."""
        if self._table is not None and ids.type == pa.int64():
            # Read as unsigned, an id below the least is huge, and so falls on the last slot too.
            slots = (np.asarray(ids) - self._least).view(np.uint64)
            return np.asarray(self._table[np.minimum(slots, len(self._table) - 1)])
        known = self.ids
        if known.type != ids.type:
            known, ids = known.cast(pa.string()), ids.cast(pa.string())
        return np.asarray(pc.index_in(ids, known).fill_null(-1)).astype(np.int64)

    def stored(self) -> tuple[Array, Array | None] | None:
        """The values and offsets for a store, or None if each node's id is its number."""
        if self.ids.type == pa.int64():
            numbers = np.asarray(self.ids)
            return None if np.array_equal(numbers, np.arange(len(numbers))) else (numbers, None)
        _, offsets, content = self.ids.cast(pa.large_string()).buffers()
        bounds = np.frombuffer(offsets, np.int64, len(self.ids) + 1)
        return np.frombuffer(content, np.uint8, int(bounds[-1])), bounds


def join_ids(pieces: list[pa.Array]) -> pa.Array:
    if len({piece.type for piece in pieces}) > 1:
        pieces = [piece.cast(pa.string()) for piece in pieces]
    return pa.concat_arrays(pieces)


def memory_for(ids: pa.Array) -> int:
    """The most bytes that gathering and looking up these ids takes."""
    return 6 * int(ids.nbytes) + (64 if ids.type == pa.string() else 32) * len(ids)


def _from_numbers(cells: Cells) -> pa.Array:
    kind = cells.values.type
    if pa.types.is_floating(kind):
        numbers = np.asarray(cells.values)
        limit = 2 ** (np.finfo(numbers.dtype).nmant + 1)
        is_exact = (numbers == np.floor(numbers)) & (np.abs(numbers) < limit)
        cells.require(is_exact, "which is not exactly an integer, so it cannot be an id.")
        return pa.array(numbers.astype(np.int64))
    if not (pa.types.is_integer(kind) or pa.types.is_decimal(kind)):
        raise cells.fault(0, "but ids must be integers or text.")
    try:
        return cells.values.cast(pa.int64())
    except pa.ArrowInvalid:
        return cells.values.cast(pa.string())


def _as_integers(text: pa.Array) -> pa.Array | None:
    """Only if they would be written just so again, since 007 and 0x7 need not be 7."""
    with contextlib.suppress(pa.ArrowInvalid):
        integers = text.cast(pa.int64())
        if integers.cast(pa.string()).equals(text):
            return integers
    return None


def _matches(text: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(text, pattern))
