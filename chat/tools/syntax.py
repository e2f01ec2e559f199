"""How a model writes calls: the fixed texts around each name and its arguments.

    opening NAME to_arguments ARGUMENTS between NAME to_arguments ARGUMENTS closing

The arguments are a JSON object or else tagged, with each string as it is:

    KEY to_value VALUE next_key KEY to_value VALUE

A model with a notation of its own between braces, as Gemma 4 has, is held to JSON there.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any, NamedTuple

FIRST_MARKER = 0x100000  # in these texts, a control token is the character of this plus its number
MARKER = re.compile("[\U00100000-\U0010fffd]")

NamedArguments = tuple[str, dict[str, Any]]

NAME = "probe_name"
_OTHER_NAME = "other_name"
ARGUMENTS = {"probe_key": "probe value", "other_key": 7331}
_CALL = re.compile(
    r"(?P<opening>.+)probe_name(?P<body>(?P<to_arguments>.*?)(?:"
    r"\{(?=[^{}]*probe_key)(?=[^{}]*other_key)[^{}]*\}|"
    r"probe_key(?P<to_value>.+)probe value(?P<next_key>.+)other_key(?P=to_value)7331"
    r"))(?P<closing>.*)",
    re.DOTALL,
)
_TAG = re.compile(rf"{MARKER.pattern}|<[^<>]+>|\[\w+\]")


class Ending(NamedTuple):
    closing: str  # up to the end of the turn
    between: str | None  # up to the next name; None if the model makes one call at a time


class Tagging(NamedTuple):
    to_value: str
    next_key: str
    bare: Ending  # what follows the name if there are no arguments


@dataclass(frozen=True)
class CallSyntax:
    opening: str
    to_arguments: str
    ending: Ending
    tagging: Tagging | None = None
    markers: tuple[tuple[str, int], ...] = ()  # the id of each character that is a control token

    @property
    def tag(self) -> str | None:
        """What announces a call. Without one, as in Llama 3, a call is the whole answer."""
        return found[0] if (found := _TAG.match(self.opening)) else None


def shared_start(*texts: str | None) -> str:
    return commonprefix([text for text in texts if text is not None])  # noqa: RUF071


def learn_syntax(write: Callable[[Sequence[NamedArguments]], str]) -> CallSyntax | None:
    """From what a template makes of some calls, which is empty if it refuses them."""
    one = write([(NAME, ARGUMENTS)])
    each_once = all(one.count(word) == 1 for word in (NAME, *ARGUMENTS))
    if not (each_once and (found := _CALL.fullmatch(one))):
        return None
    opening = found["opening"]

    def ending(arguments: dict[str, Any], body: str) -> Ending:
        first, second = opening + NAME + body, _OTHER_NAME + body
        closing = write([(NAME, arguments)]).removeprefix(first)
        both = write([(NAME, arguments), (_OTHER_NAME, arguments)])
        apart = re.fullmatch(f"{re.escape(first)}(.+){re.escape(second + closing)}", both, re.S)
        return Ending(closing, apart[1] if apart else None)

    usual, tagging = ending(ARGUMENTS, found["body"]), None
    if found["to_value"]:
        tagging = Tagging(found["to_value"], found["next_key"], ending({}, ""))
        if not shared_start(tagging.next_key, *usual).strip():  # nothing would end a string
            return None
    return CallSyntax(opening, found["to_arguments"], usual, tagging)
