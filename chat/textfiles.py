"""Users' bytes as text: pipes, files of rows, schemas, lists of choices, templates."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from beamchat.chat.errors import InputError, Notify

MAX_BYTES = 64 << 20
# What to do about another encoding. The flag is about the input, and reaches no file beside it.
GIVE_ENCODING, SAVE_AS_UTF8 = "give --encoding", "save it as UTF-8"

# Bytes that don't decode stay in the text as lone surrogates, so that they spoil only their line.
UNDECODED = re.compile("[\ud800-\udfff]")
_MARK = "beamchat.undecoded"
codecs.register_error(_MARK, lambda error: ("\udcff", error.end))

# A stream's start settles only these. The rest are told apart line by line: a file may be ASCII
# for pages, and chardet takes a whole file of UTF-8 for Windows-1252 if one byte is damaged.
_WIDE = ("utf-16", "utf-16-le", "utf-16-be", "utf-32")
_ENCODINGS = (*_WIDE, "ascii", "utf-8", "cp1252")
# Western words are mostly ASCII. Cyrillic, Greek or Chinese read as Windows-1252 are not.
_NOT_WESTERN = re.compile("[\xa1-\xff]{4}")


class _BorrowingReader(io.TextIOWrapper):
    def close(self) -> None:
        """Leave the stream open for its owner."""


def decode(
    stream: BinaryIO,
    source: str,
    encoding: str | None = None,
    notify: Notify | None = None,
    *,
    line_chars: int | None = None,
    western_only: bool = False,
    remedy: str = GIVE_ENCODING,
) -> Iterator[str]:
    """The text of a buffered stream, whole or, with `line_chars`, as each line arrives.

    Lines end in LF, and a longer one comes in pieces. Without an `encoding`, what is not Unicode
    is read as Windows-1252; with `western_only`, just where it then looks like a Western language.
    """
    import chardet  # takes longer than --help may

    head = stream.peek(1024)[:1024]  # type: ignore[attr-defined]
    sample = head[: len(head) // 2 * 2] * 4  # chardet wants more than a short first line
    found = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    known = encoding or (found if found in _WIDE else None)
    if not known and head.count(0) > max(1, len(head) // 32):
        raise InputError(f"{source} doesn't look like text. If it is, {remedy}.")
    errors = _MARK if known else "surrogateescape"
    reader = _BorrowingReader(stream, known or "utf-8", errors, None if line_chars else "")
    try:
        while text := reader.readline(line_chars) if line_chars else reader.read():
            text = text.removeprefix("\ufeff")  # joined files have a mark at each seam
            if not known and not text.isascii() and UNDECODED.sub("", text).isascii():
                western = text.encode(errors=errors).decode("cp1252", _MARK)
                if not (
                    UNDECODED.search(western) or (western_only and _NOT_WESTERN.search(western))
                ):
                    text = western
                    if notify:
                        notify(guess_notice(source, remedy))
                    notify = None
            yield text.replace("\r\n", "\n")
    except UnicodeError as error:  # UTF-16 and UTF-32 insist on their mark
        raise InputError(f"Can't decode {source}: {error}. Check --encoding.") from error


def guess_notice(source: str, remedy: str) -> str:
    return f"Reading {source} as Windows-1252. If it isn't, {remedy}."


def encoding_name(value: Any) -> str:
    """The value of --encoding, checked."""
    try:
        "".encode(value)  # unlike a look-up, this refuses codecs such as base64
        return codecs.lookup(value).name
    except (LookupError, TypeError, ValueError):
        raise ValueError("an encoding, such as utf-8, cp1252 or shift_jis") from None


def decode_text(
    content: bytes,
    source: str,
    encoding: str | None = None,
    notify: Notify | None = None,
    remedy: str = GIVE_ENCODING,
) -> str:
    """All of `content`, less a last character that was cut in two, as `head -c` leaves it."""
    stream = io.BufferedReader(io.BytesIO(content))
    text = "".join(decode(stream, source, encoding, notify, remedy=remedy))
    ending, cut = re.subn(rf"{UNDECODED.pattern}+\Z", "", text[-3:])
    text = text[:-3] + ending
    if bad := re.search("[\0\ud800-\udfff]", text):
        byte = len(text[: bad.start()].encode(encoding or "utf-8"))
        raise InputError(f"{source} is not text at byte {byte}. Save it as UTF-8.")
    if cut and notify:
        notify(f"The end of {source} is a stray byte or a cut-off character. It is left out.")
    return text


def read_stream(
    stream: BinaryIO, source: str, encoding: str | None = None, notify: Notify | None = None
) -> str:
    return decode_text(_within_limit(stream.read(MAX_BYTES + 1), source), source, encoding, notify)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:  # ValueError: a character that no path can have
        raise InputError(f"Can't read {path}: {getattr(error, 'strerror', error)}.") from error
    return _within_limit(content, str(path))


def read_text(path: Path, notify: Notify | None = None) -> str:
    return decode_text(read_bytes(path), str(path), None, notify, SAVE_AS_UTF8)


def read_json(path: Path, notify: Notify | None = None) -> Any:
    content = read_text(path, notify)
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error.msg} (line {error.lineno}).") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path} is nested too deeply, or has too long a number.") from error


def _within_limit(content: bytes, source: str) -> bytes:
    if len(content) > MAX_BYTES:
        raise InputError(f"{source} is larger than the limit of {MAX_BYTES >> 20} MB.")
    return content
