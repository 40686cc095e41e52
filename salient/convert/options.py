"""This module defines the options of a conversion that apply to every input format."""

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
    """These options say how to store a graph. Each field is a flag of `salient convert`."""

    undirected: bool = False
    self_loops: bool = False
    dtype: str | None = None
    """None means float32, except that features converted from a store keep their dtype."""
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
        """Returns the compression level, or None if features are not compressed."""
        return None if self.compress is None else compression_level("--compress", self.compress)

    @property
    def encodes(self) -> bool:
        """Returns whether `x` is quantised, reordered or compressed, and so is no plain array."""
        return self.dtype == "int8" or bool(self.order_and_compression)

    @property
    def order_and_compression(self) -> dict[str, Any]:
        """Returns `reorder` and `compress`, each only if set, as a manifest records them."""
        recorded: dict[str, Any] = {}
        if self.reorder:
            recorded["reorder"] = self.reorder
        if self.compress:
            recorded["compress"] = f"{CODEC}:{self.level}"
        return recorded

    @property
    def outcome(self) -> dict[str, Any]:
        """Returns the options that change what is stored, as a manifest records them."""
        edges = {"undirected": self.undirected, "self_loops": self.self_loops}
        if self.keep_parallel:
            edges["keep_parallel"] = True
        return edges | {"dtype": self.dtype or "float32"} | self.order_and_compression

    def edge_flags(self) -> list[str]:
        """Returns the command-line flags for the options that change the edges."""
        is_set = {
            "--undirected": self.undirected,
            "--self-loops": self.self_loops,
            "--keep-parallel": self.keep_parallel,
        }
        return [flag for flag in is_set if is_set[flag]]

    def feature_flags(self) -> list[str]:
        """Returns the command-line flags for the options that say how to store the features."""
        flags = []
        if self.dtype is not None:
            flags += ["--dtype", self.dtype]
        if self.reorder:
            flags.append("--reorder")
        if self.parts is not None:
            flags += ["--parts", str(self.parts)]
        if self.compress is not None:
            flags += ["--compress", self.compress]
        return flags

    def as_flags(self) -> list[str]:
        flags = self.edge_flags() + self.feature_flags()
        return flags if self.max_memory is None else [*flags, "--max-memory", self.max_memory]


def compression_level(name: str, value: str) -> int:
    """Returns the level in `zstd` or `zstd:LEVEL`. `name` is the option's name, for messages."""
    match = re.fullmatch(rf"{CODEC}(?::([0-9]{{1,2}}))?", value)
    if match is None or not 1 <= (level := int(match[1] or _USUAL_LEVEL)) <= _HIGHEST_LEVEL:
        raise ValueError(
            f"{name} must be {CODEC}, or {CODEC}:LEVEL with a level from 1 to {_HIGHEST_LEVEL}, "
            f"but is {brief(value)}."
        )
    return level
