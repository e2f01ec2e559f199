"""Draws the candidates of a running search as a tree, a row for each.

-0.21  …of France ┬ is ┬ Paris.
-0.50             │    ╰ a city
-0.70             ╰ has
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.text import Text

from beamchat.chat.display.layout.paint import paint
from beamchat.chat.display.messages import one_line
from beamchat.chat.results import BeamView

MAX_DRAWN_BEAMS = 16
_TRUNK = 12  # characters of settled text that lead in to the first fork
_BRANCH_STYLE = "blue"
_WHOLE_WORDS = re.compile(r".*\S(?=\s)", re.DOTALL)


@dataclass(frozen=True)
class _Node:
    label: str
    ranks: list[int]  # of the beams that pass through, best first
    children: list["_Node"]


def draw_tree(beams: Sequence[BeamView], settled: int, size: os.terminal_size) -> list[str]:
    """Rows for as many of the best `beams` as fit. Their first `settled` characters are alike."""
    beams = beams[: min(size.lines, MAX_DRAWN_BEAMS)]
    if not beams:
        return []
    start = max(settled - _TRUNK, 0)
    lead_in = "…" if start else ""
    root = _grow({rank: lead_in + beam.text[start:] for rank, beam in enumerate(beams)})
    scores = [f"{beam.score:7.3f} {'✓' if beam.finished else ' '} " for beam in beams]
    room = size.columns - max(map(len, scores))
    longest = max(room, 1)
    while longest > 1 and _width(root, longest) > room:
        longest = longest * 4 // 5
    rows = []
    for rank, branch in _rows(root, longest):
        row = Text.assemble((scores[rank], "yellow" if rank else "bold yellow"), branch)
        row.truncate(size.columns, overflow="ellipsis")
        rows.append(paint(row))
    return rows


def _grow(texts: dict[int, str]) -> _Node:
    """The tree of some texts, which forks between words."""
    shared = os.path.commonprefix(list(texts.values()))  # noqa: RUF071
    if len(texts) > 1:
        at_boundary = all(not text[len(shared) :][:1].strip() for text in texts.values())
        words = _WHOLE_WORDS.match(shared + " " * at_boundary)
        shared = words[0] if words else ""
    forks: dict[str | int, dict[int, str]] = {}
    for rank, text in texts.items():
        rest = text[len(shared) :]
        next_word = re.match(r"\s*\S+", rest)
        forks.setdefault(next_word[0] if next_word else rank, {})[rank] = rest
    children = [_grow(fork) for fork in forks.values()] if len(texts) > 1 else []
    return _Node(one_line(shared).strip(" "), list(texts), children)


def _label(node: _Node, longest: int) -> str:
    """At most `longest` characters: a hint of the start, and the end, where the text grows."""
    if len(node.label) <= longest:
        return node.label
    head = (longest - 1) // 3
    return node.label[:head] + "…" + node.label[len(node.label) - (longest - 1 - head) :]


def _width(node: _Node, longest: int) -> int:
    below = max((3 + _width(child, longest) for child in node.children), default=0)
    return cell_len(_label(node, longest)) + below


def _rows(node: _Node, longest: int) -> list[tuple[int, Text]]:
    """Each beam's rank and row. The leader's path is bold."""
    label = Text.assemble((_label(node, longest), "" if node.ranks[0] else "bold"))
    if not node.children:
        return [(node.ranks[0], label)]
    rows: list[tuple[int, Text]] = []
    for child in node.children:
        is_last = child is node.children[-1]
        joint = " ┬ " if not rows else " ╰ " if is_last else " ├ "
        for rank, row in _rows(child, longest):
            lead = " " * label.cell_len if rows else label
            rows.append((rank, Text.assemble(lead, (joint, _BRANCH_STYLE), row)))
            joint = "   " if is_last else " │ "
    return rows
