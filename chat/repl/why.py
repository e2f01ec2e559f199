"""An answer's words, shaded by their probabilities, and a table of the weakest."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from beamchat.chat.conversation.certainty import Word
from beamchat.chat.display.layout.paint import displayed, paint, wrap
from beamchat.chat.display.messages import excerpt

WEAK_POINTS = 5
UNSURE = 0.5
# Each shade is for words below its probability. They differ without their colours too.
SHADES = {0.1: "bold underline red", 0.25: "underline red", UNSURE: "italic yellow"}
_SHOWN = 24  # characters of a word in the table


def shaded_rows(words: Sequence[Word], width: int) -> list[str]:
    weakest = _weakest(words)
    answer = Text()
    for place, word in enumerate(words):
        text = displayed(word.text if place else word.text.removeprefix(" "))
        space = len(text) - len(text.lstrip())
        answer.append(text[:space]).append(text[space:], _shade(word))
        if place in weakest:
            answer.append(f"[{weakest.index(place) + 1}]", "cyan")
    key = Text("  ").join(Text(f"under {p:.0%}", style) for p, style in reversed(SHADES.items()))
    lines = [*answer.split("\n", allow_blank=True), Text(), Text("Probability: ") + key]
    column = max((cell_len(_spelled(words[place].text)) for place in weakest), default=0)
    for number, word in enumerate(map(words.__getitem__, weakest), start=1):
        spelled = _spelled(word.text)
        gap = " " * (column - cell_len(spelled))
        odds = f" {_percent(word.probability):>4}  or {_rivals(word)}"
        lines.append(Text.assemble((f"[{number}] ", "cyan"), (spelled, _shade(word)), gap, odds))
    if not weakest:
        lines[-1] = Text(f"Every word has a probability of at least {UNSURE:.0%}.")
    return [paint(row) for line in lines for row in wrap(line, width)]


def plain_text(words: Sequence[Word]) -> str:
    """The answer with each unsure word's probability after it, then a line for each weak point."""
    marked = (
        f"{word.text}[{_percent(word.probability)}]" if _is_unsure(word) else word.text
        for word in words
    )
    table = (
        f"{_spelled(word.text)}\t{_percent(word.probability)}\tor {_rivals(word)}"
        for word in map(words.__getitem__, _weakest(words))
    )
    return "\n".join(["".join(marked).removeprefix(" "), *table])


def _weakest(words: Sequence[Word]) -> list[int]:
    """The places of the least likely words, in the answer's order."""
    unsure = [place for place, word in enumerate(words) if _is_unsure(word)]
    return sorted(sorted(unsure, key=lambda place: words[place].probability)[:WEAK_POINTS])


def _is_unsure(word: Word) -> bool:
    return word.probability < UNSURE


def _shade(word: Word) -> str:
    return next((style for below, style in SHADES.items() if word.probability < below), "")


def _rivals(word: Word) -> str:
    return ", ".join(f"{_spelled(text)} {_percent(share)}" for text, share in word.rivals)


def _spelled(text: str) -> str:
    return f'"{excerpt(text.strip(" ") or text, _SHOWN)}"' if text else "(the end)"


def _percent(probability: float) -> str:
    return f"{probability:.0%}" if probability >= 0.005 else "<1%"
