"""What a conversion does to the graph, whatever it is read from."""

from dataclasses import dataclass
from typing import Any

from salient._checks import byte_size, choice

FEATURE_DTYPES = ("float32", "float16", "bfloat16")


@dataclass(frozen=True)
class ConvertOptions:
    undirected: bool = False
    self_loops: bool = False
    dtype: str = "float32"
    max_memory: str | None = None

    def __post_init__(self) -> None:
        choice("--dtype", self.dtype, FEATURE_DTYPES)
        if self.max_memory is not None:
            byte_size("--max-memory", self.max_memory)

    @property
    def outcome(self) -> dict[str, Any]:
        """The options that change what is stored."""
        return {"undirected": self.undirected, "self_loops": self.self_loops, "dtype": self.dtype}

    def as_flags(self) -> list[str]:
        flags = ["--undirected"] * self.undirected + ["--self-loops"] * self.self_loops
        if self.dtype != "float32":
            flags += ["--dtype", self.dtype]
        return flags if self.max_memory is None else [*flags, "--max-memory", self.max_memory]
