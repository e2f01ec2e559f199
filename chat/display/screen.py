"""An answer as a terminal shows it: reasoning and draft dimmed, settled text final, beams below."""

import time
from collections.abc import Sequence
from os import terminal_size

from beamchat.chat.display.candidates import candidate_rows
from beamchat.chat.display.layout.page import Page
from beamchat.chat.display.live import LiveArea
from beamchat.chat.display.ranking import answer_rows
from beamchat.chat.display.tree import draw_tree
from beamchat.chat.results import Answer, Progress

FRAME_S = 1 / 25  # steps come faster than eyes read, and drawing takes a core from the model


class ScreenView:
    def __init__(self, area: LiveArea, *, settle: bool) -> None:
        """Without `settle`, all text is drawn as a draft until the search ends."""
        self._area = area
        self._settle = settle
        self._page = Page(dimmed=True)  # the reasoning's, until the answer begins
        self._reasoning = self._settled = ""
        self._on_page = 0  # characters of the text that the page is for
        self._latest = Progress("", "")
        self._next_frame = 0.0
        area.draw([], self._page.live("…", area.size))  # a long prompt takes a while to read

    @property
    def shown(self) -> str:
        """The answer so far, as the user sees it."""
        return self._settled + self._latest.draft

    def update(self, progress: Progress) -> None:
        self._reasoning += progress.reasoning
        self._settled += progress.settled
        self._latest = progress
        if (now := time.monotonic()) >= self._next_frame:
            self._next_frame = now + FRAME_S
            self._draw()

    def finish(self, answers: Sequence[Answer]) -> None:
        if len(answers) == 1:
            self._end_with(answers[0].reasoning or "", answers[0].text)
        else:
            self._area.draw(answer_rows(answers, self._area.size), [])

    def stop(self) -> None:
        """End early, keeping what was shown."""
        reasoning = self._reasoning + self._latest.reasoning_draft
        if reasoning or self.shown:
            self._end_with(reasoning, self.shown)

    def _end_with(self, reasoning: str, text: str) -> None:
        size = self._area.size
        self._area.draw(self._add(reasoning, text, size) + self._page.add("\n", size), [])

    def _add(self, reasoning: str, text: str, size: terminal_size) -> list[str]:
        """Put what is new on the page, and return the rows that are now final."""
        rows = []
        if self._page.dimmed:
            gap = "\n\n" if reasoning and text else ""
            rows = self._page.add(reasoning[self._on_page :] + gap, size)
            self._on_page = len(reasoning)
            if not text:
                return rows
            self._page, self._on_page = Page(), 0
        rows += self._page.add(text[self._on_page :], size)
        self._on_page = len(text)
        return rows

    def _draw(self) -> None:
        size = columns, lines = self._area.size
        latest = self._latest
        final = self._add(self._reasoning, self._settled, size) if self._settle else []
        alike = len(self._settled if self.shown else self._reasoning)
        if latest.candidates and not self.shown:
            self._area.draw(final, candidate_rows(latest.candidates, size))
            return
        tree = draw_tree(latest.beams, alike, terminal_size((columns, lines // 2)))
        tree = ["", *tree] if tree else []
        draft = self.shown
        if self._page.dimmed:
            draft = "\n\n".join(filter(None, [self._reasoning + latest.reasoning_draft, draft]))
        room = terminal_size((columns, max(lines - len(tree), 1)))
        self._area.draw(final, self._page.live(draft[self._on_page :], room) + tree)
