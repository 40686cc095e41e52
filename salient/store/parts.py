"""This module finds the parts of a store in a folder, and decides which one each rank opens."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from salient.store.manifest import FILE_NAME, Part, read_document, read_manifest

_NAME = re.compile(r"part-[0-9]+")


def part_folder(folder: Path, number: int) -> Path:
    return folder / f"part-{number}"


def parts_in(folder: Path) -> list[Path]:
    """Returns the folder's parts in order. A store holds none, even if it is itself a part."""
    if not folder.is_dir() or (folder / FILE_NAME).exists():
        return []
    found = (path for path in folder.iterdir() if _NAME.fullmatch(path.name) and path.is_dir())
    return sorted(found, key=lambda path: (len(path.name), path.name))


def any_part(folder: Path) -> Path:
    """Returns the folder's first part, or the folder itself if it holds no parts.

    Either is a store that has everything except, perhaps, some rows of `x`.
    """
    return next(iter(parts_in(folder)), folder)


def is_in_parts(folder: Path) -> bool:
    """Tells whether the folder holds parts or is one. Any damage is left for `load` to report."""
    with contextlib.suppress(OSError, ValueError):
        return bool(parts_in(folder)) or read_document(folder).get("part") is not None
    return False


def list_parts(folder: Path) -> dict[Part, Path]:
    """Returns the parts in a folder, or the folder itself if it is a part."""
    found = {}
    for path in parts_in(folder) or [folder]:
        if (part := read_manifest(path).part) is None:
            raise ValueError(
                f"{path} is a whole store, and not a part that --parts wrote. "
                "Load it by its own path, or move it out of the folder of parts."
            )
        found[part] = path
    return found


def choose_parts(seen: Sequence[dict[Part, Path]]) -> list[Part]:
    """Returns each rank's part, given the parts that each rank sees.

    Ranks that see the same parts are spread evenly over them.
    """
    everywhere = {
        part: (rank, path) for rank, visible in enumerate(seen) for part, path in visible.items()
    }
    first = next(iter(everywhere))
    for part, (rank, path) in everywhere.items():
        if (part.whole, part.count) != (first.whole, first.count):
            raise ValueError(
                f"{path} of rank {rank} and {everywhere[first][1]} of rank {everywhere[first][0]} "
                "are parts of different stores. Copy all parts from one conversion."
            )
    if missing := sorted(set(range(first.count)) - {part.number for part in everywhere}):
        raise FileNotFoundError(
            f"The store has {first.count} parts, but no rank finds "
            f"{', '.join(f'part-{number}' for number in missing)}. "
            "Copy each into the store's folder on a machine that runs a rank."
        )
    chosen = []
    for rank, visible in enumerate(seen):
        alike = [other for other, theirs in enumerate(seen) if theirs.keys() == visible.keys()]
        chosen.append(list(visible)[alike.index(rank) * len(visible) // len(alike)])
    if unused := sorted(part.number for part in everywhere.keys() - chosen):
        raise ValueError(
            f"Each of the store's {first.count} parts needs a rank, but part-{unused[0]} gets none "
            f"of the {len(seen)}. Start more ranks where it lies, or convert with fewer --parts."
        )
    return chosen
