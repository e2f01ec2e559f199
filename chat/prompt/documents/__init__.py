"""Reads a file for the model: text and code as they are, and the text of PDF, Word and HTML."""

from itertools import accumulate
from pathlib import Path

from beamchat.chat.errors import InputError, MissingExtra, Notify
from beamchat.chat.prompt.attachments import Attachment
from beamchat.chat.prompt.documents.html import declared_encoding, visible_text
from beamchat.chat.prompt.documents.word import is_word, word_text
from beamchat.chat.textfiles import decode_text, read_bytes
from beamchat.models.tokenizer.tokenizer import well_formed

MAX_PAGES = 5000  # the limits on time and size bound the work; this one refuses sooner
HTML_SUFFIXES = (".html", ".htm", ".xhtml")
# Documents that have no reader here, and what their programs can save that has one.
SAVE_AS = {
    **dict.fromkeys((".doc", ".odt", ".pages", ".wpd"), ".docx or PDF"),
    **dict.fromkeys((".ppt", ".pptx", ".odp", ".epub", ".mobi", ".djvu", ".xps", ".msg"), "PDF"),
    **dict.fromkeys((".xls", ".xlsx", ".xlsm", ".xlsb", ".ods", ".numbers"), "CSV"),
}


def read_document(
    path: Path, name: str, encoding: str | None, notify: Notify, *, markup: bool = False
) -> Attachment:
    """With `markup`, HTML is read as the code that it is, and not as a browser shows it."""
    content, source, suffix = read_bytes(path), str(path), path.suffix.lower()
    if not content:
        return Attachment(name, "")
    if content.startswith(b"%PDF-") or suffix == ".pdf":
        return _paged(name, _pdf_pages(content, source, notify))
    if is_word(content, suffix):
        return Attachment(name, word_text(content, source, notify))
    is_html = suffix in HTML_SUFFIXES
    if is_html and not encoding:
        encoding = declared_encoding(content)
    try:
        text = well_formed(decode_text(content, source, encoding, notify)).rstrip()
    except InputError as error:
        cause = str(error)
        if suffix in SAVE_AS:
            cause = f"{source} is a {suffix} file. Save it as {SAVE_AS[suffix]}."
        raise InputError(
            f"{cause}\nOnly plain text, code, HTML, PDF and Word's .docx can be read."
        ) from error
    if is_html and text and not markup:
        return Attachment(name, visible_text(text))
    stripped = text.lstrip("\n")
    return Attachment(name, stripped, line=1 + len(text) - len(stripped))


def _pdf_pages(content: bytes, source: str, notify: Notify) -> list[str]:
    try:
        import pypdf  # noqa: F401

        from beamchat.chat.prompt.documents.pdf.text import pdf_pages
    except ImportError:
        raise MissingExtra(f'Reading {source} needs pypdf: pip install "beamchat[pdf]".') from None
    return pdf_pages(content, source, MAX_PAGES, notify)


def _paged(name: str, pages: list[str]) -> Attachment:
    texts = {number: well_formed(page) for number, page in enumerate(pages, 1) if page}
    offsets = accumulate((len(text) + 2 for text in texts.values()), initial=0)
    starts = tuple(zip(offsets, texts, strict=False))
    return Attachment(name, "\n\n".join(texts.values()), line=None, pages=starts)
