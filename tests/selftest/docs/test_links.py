"""Every relative link leads somewhere, and the README leads to every page."""

from urllib.parse import unquote, urlsplit

import pytest

from .pages import NAMES, ROOT, Page, page


def broken(text, path):
    found = []
    for link in text.links:
        url = urlsplit(link)
        if not url.scheme:
            target = path.parent / unquote(url.path) if url.path else path
            if not target.exists() or (url.fragment and url.fragment not in page(target).anchors):
                found.append(link)
    return found


@pytest.mark.parametrize("name", NAMES)
def test_links_and_anchors_resolve(name):
    assert broken(page(name), ROOT / name) == []


def test_the_readmes_table_lists_every_page():
    listed = Page(page("README.md").text.partition("\n## Documentation\n")[2]).links
    assert [name for name in NAMES[1:] if name not in listed] == []


def test_a_broken_link_is_noticed():
    text = Page(
        "[a](gone.md) [b](#gone) ![c](gone.png) [d](docs/protocol.md#hwcheck) [e](https://example.com)"
    )
    assert broken(text, ROOT / "README.md") == ["gone.md", "#gone", "gone.png"]


def test_anchors_are_githubs():
    assert Page("# `a.b`, c-d\n## E\n## E\n```\n# not one\n```").anchors == {"ab-c-d", "e", "e-1"}
