"""This module lists the usual names of columns, and says how two names are compared."""

import re

_ENDINGS = ("", "id", "node", "nodeid")
USUAL_NAMES = {
    "--src": {stem + end for stem in ("src", "source", "from") for end in _ENDINGS},
    "--dst": {
        stem + end for stem in ("dst", "dest", "destination", "target", "to") for end in _ENDINGS
    },
    "--weight": {"weight", "weights", "edgeweight"},
    "--time": {"time", "timestamp", "date", "datetime", "edgetime"},
    "--id": {"id", "ids", "node", "nodeid", "nodeids"},
    "--label": {"label", "labels", "class", "classlabel", "y", "nodelabel", "nodelabels"},
    "--split": {"split"},
    "--edge-id": {"edgeid"},
}
PAIRED_NAMES = [
    (source + end, target + end)
    for source, target in [
        *[("head", "tail"), ("subject", "object"), ("sender", "receiver")],
        *[("sender", "recipient"), ("start", "end")],
    ]
    for end in _ENDINGS
    if source + end != "start"
]
"""These names mean an edge's source and target only if a table has both of a pair."""
KNOWN_NAMES = set().union(*USUAL_NAMES.values(), *PAIRED_NAMES)

# Neo4j writes `personId:ID(Person)` and `age:int`, and RecBole `timestamp:float`.
_NEO4J_ROLE = re.compile(r".*:(ID|START_ID|END_ID|LABEL|TYPE)(\(.*\))?")
_TYPE_SUFFIX = re.compile(
    r":(token|float|int|long|double|string|boolean|(local)?date(time)?)(_seq|\[\])?$", re.IGNORECASE
)
_ID_WORD = re.compile(r"(.*[\W_])?(?i:id|key)|.*[a-z]I[dD]")


def simplify(name: str) -> str:
    """Returns `name` in lower case, without spaces, punctuation or a type after a colon."""
    return "".join(filter(str.isalnum, _TYPE_SUFFIX.sub("", name).casefold()))


def role_in(name: str) -> str:
    """Returns the simplified role of a Neo4j column name, or else the whole name simplified."""
    match = _NEO4J_ROLE.fullmatch(name)
    return simplify(match[1] if match else name)


def is_named_as_ids(name: str) -> bool:
    """Returns whether the last word of a column's name is "id" or "key"."""
    return _ID_WORD.fullmatch(_TYPE_SUFFIX.sub("", name)) is not None
