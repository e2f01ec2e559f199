"""Reads a file for the model: text and code as they are, and a PDF by pypdf."""

from collections.abc import Iterable
from pathlib import Path

from beamchat.chat.errors import InputError, Notify
from beamchat.chat.prompt.attachments import Attachment
from beamchat.chat.prompt.limits import MAX_PROMPT_BYTES
from beamchat.chat.textfiles import decode_text, read_bytes
from beamchat.models.tokenizer.tokenizer import well_formed

MAX_PAGES = 500  # more than any context holds, and slow to find that out


def read_attachments(
    paths: Iterable[Path], encoding: str | None, notify: Notify
) -> list[Attachment]:
    """Empty files are left out, as a pattern finds them among others; but not all may be."""
    files = [_attachment(path, encoding, notify) for path in paths]
    empty = [f"{file.name} is empty." for file in files if not file.text]
    if files and len(empty) == len(files):
        raise InputError(" ".join(empty))
    for line in empty:
        notify(f"{line} It is left out.")
    return [file for file in files if file.text]


def _attachment(path: Path, encoding: str | None, notify: Notify) -> Attachment:
    content = read_bytes(path)
    if content.startswith(b"%PDF-") or path.suffix.lower() == ".pdf":
        text = _pdf_text(content, str(path), notify)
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
    # The folders of a short path tell src/a.py from old/a.py; those of a long one tell nothing.
    name = path.name if path.is_absolute() or ".." in path.parts else path.as_posix()
    return Attachment(well_formed(name), well_formed(text).rstrip().lstrip("\n"))


def _pdf_text(content: bytes, source: str, notify: Notify) -> str:
    try:
        import pypdf  # noqa: F401

        from beamchat.chat.prompt.pdf.text import pdf_text
    except ImportError:
        raise InputError(f"Reading {source} needs pypdf: pip install 'beamchat[pdf]'.") from None
    return pdf_text(content, source, MAX_PAGES, notify)
