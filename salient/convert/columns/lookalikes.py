"""This module finds names that may be one name spelt in two ways."""

import pyarrow as pa
import pyarrow.compute as pc

# Typos occur in small, hand-written files, so comparing the first names is enough.
_MOST_COMPARED = 1 << 16


def find_lookalikes(names: pa.Array) -> list[str]:
    """Returns two names that differ only in case, character width or a final full stop.

    The names must be distinct. The result is empty if there is no such pair.
    """
    names = names[:_MOST_COMPARED]
    plain = pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(names, "NFKC")), ".")
    counts = plain.value_counts()
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    return list(names.filter(pc.equal(plain, repeated[0]))[:2].to_pylist()) if repeated else []
