"""Every link in the manual leads to a file and a heading that exist."""

import re
from pathlib import Path

import pytest
from blocks import CHECKOUT, FENCE

PAGES = [*sorted(CHECKOUT.glob("*.md")), *sorted(CHECKOUT.glob("docs/*.md"))]


def prose_of(page: Path) -> str:
    return FENCE.sub("", page.read_text())


def anchors_of(page: Path) -> set[str]:
    """As GitHub and MyST spell them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> list[str]:
    def leads_somewhere(link: str) -> bool:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    links = re.findall(r"\]\(([^)]*)\)", re.sub("`[^`]*`", "", prose_of(page)))
    return [link for link in links if "://" not in link and not leads_somewhere(link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page: Path) -> None:
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path: Path) -> None:
    page = tmp_path / "page.md"
    page.write_text("## 1. A `call`'s cost\n[a](#1-a-calls-cost) [b](page.md#cost) [c](gone.md) `[d](code)`\n")
    assert broken_links(page) == ["page.md#cost", "gone.md"]
