"""Reading the README and the pages under docs/."""

import functools
import itertools
import re
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@functools.cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def inline_tokens(page):
    return [child for token in tokens(page) for child in token.children or ()]


def code_blocks(page, language):
    return [token for token in tokens(page) if token.type == "fence" and token.info == language]


def code_spans(token):
    return [child.content for child in token.children if child.type == "code_inline"]


def anchors(page):
    """As GitHub makes them from headings."""
    pairs = itertools.pairwise(tokens(page))
    headings = (token.content for before, token in pairs if before.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}
