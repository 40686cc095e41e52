"""Finding names that may be one name spelt in two ways."""

import pyarrow as pa
import pyarrow.compute as pc

# Slips come from typing, and so are found in small files.
_MOST_COMPARED = 1 << 16


def find_lookalikes(names: pa.Array) -> list[str]:
    """Returns two of the distinct names that differ only in letter case, width or a full stop."""
    names = names[:_MOST_COMPARED]
    plain = pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(names, "NFKC")), ".")
    counts = plain.value_counts()
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    return list(names.filter(pc.equal(plain, repeated[0]))[:2].to_pylist()) if repeated else []
