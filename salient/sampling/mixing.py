"""This module lets one loader take seeds of several types."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from salient._arrays import Array
from salient._checks import brief


@dataclass(frozen=True)
class MixedSeeds:
    """This holds seeds of several types, whose positions run through the types in turn."""

    by_type: dict[Any, Any]
    """The values are all `NodeSeeds`, or all `LinkSeeds`."""

    def __len__(self) -> int:
        return sum(map(len, self.by_type.values()))

    def to_pyg(self) -> dict[Any, Any]:
        return {key: seeds.to_pyg() for key, seeds in self.by_type.items()}


def read_seeds(name: str, given: Any, read: Callable[..., Any], beside: dict[str, Any]) -> Any:
    """Reads `given`, the argument `name`, which is seeds of one type or a dict of them by type.

    `beside` holds the arguments that go with it, such as times. `read` is called once per type,
    with that type's seeds and its value of each of those arguments.
    """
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
        companions = [
            None if argument is None else argument.get(key) for argument in beside.values()
        ]
        try:
            seeds.append(read((key, value), *companions))
        except ValueError as error:
            raise ValueError(f"For the type {key!r}: {error}") from None
    if len(by_type := {of_type.type: of_type for of_type in seeds}) < len(seeds):
        raise ValueError(f"{name} names a type twice among {list(given)}.")
    return MixedSeeds(by_type)


def each_type(seeds: Any) -> list[Any]:
    """Returns the seeds of each type as a list, whether or not they are mixed."""
    return list(seeds.by_type.values()) if isinstance(seeds, MixedSeeds) else [seeds]


def split(seeds: Any, positions: Array) -> list[tuple[Any, Array]]:
    """Returns each type's seeds with the positions that fall among them, counted from its first."""
    if not isinstance(seeds, MixedSeeds):
        return [(seeds, positions)]
    groups, start = [], 0
    for of_type in seeds.by_type.values():
        is_inside = (positions >= start) & (positions < start + len(of_type))
        groups.append((of_type, positions[is_inside] - start))
        start += len(of_type)
    return groups


def joined(arrays: list[Any]) -> Any:
    """Concatenates the arrays, or returns None if they are None."""
    return arrays[0] if len(arrays) == 1 or arrays[0] is None else np.concatenate(arrays)
