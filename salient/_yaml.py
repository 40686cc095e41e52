"""This module reads users' YAML, within limits that keep a small file from taking hours."""

import re
from pathlib import Path
from typing import Any

import chardet
import yaml

from salient._text import ENCODINGS

MOST_BYTES, MOST_DEPTH, MOST_ALIASED_VALUES = 1 << 20, 32, 10_000
# Text that was pasted from a web page has no-break spaces where YAML needs plain ones.
_PASTED_SPACES = re.compile(r"(?:^|(?<=[:,-]))[ \xa0]+", re.MULTILINE)


def read_yaml(path: Path, loader: Any) -> Any:
    with path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise ValueError(f"{path} is too large for a config or a schema, which has at most 1 MiB.")
    encoding = chardet.detect(content, include_encodings=ENCODINGS)["encoding"]
    text = content.decode(encoding or "utf-8", errors="replace")
    return parse_yaml(_PASTED_SPACES.sub(lambda run: " " * len(run[0]), text), loader, str(path))


def parse_yaml(text: str, loader: Any, origin: str) -> Any:
    try:
        _check_limits(text, origin)
        return yaml.load(text, loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = origin if mark is None else f"{origin}, line {mark.line + 1},"
        problem = getattr(error, "problem", error)
        raise ValueError(f"{place} is not valid YAML: {problem}.") from None


def refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    """Raises if the mapping repeats a key, which YAML libraries would let overwrite the first."""
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                problem = f"the key {key.value!r} is repeated"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)


def _check_limits(text: str, origin: str) -> None:
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    count = aliased = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.AliasEvent):
            size = sizes.get(event.anchor, 1)
            count, aliased = count + size, aliased + size
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, count))
            sizes[event.anchor] = MOST_ALIASED_VALUES + 1  # Until it ends, it would hold itself.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = count - before + 1
        else:
            count += 1
        if len(open_collections) > MOST_DEPTH:
            raise ValueError(f"{origin} nests its values more than {MOST_DEPTH} deep.")
        if aliased > MOST_ALIASED_VALUES:
            raise ValueError(
                f"The aliases in {origin} stand for over {MOST_ALIASED_VALUES:,} values."
            )
