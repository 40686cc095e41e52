"""Warning of names that may be one name spelt in two ways."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

# Slips come from typing, and so are found in small files.
_MOST_COMPARED = 1 << 16


def warn_of_lookalikes(
    names: pa.Array, origin: str, what: str, note: Callable[[str], None]
) -> None:
    """Of two among distinct `names` that differ only in letter case, width or a full stop."""
    names = names[:_MOST_COMPARED]
    plain = pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(names, "NFKC")), ".")
    counts = plain.value_counts()
    if repeated := counts.field("values").filter(pc.greater(counts.field("counts"), 1)):
        first, second = names.filter(pc.equal(plain, repeated[0]))[:2].to_pylist()
        note(
            f"Warning: {origin} has both {first!r} and {second!r} as {what}, which are kept apart."
        )
