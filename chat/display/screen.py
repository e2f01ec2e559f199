"""An answer as a terminal shows it: settled text final, the draft dimmed, the beams below."""

import time
from collections.abc import Sequence
from os import terminal_size

from beamchat.chat.display.live import LiveArea
from beamchat.chat.display.page import Page
from beamchat.chat.display.ranking import answer_rows
from beamchat.chat.display.tree import draw_tree
from beamchat.chat.results import Answer, Progress

FRAME_S = 1 / 25  # steps come faster than eyes read, and drawing takes a core from the model


class ScreenView:
    def __init__(self, area: LiveArea, *, settle: bool) -> None:
        """Without `settle`, all text is drawn as a draft until the search ends."""
        self._area = area
        self._settle = settle
        self._page = Page()
        self._settled = ""
        self._on_page = 0  # characters of the settled text
        self._latest = Progress("", "")
        self._next_frame = 0.0
        area.draw([], self._page.live("…", area.size))  # a long prompt takes a while to read

    @property
    def shown(self) -> str:
        return self._settled + self._latest.draft

    def update(self, progress: Progress) -> None:
        self._settled += progress.settled
        self._latest = progress
        if (now := time.monotonic()) >= self._next_frame:
            self._next_frame = now + FRAME_S
            self._draw()

    def finish(self, answers: Sequence[Answer]) -> None:
        if len(answers) == 1:
            self._end_with(answers[0].text)
        else:
            self._area.draw(answer_rows(answers, self._area.size), [])

    def stop(self) -> None:
        if self.shown:
            self._end_with(self.shown)

    def _end_with(self, text: str) -> None:
        self._area.draw(self._page.add(text[self._on_page :] + "\n", self._area.size), [])

    def _draw(self) -> None:
        size = columns, lines = self._area.size
        final: list[str] = []
        if self._settle:
            final = self._page.add(self._settled[self._on_page :], size)
            self._on_page = len(self._settled)
        tree = draw_tree(
            self._latest.beams, len(self._settled), terminal_size((columns, lines // 2))
        )
        tree = ["", *tree] if tree else []
        draft = self._settled[self._on_page :] + self._latest.draft
        text = self._page.live(draft, terminal_size((columns, max(lines - len(tree), 1))))
        self._area.draw(final, text + tree)
