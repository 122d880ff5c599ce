from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "reports/README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.fixture(params=PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def page(request):
    return request.param


@pytest.fixture(scope="session")
def pages():
    return PAGES


@pytest.fixture(scope="session")
def read_markdown():
    """A page's tokens in reading order, each block followed by its inline parts."""
    parser = MarkdownIt().enable("table")

    def read(page):
        blocks = parser.parse(page.read_text(encoding="utf-8"))
        return [token for block in blocks for token in (block, *(block.children or ()))]

    return read
