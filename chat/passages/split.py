"""Cutting a file into passages, and a passage into sentences. Each piece is verbatim."""

import itertools
import re
from collections.abc import Iterator

from beamchat.chat.prompt.attachments import Attachment

SHORTEST, LONGEST = 300, 1200  # characters; a shorter paragraph, such as a heading, joins the next

_SENTENCE_END = r"(?:(?<!\b[A-Z])(?<!\b[A-Z][a-z])[.!?][\"'”’)\]]*(?=\s+[^\sa-z])|[。！？])"
_PARAGRAPH_END = re.compile(r"\n[ \t]*\n")
_CUTS = [re.compile(each) for each in (rf"{_SENTENCE_END}[ \t]*\n", _SENTENCE_END, "\n", r"\s")]
_SENTENCE = re.compile(rf"\S.*?(?:{_SENTENCE_END}|(?=\n[ \t]*\n)|\Z)", re.DOTALL)
_FILLED = re.compile(r"\S")


def passages_of(file: Attachment) -> Iterator[Attachment]:
    """None runs over the end of a page."""
    pages: list[tuple[int, int | None]] = [*file.pages] or [(0, None)]
    line, counted = file.line, 0
    for (first, page), (last, _) in itertools.pairwise([*pages, (len(file.text), None)]):
        for start, end in _spans(file.text, first, last):
            if line is not None:
                line, counted = line + file.text.count("\n", counted, start), start
            on_page = () if page is None else ((0, page),)
            yield Attachment(file.name, file.text[start:end].rstrip(), line, on_page)


def sentences_of(text: str) -> list[re.Match[str]]:
    return list(_SENTENCE.finditer(text))


def _spans(text: str, start: int, last: int) -> Iterator[tuple[int, int]]:
    while found := _FILLED.search(text, start, last):
        # From the start of its line, so that code keeps its indentation.
        indented = text.rfind("\n", start, found.start()) + 1
        start = indented if indented and found.start() - indented < 100 else found.start()
        end = _end(text, start, last)
        yield start, end
        start = end


def _end(text: str, start: int, last: int) -> int:
    low, high = start + SHORTEST, start + LONGEST
    if found := _PARAGRAPH_END.search(text, low, min(high, last)):
        return found.start()
    if last <= high:
        return last
    # Not too near the paragraph's end, or the rest would be a scrap that joins the next one.
    ahead = _PARAGRAPH_END.search(text, high, min(high + SHORTEST, last))
    high = ahead.start() - SHORTEST if ahead else high
    for cut in _CUTS:
        if ends := [found.end() for found in cut.finditer(text, low, high)]:
            return ends[-1] - (text[ends[-1] - 1] == "\n")
    return high
