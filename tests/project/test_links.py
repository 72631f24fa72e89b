"""The links between the pages of the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_relative_link_leads_to_a_file_and_a_heading():
    links = [
        (page, link)
        for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page))
    ]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not resolves(page, link)] == []
