"""The input as a stream of text, whatever its encoding and line ends."""

import codecs
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, cast

from beamchat.chat.errors import InputError, Notify, UsageError
from beamchat.chat.textfiles import decode

MAX_ROW_CHARS = 4_000_000  # about a million tokens
PIECE_CHARS = 65_536


# Bytes that don't decode stay in the text as lone surrogates, so that they spoil only their row.
UNDECODED = re.compile("[\ud800-\udfff]")
_MARK_UNDECODED = "beamchat.undecoded"
codecs.register_error(_MARK_UNDECODED, lambda error: ("\udcff", cast(UnicodeError, error).end))  # type: ignore[attr-defined]

_NOT_TEXT = {
    b"PK\x03\x04": "an Excel workbook or a ZIP archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"PAR1\x15": "a Parquet file",
    b"%PDF-": "a PDF file",
}
# Western words are mostly ASCII. Cyrillic, Greek or Chinese read as Windows-1252 are not.
_NOT_WESTERN = re.compile("[\xa1-\xff]{4}")


class Line(NamedTuple):
    number: int  # from 1
    text: str  # with its line end, which is always LF


@dataclass
class Source:
    """A file or a pipe. Only a file can be read more than once."""

    name: str
    stream: io.BufferedReader
    encoding: str | None
    notify: Notify

    def __post_init__(self) -> None:
        self._start = self.stream.tell() if self.rereadable else 0

    @property
    def rereadable(self) -> bool:
        return self.stream.seekable()

    def is_same_file(self, other: os.stat_result) -> bool:
        return self.rereadable and os.path.samestat(os.fstat(self.stream.fileno()), other)

    def pieces(self) -> Iterator[Line]:
        """The text from its start, a line at a time. A long line comes in several pieces."""
        if self.rereadable:
            self.stream.seek(self._start)
        number = 1
        try:
            for text in self._decoded():
                yield Line(number, text)
                number += text.endswith("\n")
        except OSError as error:
            raise InputError(f"Can't read {self.name}: {error.strerror}.") from error

    def _decoded(self) -> Iterator[str]:
        head = self.stream.peek(1024)[:1024]
        for magic, kind in _NOT_TEXT.items():
            if head.startswith(magic):
                raise InputError(f"{self.name} is {kind}, not text. Save it as CSV or JSONL.")
        return decode(
            self.stream,
            self.name,
            self.encoding,
            self.notify,
            line_chars=PIECE_CHARS,
            western_only=True,
        )


@contextmanager
def open_source(
    name: str, encoding: str | None, notify: Notify, *, twice: bool = False
) -> Iterator[Source]:
    """Open a path, or stdin for "-". With `twice`, a pipe is first copied to a scratch file."""
    if name == "-" and sys.stdin.isatty():
        raise UsageError("Nothing is piped in. Give a file, or pipe the prompts in.")
    shown = "the piped input" if name == "-" else name
    with ExitStack() as stack:
        try:
            stream = sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb"))
            if twice and not stream.seekable():
                pipe, stream = stream, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, stream)
                stream.seek(0)
        except OSError as error:
            raise InputError(f"Can't read {shown}: {error.strerror}.") from error
        yield Source(shown, cast(io.BufferedReader, stream), encoding, notify)


def whole_lines(pieces: Iterator[Line]) -> Iterator[Line]:
    """Join the pieces of each line. One over MAX_ROW_CHARS is cut a little past that."""
    number, text = 0, ""
    for number, piece in pieces:
        if len(text) <= MAX_ROW_CHARS:
            text += piece
        if piece.endswith("\n"):
            yield Line(number, text)
            text = ""
    if text:
        yield Line(number, text)
