"""The manual stays short enough to read, and its links lead somewhere."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GENERATED = ROOT / "docs/commands.md"
MAX_WORDS = 14_000


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_manual_is_short():
    words = {
        page.relative_to(ROOT).as_posix(): len(page.read_text(encoding="utf-8").split())
        for page in PAGES
        if page != GENERATED
    }
    assert sum(words.values()) <= MAX_WORDS, words


def test_every_link_leads_to_a_file_and_a_heading():
    links = [
        (page, *link.partition("#")[::2])
        for page in (*PAGES, ROOT / "benchmarks/README.md")
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    ]
    assert links
    broken = []
    for page, file, anchor in links:
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
