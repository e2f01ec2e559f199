"""Files that go with a message: reading them, and how the model is shown them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from beamchat.chat.errors import InputError, Notify
from beamchat.chat.prompt.limits import MAX_PROMPT_BYTES
from beamchat.chat.prompt.pdf import pdf_text
from beamchat.chat.textfiles import decode_text, read_bytes
from beamchat.models.tokenizer.tokenizer import well_formed


@dataclass(frozen=True)
class Attachment:
    name: str
    text: str


def read_attachment(path: Path, encoding: str | None, notify: Notify) -> Attachment:
    content = read_bytes(path)
    if content.startswith(b"%PDF-") or path.suffix.lower() == ".pdf":
        text = pdf_text(content, str(path), notify)
    elif len(content) > MAX_PROMPT_BYTES:
        raise InputError(
            f"{path} has {len(content) / 2**20:.1f} MB, and a prompt at most "
            f"{MAX_PROMPT_BYTES >> 20}. Give a part of it."
        )
    else:
        try:
            text = decode_text(content, str(path), encoding, notify)
        except InputError as error:
            raise InputError(f"{error}\nOnly plain text, code and PDF can be read.") from error
    if not text.strip():
        raise InputError(f"{path} is empty.")
    # The folders of a short path tell src/a.py from old/a.py; those of a long one tell nothing.
    name = path.name if path.is_absolute() or ".." in path.parts else path.as_posix()
    return Attachment(well_formed(name), well_formed(text).rstrip().lstrip("\n"))


def after_files(files: Iterable[Attachment], message: str) -> str:
    """The files come first, so that other messages about them share a prefix."""
    shown = (f"[File: {file.name}]\n{file.text}\n[End of {file.name}]" for file in files)
    return "\n\n".join(filter(None, [*shown, message]))


def saved_files(message: object) -> tuple[Attachment, ...]:
    """The files of a message in a saved conversation. Raises InputError if they are malformed."""
    listed = message.get("files", []) if isinstance(message, dict) else []
    return tuple(map(_saved_file, listed if isinstance(listed, list) else [None]))


def with_saved_files(messages: object) -> object:
    """A saved conversation's messages as the model read them. What is malformed is left so."""

    def as_read(message: object) -> object:
        match message:
            case {"content": str(content), "files": _, **rest}:
                return rest | {"content": after_files(saved_files(message), content)}
        return message

    return list(map(as_read, messages)) if isinstance(messages, list) else messages


def _saved_file(entry: object) -> Attachment:
    match entry:
        case {"name": str(name), "text": str(text)}:
            return Attachment(name, text)
    raise InputError('its "files" are not a list of objects with "name" and "text"')
