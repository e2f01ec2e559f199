"""Files that go with a message, and how the model is shown them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

_SHOWN = re.compile(r"\[File: ([^\n]*)\]\n(.*?)\n\[End of \1\](?:\n\n|\Z)", re.DOTALL)


@dataclass(frozen=True)
class Attachment:
    """A file, or a passage of one."""

    name: str
    text: str
    line: int | None = field(default=1, compare=False)  # of its start; None if it has no lines
    pages: tuple[tuple[int, int], ...] = field(default=(), compare=False)  # a PDF's: offset, page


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


def saved_files(message: dict[str, object]) -> tuple[Attachment, ...] | None:
    """A message's "files", if they are as a saved conversation has them."""
    listed = message.get("files", [])
    files = []
    for entry in listed if isinstance(listed, list) else [None]:
        match entry:
            case {"name": str(name), "text": str(text)}:
                files.append(Attachment(name, text))
            case _:
                return None
    return tuple(files)
