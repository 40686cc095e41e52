"""This module defines the report that `salient.explain` gives of a model's last call."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType

_LIBRARIES = ("torch", "torch_geometric", "salient")


@dataclass
class LayerReport:
    """This report describes one call of a message passing layer.

    Attributes:
        name: The layer's name among the model's modules.
        kind: The name of its class.
        total_rows: How many rows its output has.
        computed_rows: How many of them were computed. Several reads add up.
        fused: What ran as part of a fused operator.
        whole_because: The operation and the line of code that needed every row, if one did.
    """

    name: str
    kind: str
    total_rows: int = 0
    computed_rows: int = 0
    fused: list[str] = field(default_factory=list)
    whole_because: str | None = None


@dataclass
class Explanation:
    """An explanation lists the `layers` of a call in the order in which they ran. Printing it gives
    a table."""

    layers: list[LayerReport] = field(default_factory=list)

    def __str__(self) -> str:
        if not self.layers:
            return "The last call ran no message passing layer, or was not deferred."
        table = [("Layer", "Rows computed", "Fused")]
        for layer in self.layers:
            rows = f"{layer.computed_rows:,} of {layer.total_rows:,}"
            title = f"{layer.name} ({layer.kind})" if layer.name else layer.kind
            table.append((title, rows, ", ".join(layer.fused) or "nothing"))
        first, second = (max(len(row[column]) for row in table) for column in (0, 1))
        lines = [f"{title:<{first}}  {rows:>{second}}  {fused}" for title, rows, fused in table]
        causes: dict[str, list[str]] = {}
        for layer in self.layers:
            if layer.whole_because is not None:
                causes.setdefault(layer.whole_because, []).append(layer.name or layer.kind)
        for cause, names in causes.items():
            lines.append(f"Every row of {', '.join(names)} was needed by {cause}.")
        return "\n".join(lines)

    __repr__ = __str__


def describe_caller(operation: str) -> str:
    """Names the operation and the user's line that led to it, with PyG's line if there is one."""
    frame: FrameType | None = sys._getframe(1)
    within = ""
    while frame is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package == "torch_geometric" and not within:
            within = f" (through PyG's {Path(frame.f_code.co_filename).name}:{frame.f_lineno})"
        # PyG generates modules whose names start with those of the classes that they serve.
        is_generated = package.endswith(("_propagate", "_edge_updater"))
        is_generated |= frame.f_code.co_filename.startswith("<eval_with_key>")  # By torch.fx.
        if package not in _LIBRARIES and not is_generated:
            return f"{operation} at {frame.f_code.co_filename}:{frame.f_lineno}{within}"
        frame = frame.f_back
    return operation
