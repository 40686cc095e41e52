"""Reading plain JSON into dataclasses, by their type hints."""

import dataclasses
import types
import typing
from typing import Any

from salient._checks import INT64_MAX, brief


def parse(hint: Any, value: Any, where: str = "") -> Any:
    """`value` as the type `hint`. A ValueError names the place, from `where` on, that differs."""
    if hint is Any or (type(value) is hint and (hint is not int or 0 <= value <= INT64_MAX)):
        return value
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is types.UnionType:
        if type(value) in parts:
            return value
        return parse(next((part for part in parts if part is not str), str), value, where)
    if origin is list and isinstance(value, list):
        return [parse(parts[0], item, f"{where}[{i}]") for i, item in enumerate(value)]
    if origin is tuple and isinstance(value, list) and len(value) == len(parts):
        return tuple(parse(part, item, where) for part, item in zip(parts, value, strict=True))
    if origin is dict and isinstance(value, dict):
        return {key: parse(parts[1], item, f"{where}.{key}") for key, item in value.items()}
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and isinstance(value, dict):
        arguments = {}
        for each in dataclasses.fields(hint):
            place = f"{where}.{each.name}".lstrip(".")
            if each.name not in value and each.default is not None:
                raise ValueError(f"{place} is missing")
            arguments[each.name] = parse(each.type, value.get(each.name), place)
        return hint(**arguments)
    raise ValueError(f"{where} cannot be {brief(value)}")
