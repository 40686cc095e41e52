"""What a user may say about their files. Each field is the flag of the same name."""

from dataclasses import dataclass

from salient._checks import choice
from salient.graph.topology import EdgeType, ends

DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class ColumnOptions:
    """None leaves a column to be found by its name, and "" says that there is none."""

    src: str | None = None
    dst: str | None = None
    weight: str | None = None
    time: str | None = None
    id: str | None = None
    label: str | None = None
    split: str | None = None
    features: str | None = None
    text_ids: bool = False
    edge_type: str | None = None
    node_type: str | None = None

    def __post_init__(self) -> None:
        if self.node_type is not None:
            if self.edge_type is None:
                raise ValueError("--node-type names one end of --edge-type, which is not given.")
            choice("--node-type", self.node_type, [str(end) for end in ends(self.relation)])

    @property
    def relation(self) -> EdgeType:
        if self.edge_type is None:
            return None
        parts = [part.strip() for part in self.edge_type.split(",")]
        if len(parts) != 3 or not all(parts):
            raise ValueError(
                f"--edge-type must be like user,rates,movie, but is {self.edge_type!r}."
            )
        return parts[0], parts[1], parts[2]

    @property
    def names(self) -> list[str]:
        given = self.src, self.dst, self.weight, self.time, self.id, self.label, self.split
        return [name for each in (*given, self.features) if each for name in each.split(",")]


@dataclass(frozen=True)
class TextOptions:
    """None leaves it to be worked out from the file."""

    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    comment: str | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        if self.decimal is not None:
            choice("--decimal", self.decimal, [".", ","])
        if self.delimiter is not None and self.delimiter not in DELIMITER_NAMES:
            is_usable = self.delimiter.isascii() and self.delimiter not in '"\r\n\0'
            if len(self.delimiter) != 1 or not is_usable:
                raise ValueError(
                    f"--delimiter must be one character, 'tab' or 'space', but is "
                    f"{self.delimiter!r}."
                )
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise ValueError(f"--encoding {self.encoding!r} is not a known encoding.") from None
