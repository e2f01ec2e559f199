"""Files that go with a message, and how the model is shown them."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Attachment:
    name: str
    text: str


def after_files(files: Iterable[Attachment], message: str) -> str:
    """The files come first, so that other messages about them share a prefix."""
    shown = (f"[File: {file.name}]\n{file.text}\n[End of {file.name}]" for file in files)
    return "\n\n".join(filter(None, [*shown, message]))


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
