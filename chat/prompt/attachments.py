"""Files that go with a message, and how the model is shown them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

_SHOWN = re.compile(r"\[File: ([^\n]*)\]\n(.*?)\n\[End of \1\](?:\n\n|\Z)", re.DOTALL)


@dataclass(frozen=True)
class Attachment:
    """A file, or a passage of one."""

    name: str
    text: str
    line: int | None = field(default=1, compare=False)  # of its start; None if it has no lines
    pages: tuple[tuple[int, int], ...] = field(default=(), compare=False)  # a PDF's: offset, page

    @property
    def page(self) -> int | None:
        """On which it starts."""
        return self.pages[0][1] if self.pages else None

    def to_dict(self) -> dict[str, Any]:
        """As a saved conversation has it."""
        place = {"pages": self.pages} if self.pages else {"line": self.line}
        return {"name": self.name, "text": self.text} | ({} if self.line == 1 else place)


def after_files(files: Iterable[Attachment], message: str) -> str:
    """The files come first, so that other messages about them share a prefix."""
    shown = (f"[File: {file.name}]\n{file.text}\n[End of {file.name}]" for file in files)
    return "\n\n".join(filter(None, [*shown, message]))


def texts_of_files(content: str) -> Iterator[str]:
    """Of those that `after_files` has put before a message."""
    start = 0
    while found := _SHOWN.match(content, start):
        yield found[2]
        start = found.end()


def saved_files(message: dict[str, object], key: str = "files") -> tuple[Attachment, ...] | None:
    """A message's "files", if they are as a saved conversation has them."""
    listed = message.get(key, [])
    files = []
    for entry in listed if isinstance(listed, list) else [None]:
        match entry:
            case {"name": str(name), "text": str(text), "pages": [*pages]}:
                pairs = (tuple(each) for each in pages if isinstance(each, list))
                sound = tuple(each for each in pairs if [*map(type, each)] == [int, int])
                files.append(Attachment(name, text, None, sound))
            case {"name": str(name), "text": str(text), "line": (int() | None) as line}:
                files.append(Attachment(name, text, line))
            case {"name": str(name), "text": str(text)}:
                files.append(Attachment(name, text))
            case _:
                return None
    return tuple(files)
