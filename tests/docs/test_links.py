"""Links between the pages, and from them into the checkout."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

ROOT = Path(__file__).parents[2]


def relative_links(page, tokens):
    """Each link's or image's file and anchor."""
    targets = [token.attrs.get("href") or token.attrs.get("src") for token in tokens]
    for target in map(urlsplit, filter(None, targets)):
        if not target.scheme:
            file = page.parent / unquote(target.path) if target.path else page
            yield file.resolve(), unquote(target.fragment)


def anchors(tokens):
    """As GitHub names headings."""
    seen = Counter()
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children)
            name = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{name}-{seen[name]}" if seen[name] else name
            seen[name] += 1


def test_links_and_anchors_resolve(page, read_markdown):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in relative_links(page, read_markdown(page))
        if not file.exists() or (anchor and anchor not in anchors(read_markdown(file)))
    ]
    assert not broken


def test_the_readme_links_to_every_page(read_markdown):
    readme = ROOT / "README.md"
    linked = {file for file, _ in relative_links(readme, read_markdown(readme))}
    assert not {page.resolve() for page in ROOT.glob("docs/*.md")} - linked


def test_scripts_that_a_page_names_exist(page):
    scripts = re.findall(r"\bbenchmarks/[\w/]+\.py", page.read_text(encoding="utf-8"))
    assert not [script for script in scripts if not (ROOT / script).is_file()]
