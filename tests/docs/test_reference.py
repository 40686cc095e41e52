from collections import defaultdict

from tests.docs.pages import ROOT, code_spans, tokens
from tests.interface.surface import surface


def listed_parts():
    """For each thing that a heading names, the code in the first column of the tables below it."""
    listed, things = defaultdict(set), []
    page = tokens(ROOT / "docs" / "reference.md")
    for two_before, before, token in zip(page, page[1:], page[2:], strict=False):
        if before.type == "heading_open":
            things = code_spans(token)
        elif (two_before.type, before.type) == ("tr_open", "td_open"):
            for thing in things:
                listed[thing].update(code_spans(token))
    return listed


def test_the_reference_lists_the_public_interface_and_nothing_else():
    listed = {(thing, part) for thing, parts in listed_parts().items() for part in parts}
    public = {
        (thing, part.partition(" = ")[0])
        for thing, parts in surface().items()
        for part in parts
        if part != "*"
    }
    assert listed == public
