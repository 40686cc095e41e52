from urllib.parse import urlsplit

import pytest

from tests.docs.pages import PAGES, anchors, inline_tokens


def local_links(page):
    """The file and the anchor of each link or picture that stays in the repository."""
    for token in inline_tokens(page):
        if address := token.attrGet("href") or token.attrGet("src"):
            parts = urlsplit(address)
            if not parts.scheme:
                yield (page.parent / parts.path).resolve() if parts.path else page, parts.fragment


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in local_links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_readme_leads_to_every_page():
    readme, *pages = PAGES
    assert not {page.resolve() for page in pages} - {path for path, _ in local_links(readme)}
