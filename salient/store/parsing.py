"""This module reads plain JSON into dataclasses, by their type hints."""

import dataclasses
import types
import typing
from typing import Any

from salient._checks import INT64_MAX, brief


def parse(hint: Any, value: Any, where: str = "") -> Any:
    """Returns `value` as the type `hint`.

    If it does not fit, a ValueError names the place, as a path that starts with `where`.
    """
    if hint is Any or (type(value) is hint and (hint is not int or 0 <= value <= INT64_MAX)):
        return value
    origin, hints = typing.get_origin(hint), typing.get_args(hint)
    if origin is types.UnionType:
        if type(value) in hints:
            return value
        return parse(next((inner for inner in hints if inner is not str), str), value, where)
    if origin is list and isinstance(value, list):
        return [parse(hints[0], item, f"{where}[{i}]") for i, item in enumerate(value)]
    if origin is tuple and isinstance(value, list) and len(value) == len(hints):
        return tuple(parse(inner, item, where) for inner, item in zip(hints, value, strict=True))
    if origin is dict and isinstance(value, dict):
        return {key: parse(hints[1], item, f"{where}.{key}") for key, item in value.items()}
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and isinstance(value, dict):
        arguments = {}
        for field in dataclasses.fields(hint):
            place = f"{where}.{field.name}".lstrip(".")
            if field.name not in value and field.default is not None:
                raise ValueError(f"{place} is missing")
            arguments[field.name] = parse(field.type, value.get(field.name), place)
        return hint(**arguments)
    raise ValueError(f"{where} cannot be {brief(value)}")
