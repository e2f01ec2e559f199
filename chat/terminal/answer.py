"""Shows a search's events on stdout, be that a terminal or a pipe."""

import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from typing import Protocol

from beamchat.chat.errors import UsageError
from beamchat.chat.results import Answer, Progress, Result
from beamchat.chat.terminal.live import LiveArea
from beamchat.chat.terminal.messages import is_screen, notice, printable
from beamchat.chat.terminal.signals import uninterrupted


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during an answer."""

    def __init__(self, shown: str) -> None:
        super().__init__()
        self.shown = shown  # the text that stays on stdout


class View(Protocol):
    @property
    def shown(self) -> str:
        """The answer so far, as the user would keep it."""

    def update(self, progress: Progress) -> None: ...

    def finish(self, answers: Sequence[Answer]) -> None: ...

    def stop(self) -> None:
        """End early, keeping what was shown."""


def show_answer(
    events: Iterator[Progress | Result],
    *,
    stream: bool = True,
    watch: bool = False,
    ranked: bool = False,
) -> Result:
    """Show the answer as it is found, then the result's notices.

    `ranked` says that several answers are coming, so that a terminal keeps the best for the list.
    Ctrl-C cancels the search and raises Interrupted.
    """
    with ExitStack() as stack:
        if isinstance(events, Generator):
            stack.callback(events.close)
        if watch:
            check_watchable()
        view = _open_view(stack, stream=stream, watch=watch, ranked=ranked)
        result = _follow(events, view)
    for text in result.notices:
        notice(text)
    return result


def check_watchable() -> None:
    if not is_screen(sys.stdout) and not is_screen(sys.stderr):
        raise UsageError("--watch needs a terminal to draw on, as stdout or as stderr.")


def write_plain(text: str) -> None:
    """Write to stdout: exactly, if that is a pipe or a file."""
    sys.stdout.write(printable(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def _follow(events: Iterator[Progress | Result], view: View) -> Result:
    try:
        while isinstance(event := next(events), Progress):
            with uninterrupted():  # half a frame would lose rows
                view.update(event)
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
            view.finish(event.answers)
    except KeyboardInterrupt:
        raise Interrupted(event.answers[0].text) from None
    return event


def _open_view(stack: ExitStack, *, stream: bool, watch: bool, ranked: bool) -> View:
    if not is_screen(sys.stdout) and not watch:
        return _PlainView(stream=stream)
    from beamchat.chat.terminal.screen import ScreenView  # a pipe is spared importing Rich

    if not is_screen(sys.stdout):
        return _WatchedPipe(stack.enter_context(LiveArea(sys.stderr)))
    view = ScreenView(stack.enter_context(LiveArea(sys.stdout)), stream=stream and not ranked)
    return view if stream or watch else _Unstreamed(view)


class _PlainView:
    """The answer's exact text as it settles, and a newline."""

    def __init__(self, *, stream: bool) -> None:
        self._stream = stream
        self.shown = ""

    def update(self, progress: Progress) -> None:
        if self._stream and progress.settled:
            self.shown += progress.settled
            write_plain(progress.settled)

    def finish(self, answers: Sequence[Answer]) -> None:
        write_plain("".join(answer.text + "\n" for answer in answers)[len(self.shown) :])

    def stop(self) -> None:
        if self.shown:
            write_plain("\n")


class _WatchedPipe(_PlainView):
    """The search on stderr, then the answer: the pipe may well end on the same screen."""

    def __init__(self, area: LiveArea) -> None:
        from beamchat.chat.terminal.screen import ScreenView

        super().__init__(stream=False)
        self._area = area
        self._search = ScreenView(area, stream=False)

    def update(self, progress: Progress) -> None:
        self._search.update(progress)

    def finish(self, answers: Sequence[Answer]) -> None:
        self._area.draw([], [])
        super().finish(answers)


class _Unstreamed(_PlainView):
    """Nothing until the answer is whole, and then styled."""

    def __init__(self, screen: View) -> None:
        super().__init__(stream=False)
        self._screen = screen

    def finish(self, answers: Sequence[Answer]) -> None:
        self._screen.finish(answers)
