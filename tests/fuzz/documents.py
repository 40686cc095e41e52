"""Changing one value of a JSON document."""

from tests.fuzz.cases import EXTREMES

JSON_VALUES = [
    *(
        *EXTREMES,
        2**64,
        10**400,
        0.5,
        float("nan"),
        None,
        True,
        "",
        "..",
        "\0",
        "\ud800",
        "a" * 300,
    ),
    *("x", "paper", "int8", "bool", "bfloat16", "manifest.json", [], {}, [[]], [0], [0, 2**63]),
    *([1] * 70, ["a", "b", "c"], ["paper", "cites", "paper"], {"file": "x"}),
]


def places(value):
    """Every (container, key) within a JSON value."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        if key not in ("checksum", "made"):
            yield value, key
            yield from places(value[key])
