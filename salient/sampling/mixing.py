"""Seeds of several types in one loader."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from salient._arrays import Array
from salient._checks import brief


@dataclass(frozen=True)
class MixedSeeds:
    """Their positions run through the types, one after another."""

    by_type: dict[Any, Any]
    """`NodeSeeds`, or else `LinkSeeds`."""

    def __len__(self) -> int:
        return sum(map(len, self.by_type.values()))

    def to_pyg(self) -> dict[Any, Any]:
        return {key: seeds.to_pyg() for key, seeds in self.by_type.items()}


def read_seeds(name: str, given: Any, read: Callable[..., Any], beside: dict[str, Any]) -> Any:
    """`read` takes the argument `name` for one type, and that type's value of each of `beside`."""
    if not isinstance(given, Mapping):
        return read(given, *beside.values())
    if not given:
        raise ValueError(f"{name} must name at least one type, but is empty.")
    for other, value in beside.items():
        if value is not None and not (isinstance(value, Mapping) and {*value} <= {*given}):
            raise ValueError(
                f"{name} is a dict by type, so {other} must be one with some of its keys, but is "
                f"{brief(value)}."
            )
    seeds = []
    for key, value in given.items():
        try:
            seeds.append(read((key, value), *((each or {}).get(key) for each in beside.values())))
        except ValueError as error:
            raise ValueError(f"For the type {key!r}: {error}") from None
    if len(by_type := {each.type: each for each in seeds}) < len(seeds):
        raise ValueError(f"{name} names a type twice among {list(given)}.")
    return MixedSeeds(by_type)


def each_type(seeds: Any) -> list[Any]:
    return list(seeds.by_type.values()) if isinstance(seeds, MixedSeeds) else [seeds]


def split(seeds: Any, positions: Array) -> list[tuple[Any, Array]]:
    """Each type's seeds, with those of the positions that are theirs, counted from their first."""
    if not isinstance(seeds, MixedSeeds):
        return [(seeds, positions)]
    shares, start = [], 0
    for own in seeds.by_type.values():
        is_own = (positions >= start) & (positions < start + len(own))
        shares.append((own, positions[is_own] - start))
        start += len(own)
    return shares


def joined(arrays: list[Any]) -> Any:
    """One after another, or None if they are."""
    return arrays[0] if len(arrays) == 1 or arrays[0] is None else np.concatenate(arrays)
