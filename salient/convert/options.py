"""What a conversion does to the graph, whatever it is read from."""

import re
from dataclasses import dataclass
from typing import Any

from salient._checks import brief, byte_size, choice, integer
from salient.store.manifest import MOST_PARTS

FEATURE_DTYPES = ("float32", "float16", "bfloat16", "int8")
EDGE_OPTIONS = ("undirected", "self_loops", "keep_parallel")
CODEC = "zstd"
_USUAL_LEVEL, _HIGHEST_LEVEL = 3, 22


@dataclass(frozen=True)
class ConvertOptions:
    undirected: bool = False
    self_loops: bool = False
    dtype: str | None = None
    """None is float32, but leaves the features of a store as they are."""
    max_memory: str | None = None
    reorder: bool = False
    compress: str | None = None
    keep_parallel: bool = False
    parts: int | None = None

    def __post_init__(self) -> None:
        if self.parts is not None:
            integer("--parts", self.parts, least=1, most=MOST_PARTS)
        if self.dtype is not None:
            choice("--dtype", self.dtype, FEATURE_DTYPES)
        if self.max_memory is not None:
            byte_size("--max-memory", self.max_memory)
        if self.compress is not None:
            compression_level("--compress", self.compress)

    @property
    def level(self) -> int | None:
        return None if self.compress is None else compression_level("--compress", self.compress)

    @property
    def encodes(self) -> bool:
        """Whether `x` becomes more than a plain array."""
        return self.dtype == "int8" or bool(self.layout)

    @property
    def layout(self) -> dict[str, Any]:
        """Only what is set, since stores from before these options have no such keys."""
        compress = self.compress and f"{CODEC}:{self.level}"
        return {k: v for k, v in {"reorder": self.reorder, "compress": compress}.items() if v}

    @property
    def outcome(self) -> dict[str, Any]:
        """The options that change what is stored."""
        edges = {"undirected": self.undirected, "self_loops": self.self_loops}
        edges |= {"keep_parallel": True} if self.keep_parallel else {}
        return edges | {"dtype": self.dtype or "float32"} | self.layout

    def edge_flags(self) -> list[str]:
        flags = ["--undirected"] * self.undirected + ["--self-loops"] * self.self_loops
        return flags + ["--keep-parallel"] * self.keep_parallel

    def feature_flags(self) -> list[str]:
        flags = [] if self.dtype is None else ["--dtype", self.dtype]
        flags += ["--reorder"] * self.reorder
        flags += [] if self.parts is None else ["--parts", str(self.parts)]
        return flags if self.compress is None else [*flags, "--compress", self.compress]

    def as_flags(self) -> list[str]:
        flags = self.edge_flags() + self.feature_flags()
        return flags if self.max_memory is None else [*flags, "--max-memory", self.max_memory]


def compression_level(name: str, value: str) -> int:
    match = re.fullmatch(rf"{CODEC}(?::([0-9]{{1,2}}))?", value)
    if match is None or not 1 <= (level := int(match[1] or _USUAL_LEVEL)) <= _HIGHEST_LEVEL:
        raise ValueError(
            f"{name} must be {CODEC}, or {CODEC}:LEVEL with a level from 1 to {_HIGHEST_LEVEL}, "
            f"but is {brief(value)}."
        )
    return level
