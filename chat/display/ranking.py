"""Several answers side by side: ranked, scored, and marked where they differ."""

import difflib
import re
from collections.abc import Sequence
from itertools import groupby
from os import terminal_size

from rich.cells import cell_len
from rich.text import Text

from beamchat.chat.display.layout.page import text_rows
from beamchat.chat.display.layout.paint import displayed, paint, wrap
from beamchat.chat.results import Answer

DIFFERENCE_STYLE = "bold yellow"
CONTEXT_WORDS = 12  # kept on each side of a long stretch that the answers share
_WORD = re.compile(r"\s*(?:\w+|\S)|\s+")


def answer_rows(answers: Sequence[Answer], size: terminal_size) -> list[str]:
    """The answers in full. Of several, each is under its score, or beside it if all are short."""
    if len(answers) == 1:
        return text_rows(answers[0].text, size, answers[0].reasoning)
    return _captioned_rows([(_scored(a), a.text, a.reasoning) for a in answers], size)


def whole_rows(answers: Sequence[tuple[str, float | None]], size: terminal_size) -> list[str]:
    """Texts in full, each with its mean log-probability."""
    rated = [("" if mean is None else f" {mean:.3f} a token", text, None) for text, mean in answers]
    return _captioned_rows(rated, size)


def compared_rows(answers: Sequence[tuple[str, float | None]], width: int) -> list[str]:
    """Texts and their scores, with the words highlighted where the first and the others differ."""
    texts = _mark_differences([displayed(text) for text, _ in answers])
    labels = [
        Text.assemble(
            (f"{rank:>{len(str(len(answers)))}}", "bold"),
            (f" {score:7.3f}  " if score is not None else " " * 10, "cyan"),
        )
        for rank, (_, score) in enumerate(answers, start=1)
    ]
    indent = max(map(len, labels))
    indent = indent if width >= 4 * indent else 0  # a narrow window has the label on its own row
    spaced = any("\n" in text.plain for text in texts)
    rows: list[str] = []
    for label, text in zip(labels, texts, strict=True):
        if spaced and rows:
            rows.append("")
        lines = text.split("\n", allow_blank=True)
        body = [paint(row) for line in lines for row in wrap(line, width - indent)]
        label.pad_right(max(indent - len(label), 0))
        rows.append(paint(label) + (body.pop(0) if indent else ""))
        rows += [" " * indent + row for row in body]
    return rows


def _captioned_rows(
    answers: Sequence[tuple[str, str, str | None]], size: terminal_size
) -> list[str]:
    """`answers` each have a rating, a text and any reasoning."""
    ratings, texts, reasonings = zip(*answers, strict=True)
    captions = [Text.assemble((f"{n}.", "bold"), (r, "cyan")) for n, r in enumerate(ratings, 1)]
    lines = [displayed(text) for text in texts]
    column = max(map(len, captions)) + 2
    short = all("\n" not in line and column + cell_len(line) <= size.columns for line in lines)
    if short and not any(reasonings):
        pairs = zip(captions, lines, strict=True)
        return [paint(caption) + " " * (column - len(caption)) + text for caption, text in pairs]
    rows: list[str] = []
    for caption, text, reasoning in zip(captions, texts, reasonings, strict=True):
        rows += ["", paint(caption), *text_rows(text, size, reasoning)]
    return rows[1:]


def _scored(answer: Answer) -> str:
    chance = "" if answer.probability is None else f", probability {answer.probability:.1%}"
    return f" score {answer.score:.3f}{chance}"


def _mark_differences(texts: list[str]) -> list[Text]:
    """Compare each text with the first. In the first, mark what none of the others has."""
    first, *others = words = [_WORD.findall(text) for text in texts]
    shared: list[set[int]] = [set() for _ in texts]
    for number, other in enumerate(others, start=1):
        matcher = difflib.SequenceMatcher(None, first, other, autojunk=len(other) > 2000)
        for in_first, in_other, length in matcher.get_matching_blocks():
            shared[0].update(range(in_first, in_first + length))
            shared[number].update(range(in_other, in_other + length))
    if not others:
        shared[0].update(range(len(first)))
    return [_marked(*pair) for pair in zip(words, shared, strict=True)]


def _marked(words: list[str], shared: set[int]) -> Text:
    text = Text()
    for is_shared, positions in groupby(range(len(words)), shared.__contains__):
        run = [words[position] for position in positions]
        text.append(_shortened(run) if is_shared else Text("".join(run), DIFFERENCE_STYLE))
    return text


def _shortened(words: list[str]) -> Text:
    """A long stretch without its middle, cut at a line break if one is near, else at a space."""
    if len(words) <= 3 * CONTEXT_WORDS:
        return Text("".join(words))
    head, tail = "".join(words[:CONTEXT_WORDS]), "".join(words[-CONTEXT_WORDS:])
    head_end = head.rfind("\n" if "\n" in head else " ") + 1 or len(head)
    tail_start = max(tail.find("\n" if "\n" in tail else " "), 0)
    return Text.assemble(head[:head_end], ("[…]", "dim"), tail[tail_start:])
