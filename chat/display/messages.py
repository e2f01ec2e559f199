"""Everything that is not an answer goes to stderr, through here."""

import re
import sys
import textwrap
from collections.abc import Iterable

from beamchat.chat.display.terminal import discard, is_screen, wants_color, window_size
from beamchat.chat.results import Result

# Controls but for tab and line feed; line separators and bidirectional overrides; lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_DIM, _RED, _RESET = "\x1b[2m", "\x1b[31m", "\x1b[0m"


def printable(text: str) -> str:
    """`text` with whatever a terminal would act on spelled out, as in a Python literal."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """`text` made printable on a single row."""
    return printable(text).replace("\n", "↵").replace("\t", " ")


def excerpt(text: str, length: int) -> str:
    """The start of `text` on one row, in at most `length` characters."""
    line = one_line(text[: length + 1])
    return line if len(line) <= length else line[: length - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_in_bytes(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"


def notice(text: str) -> None:
    _say(text, _DIM)


def report(text: str) -> None:
    """Print what the user asked to see."""
    _say(text, "")


def error(text: str) -> None:
    _say(f"Error: {text}", _RED)


def escape_notices(stops: Iterable[str], spelling: str) -> None:
    """Point out a stop text in which \\n is two characters. `spelling` formats the remedy."""
    for stop in stops:
        if escape := re.search(r"\\[nrt]", stop):
            meant = {"n": "a line break", "r": "a carriage return", "t": "a tab"}[escape[0][1]]
            notice(
                f"In the stop text, {escape[0]} is a backslash and a letter. "
                f"For {meant}, use {spelling.format(excerpt(stop, 40))}."
            )


def stats_line(result: Result) -> str:
    usage, timing = result.usage, result.timing
    line = (
        f"reused {usage.reused_tokens} of {usage.prompt_tokens} prompt tokens, "
        f"{timing.prefill_s:.2f} s; wrote {usage.completion_tokens} in {timing.decode_s:.2f} s"
    )
    if timing.steps > 1 and timing.decode_s:  # the first step comes with the prompt
        line += f", {usage.completion_tokens / timing.decode_s:.1f} tokens/s"
    return line


def cut_off_notice(result: Result, remedy: str) -> None:
    if result.answers[0].finish_reason == "length":
        length = counted(result.usage.completion_tokens, "token")
        notice(f"Cut off after {length}. {remedy} changes the limit.")


def _say(text: str, style: str) -> None:
    text = printable(text)
    if style and is_screen(sys.stderr):
        # Between words only, so that a path or a flag can be copied whole.
        wrapper = textwrap.TextWrapper(
            window_size(sys.stderr).columns, break_long_words=False, break_on_hyphens=False
        )
        text = "\n".join(map(wrapper.fill, text.split("\n")))
        text = style + text + _RESET if wants_color() else text
    try:
        print(text, file=sys.stderr, flush=True)
    except OSError:  # no reason to give up the answer
        discard(sys.stderr)
