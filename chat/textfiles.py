"""Small text files that users hand us: schemas, lists of choices, message lists, templates."""

import codecs
import json
from pathlib import Path
from typing import Any, BinaryIO

from beamchat.chat.errors import InputError

MAX_BYTES = 64 << 20

# UTF-32's marks come first: the little-endian one begins with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def marked_encoding(head: bytes) -> str | None:
    """The encoding that a byte order mark at the start of `head` announces."""
    return next((name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)


def decode_text(content: bytes, source: str) -> str:
    """Decode UTF-8, or what Windows saves: marked Unicode or Windows-1252. Lines end in LF."""
    plainly_utf8 = content.isascii() or not content.decode(errors="ignore").isascii()
    encoding = marked_encoding(content) or ("utf-8" if plainly_utf8 else "cp1252")
    try:
        # A last character that was cut in two, as `head -c` leaves it, is dropped.
        decoded = codecs.getincrementaldecoder(encoding)().decode(content, final=False)
    except UnicodeDecodeError as error:
        raise InputError(f"{source} is not text at byte {error.start}. Save it as UTF-8.") from None
    if "\0" in decoded:
        raise InputError(f"{source} is not text in an encoding that we know. Save it as UTF-8.")
    return decoded.replace("\r\n", "\n")


def read_stream(stream: BinaryIO, source: str) -> str:
    content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{source} is larger than the limit of {MAX_BYTES >> 20} MB.")
    return decode_text(content, source)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return read_stream(file, str(path))
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error


def read_json(path: Path) -> Any:
    content = read_text(path)
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error.msg} (line {error.lineno}).") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path} is nested too deeply, or has too long a number.") from error
