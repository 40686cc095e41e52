"""This module reads a config from YAML and from `--set key=value`, and writes it back."""

import dataclasses
import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

import pydantic
import yaml

from salient._checks import brief, user_path
from salient._yaml import parse_yaml, read_yaml, refuse_repeated_keys
from salient.training.config import CHOOSABLE, VERSION, Config

_SCHEMA = pydantic.TypeAdapter(Config)
# Pydantic's messages speak of Python's types, so these replace them, by the error type's prefix.
_WANTED = {
    "int": "an integer",
    "float": "a number",
    "finite": "a number",
    "string": "text",
    "bool": "true or false",
    "list": "a list, written as [15, 10] or [a, b]",
    "dict": "a section of keys",
    "dataclass": "a section of keys",
    "literal": "one of {expected}",
    "greater_than_equal": "at least {ge}",
    "greater_than": "above {gt}",
    "less_than_equal": "at most {le}",
    "less_than": "below {lt}",
}
# PyG, DGL and Lightning use these names, which are spelled too differently to be matched.
_OTHER_NAMES = {
    **dict.fromkeys(("num_layers", "layers", "num_neighbors", "num_hops"), "loader.fanout"),
    "early_stopping": "train.patience",
    "gradient_clip_val": "train.clip_norm",
    "scheduler": "train.schedule",
}


class _Yaml(yaml.SafeLoader):
    """This loader refuses a repeated key, which PyYAML would let overwrite the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        refuse_repeated_keys(node)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """This dumper quotes the text that `_Yaml` would take for a number."""


# YAML 1.1 takes 1e-3 for text.
for _side in (_Yaml, _Dumper):
    _side.add_implicit_resolver(
        "tag:yaml.org,2002:float",
        re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"),
        list("-+0123456789"),
    )


def load_config(
    path: Path | None, overrides: Iterable[str] = (), changes: Mapping[str, Any] | None = None
) -> Config:
    """Returns the validated config from the file at `path`, or from the defaults.

    `changes` has values by dotted key. `overrides` are the texts of `--set`, and are applied last.
    """
    settings, values = {} if path is None else _read_file(path), list((changes or {}).items())
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key.strip():
            raise ValueError(
                f"--set takes key=value, such as train.epochs=3, but got {override!r}."
            )
        values.append((key.strip(), parse_yaml(text, _Yaml, f"--set {key}")))
    for key, value in values:
        *sections, name = key.split(".")
        section = settings
        for section_name in sections:
            if section.get(section_name) is None:
                section[section_name] = {}
            section = section[section_name]
            if not isinstance(section, dict):
                raise ValueError(f"--set names {key}, but {section_name} is not a section.")
        section[name] = value
    version = settings.get("version", VERSION)
    if str(version) != str(VERSION):
        raise ValueError(
            f"The config has version {brief(version)}, but this release reads version {VERSION}."
        )
    if "unset" in settings:
        raise ValueError("The config has the unknown key unset.")
    try:
        config = _SCHEMA.validate_python(settings | {"unset": CHOOSABLE})
    except pydantic.ValidationError as error:
        raise ValueError(_explain(error.errors())) from None
    dotted = (key.split(".") for key in CHOOSABLE)
    unset = (
        f"{prefix}.{suffix}"
        for prefix, suffix in dotted
        if (settings.get(prefix) or {}).get(suffix) is None
    )
    return dataclasses.replace(config, unset=frozenset(unset))


def dump_config(config: Config) -> str:
    """Returns the config as YAML, with absolute paths so that it works from any folder."""
    settings = dataclasses.asdict(_with_absolute_paths(config))
    for section, name in (key.split(".") for key in settings.pop("unset")):
        del settings[section][name]
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False)


def flatten(config: Config) -> dict[str, Any]:
    """Returns every setting by its dotted key, as `dump_config` would write it."""
    config = _with_absolute_paths(config)
    values = {key: attrgetter(key)(config) for key in _keys(config)}
    return {key: value for key, value in values.items() if not dataclasses.is_dataclass(value)}


def _with_absolute_paths(config: Config) -> Config:
    data, model = config.data, config.model
    if data.path is not None:
        data = dataclasses.replace(data, path=_absolute(data.path))
    if data.source not in (None, data.name):
        data = dataclasses.replace(data, source=_absolute(str(data.source)))
    module, _, name = model.name.rpartition(":")
    if module.endswith(".py"):
        model = dataclasses.replace(model, name=f"{_absolute(module)}:{name}")
    train = config.train
    if train.warm_start is not None:
        train = dataclasses.replace(train, warm_start=_absolute(train.warm_start))
    return dataclasses.replace(config, data=data, model=model, train=train)


def _absolute(path: str) -> str:
    return str(user_path(path).absolute())


def _read_file(path: Path) -> dict[str, Any]:
    settings = read_yaml(path, _Yaml)
    if not isinstance(settings, dict):
        raise ValueError(f"{path} must hold lines of 'key: value', but holds {brief(settings)}.")
    return settings


def _explain(faults: list[Any]) -> str:
    """Returns a message for the first key that pydantic refused.

    A key that takes several types has one fault for each of them.
    """
    first, keys = faults[0], list(_keys(Config()))
    if first["type"] == "value_error":
        return str(first["ctx"]["error"])
    key = ".".join(map(str, first["loc"][:2]))
    if key not in keys and first["type"] in ("unexpected_keyword_argument", "invalid_key"):
        section, _, name = key.rpartition(".")
        others = (known for known in keys if known != section)
        nearest = _OTHER_NAMES.get(name) or max(others, key=lambda known: _likeness(key, known))
        return f"The config has the unknown key {key}. Did you mean {nearest}?"
    faults = [fault for fault in faults if fault["loc"][:2] == first["loc"][:2]]
    in_lists = [fault for fault in faults if isinstance(fault["loc"][-1], int)]
    wanted: dict[str, None] = {}
    for fault in in_lists or faults:
        for kind, text in _WANTED.items():
            if fault["type"].startswith(kind):
                wanted[text.format(**fault.get("ctx", {}))] = None
                break
    subject, value = (f"Each of {key}", in_lists[0]["input"]) if in_lists else (key, first["input"])
    return f"{subject} must be {' or '.join(wanted) or 'otherwise'}, but is {brief(value)}."


def _keys(section: Any, prefix: str = "") -> Iterator[str]:
    """Yields the dotted key of every section and setting."""
    for name, value in vars(section).items():
        if name == "unset":
            continue
        yield prefix + name
        if dataclasses.is_dataclass(value):
            yield from _keys(value, f"{prefix}{name}.")


def _likeness(key: str, known: str) -> float:
    """Returns how alike two dotted keys are.

    The last component counts twice, so that a key in the wrong section finds the right one.
    """
    name, known_name = key.rpartition(".")[2], known.rpartition(".")[2]
    is_initials = len(name) > 1 and name == "".join(word[0] for word in known_name.split("_"))
    pairs = (key, known), (name, known_name)
    return is_initials + sum(difflib.SequenceMatcher(None, *pair).ratio() for pair in pairs)
