"""The names that people give to columns, and how two names are compared."""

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
"""These name the two ends of an edge only together."""
KNOWN_NAMES = set().union(*USUAL_NAMES.values(), *PAIRED_NAMES)

# Neo4j writes `personId:ID(Person)` and `age:int`, and RecBole `timestamp:float`.
_NEO4J_ROLE = re.compile(r".*:(ID|START_ID|END_ID|LABEL|TYPE)(\(.*\))?")
_TYPE_SUFFIX = re.compile(
    r":(token|float|int|long|double|string|boolean|(local)?date(time)?)(_seq|\[\])?$", re.IGNORECASE
)
_ID_WORD = re.compile(r"(.*[\W_])?(?i:id|key)|.*[a-z]I[dD]")


def simplify(name: str) -> str:
    """Letter case, spaces, punctuation and a type after a colon do not tell names apart."""
    return "".join(filter(str.isalnum, _TYPE_SUFFIX.sub("", name).casefold()))


def role_in(name: str) -> str:
    """Returns the part of a name that may say what its column is for, simplified."""
    return simplify(match[1] if (match := _NEO4J_ROLE.fullmatch(name)) else name)


def is_named_as_ids(name: str) -> bool:
    return _ID_WORD.fullmatch(_TYPE_SUFFIX.sub("", name)) is not None
