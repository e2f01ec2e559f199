"""Shows a search's events on stdout, be that a terminal or a pipe."""

import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from beamchat.chat.display.candidates import tally
from beamchat.chat.display.live import LiveArea
from beamchat.chat.display.messages import notice, printable
from beamchat.chat.display.sources import bar, show_sources
from beamchat.chat.display.terminal import any_screen, is_screen, uninterrupted, window_size
from beamchat.chat.errors import UsageError
from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.results import Answer, Progress, Result

if TYPE_CHECKING:
    from beamchat.chat.display.screen import ScreenView

Events = Iterator[Progress | Result]
_DEFAULTS = SearchOptions()


class Interrupted(KeyboardInterrupt):
    """Ctrl-C while an answer was being streamed."""

    def __init__(self, shown: str) -> None:
        super().__init__()
        self.shown = shown  # the text that stays on stdout


def show_answer(
    events: Events,
    options: SearchOptions = _DEFAULTS,
    *,
    stream: bool = True,
    watch: bool = False,
    plain: bool = False,
    separator: str | None = None,
) -> Result:
    """Show the answer as it is found, then the result's notices.

    `plain` treats a terminal as a pipe, and so does a `separator` to end each answer with, and
    code, which is no Markdown. Ctrl-C cancels the search.
    """
    if watch:
        check_watchable()
    ranked = options.top > 1  # then a terminal keeps the best for the list
    styled = is_screen(sys.stdout) and not (plain or separator or (options.code and not ranked))
    watch |= stream and options.judged  # no text is certain before the end
    if stream and styled:
        from beamchat.chat.display.screen import ScreenView  # a pipe is spared importing Rich

        with LiveArea(sys.stdout) as area:
            result = _stream(events, ScreenView(area, settle=not ranked), area)
    elif stream and not watch:
        result = _stream(events, _PlainView(separator))
    else:  # text sent down a pipe may end on the screen that shows the beams, so it waits too
        result = run_search(events, visible=watch)
        if styled:
            from beamchat.chat.display.ranking import answer_rows

            write_rows(answer_rows(result.answers, window_size(sys.stdout)))
        else:
            _PlainView(separator).finish(result.answers)
    if sys.stderr.isatty():
        if result.votes and any(result.votes):
            notice(tally(result.votes))
        show_sources(result.answers[0])
    for text in result.notices:
        notice(text)
    return result


def run_search(events: Events, *, visible: bool) -> Result:
    """Run a search to its end. A terminal can show it meanwhile, but keeps none of it."""
    screen = any_screen() if visible else None
    if screen is None:
        return _drain(events, lambda _: None)
    from beamchat.chat.display.screen import ScreenView

    with LiveArea(screen) as area:
        return _drain(events, ScreenView(area, settle=False).update, area)


def check_watchable() -> None:
    if any_screen() is None:
        raise UsageError("Watching the beams needs a terminal to draw on, as stdout or as stderr.")


def write_plain(text: str) -> None:
    """Write to stdout: exactly, if that is a pipe or a file."""
    sys.stdout.write(printable(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def write_rows(rows: Sequence[str]) -> None:
    """Write rows that are laid out and safe already."""
    print(*rows, sep="\n", flush=True)


def _drain(
    events: Events, update: Callable[[Progress], None], area: LiveArea | None = None
) -> Result:
    """A long prompt's progress bar goes in `area`, or else in a live area of its own."""
    try:
        event = next(events)
        with ExitStack() as reading:
            while isinstance(event, Progress) and event.prompt_tokens:
                if screen := any_screen():
                    with uninterrupted():
                        area = area or reading.enter_context(LiveArea(screen))
                        share = event.prompt_read / event.prompt_tokens
                        area.draw([], [bar("Reading the prompt", share, area.size.columns)])
                event = next(events)
        while isinstance(event, Progress):
            with uninterrupted():  # half a frame would lose rows
                update(event)
            event = next(events)
        return event
    finally:
        if isinstance(events, Generator):
            events.close()


def _stream(
    events: Events, view: "ScreenView | _PlainView", area: LiveArea | None = None
) -> Result:
    try:
        result = _drain(events, view.update, area)
    except KeyboardInterrupt:
        with uninterrupted():
            view.stop()
        raise Interrupted(view.shown) from None
    except Exception:
        view.update(Progress(settled="", draft=""))  # a failed search's draft is no answer
        view.stop()
        raise
    try:
        with uninterrupted():
            view.finish(result.answers)
    except KeyboardInterrupt:
        raise Interrupted(result.answers[0].text) from None
    return result


class _PlainView:
    """Each answer's exact text and then the separator, the best one as it settles."""

    def __init__(self, separator: str | None) -> None:
        self._end = separator or "\n"
        self.shown = ""

    def update(self, progress: Progress) -> None:
        if progress.settled:
            self.shown += progress.settled
            write_plain(progress.settled)

    def finish(self, answers: Sequence[Answer]) -> None:
        write_plain("".join(answer.text + self._end for answer in answers)[len(self.shown) :])

    def stop(self) -> None:
        if self.shown:
            write_plain(self._end)
