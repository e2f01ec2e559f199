"""A prompt with holes for a row's values. What fills a hole is never read as a template."""

import re
from collections.abc import Mapping

from beamchat.chat.errors import UsageError

CHOICES = "choices"  # the hole that lists the search's choices

_BRACES = re.compile(r'\{\{|\}\}|\{([^{}"\n]+)\}|[{}]')


class RowTemplate:
    def __init__(self, text: str) -> None:
        self._text = text
        found = list(_BRACES.finditer(text))
        if any(len(braces[0]) == 1 for braces in found):
            raise UsageError(
                "--template has a brace that names no column. For a brace itself, write {{ or }}."
            )
        self.names = tuple(dict.fromkeys(braces[1].strip() for braces in found if braces[1]))
        if not self.names:
            raise UsageError("--template uses no column. Name one in braces: 'Translate: {text}'.")

    def fill(self, values: Mapping[str, str]) -> str:
        return _BRACES.sub(lambda b: values[b[1].strip()] if b[1] else b[0][0], self._text)


def list_choices(choices: tuple[str, ...]) -> str:
    return ("; " if any("," in choice for choice in choices) else ", ").join(choices)
