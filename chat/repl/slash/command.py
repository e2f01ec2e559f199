"""What a slash command is made of."""

import sys
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from beamchat.chat.display.messages import report
from beamchat.chat.display.terminal import window_size
from beamchat.chat.repl.frontend import Frontend

Handler = Callable[[Frontend, str], None]
# The end of a line that is being completed, and what it could become, each with its help.
Offer = tuple[str, dict[str, str]]
ArgumentCompleter = Callable[[Frontend, str], Offer]


@dataclass(frozen=True)
class SlashCommand:
    argument: str  # as /help shows it; in brackets if it can be left out
    help: str
    run: Handler
    complete: ArgumentCompleter


class SlashCommands(dict[str, SlashCommand]):
    def add(
        self, usage: str, help: str, complete: ArgumentCompleter = lambda *_: ("", {})
    ) -> Callable[[Handler], Handler]:
        def register(run: Handler) -> Handler:
            name, _, argument = usage.removeprefix("/").partition(" ")
            self[name] = SlashCommand(argument, help, run, complete)
            return run

        return register


def offer(typed: str, words: Iterable[str]) -> Offer:
    """The `words` that begin with `typed`. A mapping gives each its help."""
    helps = words if isinstance(words, Mapping) else dict.fromkeys(words, "")
    return typed, {word: help for word, help in helps.items() if word.startswith(typed)}


def print_table(rows: Mapping[str, str]) -> None:
    """Two columns; in a narrow window, the second goes under the first."""
    width, indent = window_size(sys.stderr).columns, max(map(len, rows)) + 2
    stacked = width - indent < 30
    wrapper = textwrap.TextWrapper(max(width, 10), break_on_hyphens=False)
    wrapper.subsequent_indent = " " * (2 if stacked else indent)
    for left, right in rows.items():
        if stacked:
            report(left)
        wrapper.initial_indent = "  " if stacked else left.ljust(indent)
        report(wrapper.fill(right))
