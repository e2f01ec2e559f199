"""The text of a Word document, by way of the HTML that mammoth makes of it."""

import io
import re
import zipfile

from beamchat.chat.errors import InputError, Notify
from beamchat.chat.prompt.documents.html import visible_text

WORD_SUFFIXES = (".docx", ".docm", ".dotx")
MAX_UNPACKED = 16 << 20  # mammoth needs some 50 times this in memory

_OLD_CONTAINER = b"\xd0\xcf\x11\xe0"  # of a .doc, and of any Office file with a password
_BACK_LINK = re.compile(r'<a href="#(?:foot|end)note-ref-[^"]*">↑</a>')


def is_word(content: bytes, suffix: str) -> bool:
    """A pipe or a download has no suffix, but an archive spells out the names of its parts."""
    return suffix in WORD_SUFFIXES or (content[:4] == b"PK\3\4" and b"word/document" in content)


def word_text(content: bytes, source: str, notify: Notify) -> str:
    import mammoth

    if content.startswith(_OLD_CONTAINER):
        if "EncryptedPackage".encode("utf-16-le") in content:
            raise InputError(f"{source} is encrypted. Save a copy without its password.")
        raise InputError(f"{source} is in Word's old format, .doc. Save it as .docx or PDF.")
    try:
        result = mammoth.convert_to_html(
            _text_parts(content, source),
            convert_image=lambda image: [],
            include_embedded_style_map=False,
        )
    except (InputError, MemoryError):
        raise
    except Exception as error:  # of many kinds, from the archive, the XML or the library
        raise InputError(f"{source} is damaged, or is not a .docx: {error!s:.200}.") from error
    if any("oMath" in warning.message for warning in result.messages):
        notify(f"{source} has equations, which are not read.")
    return visible_text(_BACK_LINK.sub("", result.value))


def _text_parts(content: bytes, source: str) -> io.BytesIO:
    """A copy of the archive with only its XML, so that all that can be unpacked is counted."""
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as archive, zipfile.ZipFile(copy, "w") as kept:
        parts = [part for part in archive.infolist() if part.filename.endswith((".xml", ".rels"))]
        if sum(part.file_size for part in parts) > MAX_UNPACKED:
            raise InputError(
                f"{source} unpacks to more than the limit of {MAX_UNPACKED >> 20} MB. "
                "Give a part of it."
            )
        for part in parts:
            with archive.open(part) as stream:
                xml = stream.read(part.file_size)
            # mammoth drops the value of a field, such as a date, but reads through a smart tag.
            kept.writestr(part.filename, re.sub(rb"(</?w:)fldSimple\b", rb"\1smartTag", xml))
    return copy
