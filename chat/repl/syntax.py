"""What a line of input means: a message, or a command and its argument."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass

from beamchat.chat.options.kinds import Option

QUOTES = '"""'

_COMMAND = re.compile(r"/(?P<name>[A-Za-z]+|\?)(?:\s+(?P<argument>.*))?", re.DOTALL)


@dataclass(frozen=True)
class Invocation:
    name: str
    argument: str


def parse(line: str) -> Invocation | str:
    """A command, or the message to send. `/usr/bin` and `// comment` are messages."""
    if command := _COMMAND.fullmatch(line):
        return Invocation(command["name"].lower(), _unquoted((command["argument"] or "").strip()))
    return _unquoted(line)


def as_typed(message: str) -> str:
    """What to type to send `message`."""
    plain = parse(message) == message and not is_unfinished(message)
    return message if plain else QUOTES + message + QUOTES


def is_unfinished(text: str) -> bool:
    """Whether a message, or a command's argument, opens triple quotes and leaves them open."""
    command = _COMMAND.fullmatch(text)
    body = (command["argument"] or "") if command else text
    return body.startswith(QUOTES) and body.count(QUOTES) % 2 == 1


def option_value(option: Option, spelled: str) -> object:
    """A value as it is typed. JSON spells text with escapes or outer spaces, and lists."""
    if spelled.startswith('"') or (option.kind.repeatable and spelled.startswith("[")):
        with suppress(ValueError, RecursionError):
            return json.loads(spelled)
    return spelled


def _unquoted(text: str) -> str:
    quoted = text.rstrip()
    if len(quoted) >= 2 * len(QUOTES) and quoted.startswith(QUOTES) and quoted.endswith(QUOTES):
        return quoted[len(QUOTES) : -len(QUOTES)].strip("\n")
    return text
