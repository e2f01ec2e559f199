"""The text that a browser would show for some HTML, with an empty line between paragraphs."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from beamchat.chat.textfiles import encoding_name

_UNSEEN = re.compile("script|style|template|noscript|iframe|noembed|noframes|datalist|rp|metadata")
_BLOCK = re.compile(
    "address|article|aside|blockquote|body|caption|center|d[dlt]|details|dialog|div|fieldset|"
    "figcaption|figure|footer|form|h[1-6r]|header|legend|li|main|menu|nav|[ou]l|option|p|pre|"
    "section|summary|table|title|tr"
)
_HIDING = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_SPACES = re.compile("[ \t\n\r\f]+")
_POWER = re.compile(r"\d[-−]?\d")  # or 10<sup>6</sup> would read as 106
_CELL_CHARS = 500  # a longer cell is a page's layout, and keeps its paragraphs


def declared_encoding(content: bytes) -> str | None:
    """None for Unicode, which needs no declaring, and whose editors leave an old label in place."""
    from w3lib.encoding import html_body_declared_encoding

    if not content.isascii() and content.decode(errors="ignore").encode() == content:
        return None
    try:
        declared = encoding_name(html_body_declared_encoding(content))
    except ValueError:  # none, or a name that is no encoding
        return None
    return None if declared.startswith("utf") else declared


def visible_text(html: str) -> str:
    from lxml import etree

    # With a target no tree is built, so there is no limit on depth.
    parser = etree.HTMLParser(target=_PageText(), encoding="utf-8", huge_tree=True)
    return str(etree.fromstring(html.encode(), parser))


class _Within(NamedTuple):
    """What an open element means for the text in it."""

    unseen: bool = False
    preformatted: bool = False
    cell: bool = False
    raised: bool = False


class _PageText:
    """Takes lxml's events, in which every element that starts also ends."""

    def __init__(self) -> None:
        self._open = [_Within()]
        self._numbers: list[int | None] = []  # the next item of each open list; None for bullets
        self._parts: list[str] = []
        self._gap = self._marker = ""  # these wait for text, so that empty elements leave no trace
        self._bars = -1  # of cells that have ended since the row's last text
        self._cell_chars = 0

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        outer = self._open[-1]
        hidden = attributes.get("hidden", "until-found") != "until-found"
        unseen = hidden or _UNSEEN.fullmatch(tag) or _HIDING.search(attributes.get("style", ""))
        within = _Within(
            outer.unseen or bool(unseen),
            outer.preformatted or tag == "pre",
            tag in ("td", "th") or (outer.cell and tag != "table"),
            outer.raised or tag == "sup",
        )
        self._open.append(within)
        if within.unseen:
            return
        self._edge(tag, within)
        if tag in ("ol", "ul"):
            start = attributes.get("start", "")[:9]
            self._numbers.append(None if tag == "ul" else int(start) if start.isdecimal() else 1)
        elif tag == "li":
            number = self._numbers[-1] if self._numbers else None
            self._marker = "- " if number is None else f"{number}. "
            if number is not None:
                self._numbers[-1] = number + 1
        elif tag in ("td", "th"):
            self._bars, self._cell_chars = self._bars + 1, 0
        elif tag == "br":
            self._break("\n\n" if "\n" in self._gap else "\n", within)
        elif tag == "input" and attributes.get("type") == "checkbox":
            self.data("☒" if "checked" in attributes else "☐")

    def end(self, tag: str) -> None:
        if not (within := self._open.pop()).unseen:
            self._edge(tag, within)
            if tag in ("ol", "ul"):
                self._numbers.pop()
            elif tag == "li":
                self._marker = ""

    def data(self, text: str) -> None:
        if self._open[-1].unseen:
            return
        if self._open[-1].preformatted:
            self._write(text.lstrip("\n") if self._gap else text)
            return
        text = _SPACES.sub(" ", text)
        before = self._gap or (self._parts[-1][-1:] if self._parts else "")
        if self._open[-1].raised and _POWER.match(before + text):
            text = f"^{text}"
        if text.isspace():  # a paragraph of &nbsp; is only spacing
            text = " "
        self._widen(" " * text.startswith(" "))
        self._write(text.strip(" "))
        self._widen(" " * text.endswith(" "))

    def close(self) -> str:
        return "".join(self._parts).rstrip()

    def _edge(self, tag: str, within: _Within) -> None:
        if tag == "tr":
            self._bars = -1
            self._widen("\n\n")
        elif _BLOCK.fullmatch(tag):
            self._break("\n\n", within)

    def _break(self, gap: str, within: _Within) -> None:
        """A table's row stays on one line, whatever paragraphs its cells have."""
        self._widen(" " if within.cell and self._cell_chars < _CELL_CHARS else gap)

    def _widen(self, gap: str) -> None:
        self._gap = max(self._gap, gap, key=["", " ", "\n", "\n\n"].index)

    def _write(self, text: str) -> None:
        if text:
            if self._bars > 0:  # an empty cell has one too, so that columns can be counted
                self._widen(" ")
                self._marker, self._bars = "| " * self._bars + self._marker, 0
            if self._parts and "\n" in self._gap:
                self._parts[-1] = self._parts[-1].rstrip("\n")
            self._parts.append((self._gap if self._parts else "") + self._marker + text)
            self._gap = self._marker = ""
            self._cell_chars += len(text)
