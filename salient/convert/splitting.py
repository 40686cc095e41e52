"""This module splits examples into train, valid and test."""

import itertools
from collections.abc import Iterable

import numpy as np

from salient._arrays import Array
from salient.convert.plan import SplitPlan
from salient.graph.overlaps import SPLITS

_NEVER = 2**63 - 1


def is_labelled(y: Array) -> Array:
    """Returns a mask of the rows that have a label: a class from 0 up, or any value but NaN."""
    return np.asarray(y >= 0 if y.dtype == np.int64 else ~np.isnan(y.reshape(len(y), -1)).all(1))


def split_rows(y: Array, times: Array | None, plan: SplitPlan) -> dict[str, Array]:
    """Returns the labelled rows of each split that is not empty.

    With `times`, the rows are split at two moments, and otherwise at random within each class.
    """
    rows, fractions = np.flatnonzero(is_labelled(y)), plan.fractions
    if times is not None:
        moments = plan.moments
        if fractions is not None:
            distinct = [np.unique(times[rows], return_counts=True)]
            moments = find_moments("--make-split", distinct, len(rows), fractions)
        places = np.searchsorted(moments or (), times[rows], "right")
        members = [rows[places == place] for place in range(len(SPLITS))]
        if len(members[0]) in (0, len(rows)) and fractions is None:
            raise ValueError(outside_times(moments, times[rows]))
    elif fractions is None:
        raise ValueError("--split-at needs times, but the labels have none. Name them with --time.")
    else:
        sizes = _sizes_before(len(rows), fractions)
        members = np.split(_shuffled(rows, y, plan.seed), sizes)
        for name, split, fraction in zip(SPLITS, members, _all_three(fractions), strict=True):
            if fraction > 0 and len(split) == 0:
                raise ValueError(
                    f"--make-split leaves {name} none of the {len(rows)} labelled nodes. "
                    "Raise its fraction, or label more nodes."
                )
    return {
        name: np.sort(split) for name, split in zip(SPLITS, members, strict=True) if len(split) > 0
    }


def find_moments(
    flag: str, blocks: Iterable[tuple[Array, Array]], total: int, fractions: tuple[float, float]
) -> tuple[int, int]:
    """Returns when validation and test must begin to come nearest to those fractions of the rows.

    The blocks hold the distinct times in ascending order, and how many rows have each.
    """
    wanted, done = _sizes_before(total, fractions), 0
    moments = {total: _NEVER}  # Each moment's key is the number of rows before it.
    for times, counts in blocks:
        before = done + np.cumsum(counts) - counts
        for place in before.searchsorted(wanted):
            near = slice(max(place - 3, 0), place + 3)
            moments |= zip(before[near].tolist(), times[near].tolist(), strict=True)
        done += int(counts.sum())
    nearest = [sorted(moments, key=lambda rows: abs(rows - size))[:6] for size in wanted]
    signs = [int(fraction > 0) for fraction in _all_three(fractions)]
    pairs = [
        pair
        for pair in itertools.product(*nearest)
        if np.sign(np.diff([0, *pair, total])).tolist() == signs
    ]
    if not pairs:
        raise ValueError(
            f"{flag} cuts at two moments, but the {total:,} rows have too few different times to "
            "give each split some. To split at random, pass --time ''."
        )
    valid, test = min(pairs, key=lambda pair: int(np.abs(pair - wanted).sum()))
    return moments[valid], moments[test]


def outside_times(moments: object, times: Array) -> str:
    """Returns the message for a `--split-at` that leaves all rows on one side."""
    return (
        f"--split-at must leave rows before and after its first moment, but it is {moments}, and "
        f"the times run from {times.min(initial=_NEVER)} to {times.max(initial=-_NEVER)}."
    )


def _all_three(fractions: tuple[float, float]) -> tuple[float, float, float]:
    """Returns the fractions for train, valid and test, given the last two."""
    return round(1 - sum(fractions), 12), *fractions


def _sizes_before(count: int, fractions: tuple[float, float]) -> Array:
    """Returns how many of `count` rows come before validation, and how many before test."""
    return np.asarray(np.floor(np.cumsum(_all_three(fractions)[:2]) * count + 0.5), np.int64)


def _shuffled(rows: Array, y: Array, seed: int) -> Array:
    """Returns `rows` in a random order, which is stratified if the labels are classes."""
    # Generator.permutation is avoided, since NumPy may change its random stream.
    rows = rows[np.random.PCG64(seed).random_raw(len(rows)).argsort(kind="stable")]
    if y.dtype != np.int64:
        return rows
    # Each class is spread evenly over the order, so any cut takes the same fraction of each.
    rows = rows[y[rows].argsort(kind="stable")]
    _, starts, sizes = np.unique(y[rows], return_index=True, return_counts=True)
    ranks = np.arange(len(rows)) - starts.repeat(sizes)
    return np.asarray(rows[((ranks + 0.5) / sizes.repeat(sizes)).argsort(kind="stable")])
