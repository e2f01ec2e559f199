"""The input as a stream of records, whatever its format: text, JSON or a table, perhaps gzipped."""

import gzip
import itertools
import os
import re
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Any

from beamchat.chat.batch.read.csv_rows import DELIMITERS, EXCEL_HINT, read_csv_rows
from beamchat.chat.batch.read.json_rows import read_json_rows
from beamchat.chat.batch.read.odd_rows import noting_odd_rows
from beamchat.chat.batch.read.packed import Gunzipped
from beamchat.chat.batch.read.table import SAMPLE_LINES, is_header
from beamchat.chat.batch.records import MAX_ROW_CHARS, TOO_LONG, Line, Record, fold, whole_lines
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.errors import InputError, MissingExtra, Notify, UsageError
from beamchat.chat.textfiles import decode
from beamchat.models.errors import require_package

PIECE_CHARS = 65_536
TEXT_NAMES = ("prompt", "text")  # what a template may call a line of plain text

# Not .txt: Excel saves tab-separated tables under that name too.
_SUFFIXES = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json", ".csv": "csv", ".tsv": "tsv"}
_JSON_START = re.compile(r'\s*(\{\s*("|$)|\[\s*([{"]|$))')
_HEADER = re.compile(r'"?[\w-]*( [\w-]+)?"?([,;\t|]"?[^\W\d][\w-]*( [\w-]+)?"?)+\s*')
_NOT_TEXT = {
    b"\xd0\xcf\x11\xe0": "an Excel workbook in the old format, or with a password",
    b"%PDF-": "a PDF file",
}
_TYPED = {b"PK\x03\x04": "xlsx", b"PAR1\x15": "parquet"}
_ENCRYPTED_PARQUET = re.compile(rb"PARE\x15|PAR[1E]..\0\0", re.DOTALL)
_GZIP = b"\x1f\x8b"


@dataclass
class InputFile:
    """A file or a pipe. Only a file can be read more than once."""

    name: str
    stream: BufferedReader
    encoding: str | None
    notify: Notify
    if_not_unicode: Notify | None = None  # takes that one notice, in the place of `notify`

    def __post_init__(self) -> None:
        self._start = self.stream.tell() if self.stream.seekable() else None

    def rewound(self) -> BufferedReader:
        if self._start is not None:
            self.stream.seek(self._start)
        return self.stream

    def pieces(self) -> Iterator[Line]:
        """The text from its start, a line at a time. A long line comes in several pieces."""
        number, name, notify = 1, self.name, self.if_not_unicode or self.notify
        with _reading(name):
            stream = self.rewound()
            for magic, kind in _NOT_TEXT.items():
                if stream.peek().startswith(magic):
                    raise InputError(f"{name} is {kind}, not text. Save it as CSV or .xlsx.")
            for text in decode(
                stream, name, self.encoding, notify, line_chars=PIECE_CHARS, western_only=True
            ):
                yield Line(number, text)
                number += text.endswith("\n")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name} is a gzip file that is damaged or cut off: {error}.") from error
    except OSError as error:
        raise InputError(f"Can't read {name}: {error.strerror}.") from error


@contextmanager
def open_source(
    name: str, encoding: str | None, notify: Notify, *, twice: bool = False
) -> Iterator[InputFile]:
    """Open a path, or stdin for "-". With `twice`, a pipe is first copied to a scratch file."""
    if name == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("Nothing is piped in. Give a file, or pipe the prompts in.")
    shown = "the piped input" if name == "-" else name
    with ExitStack() as stack:
        with _reading(shown):
            stream: Any = (
                sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb"))
            )
            with suppress(OSError):  # Windows says that a pipe can seek
                if stat.S_ISFIFO(os.fstat(stream.fileno()).st_mode):
                    stream.seekable = lambda: False
            if not stream.seekable() and (twice or stream.peek().startswith((_GZIP, *_TYPED))):
                pipe, stream = stream, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, stream)
                stream.seek(0)
            if stream.peek().startswith(_GZIP):
                stream = BufferedReader(Gunzipped(stream, shown))
        yield InputFile(shown, stream, encoding, notify)


def typed_format(source: InputFile) -> str | None:
    """That of a workbook or of Parquet. None for text."""
    with _reading(source.name):
        start = source.rewound().peek()
    return next((format for magic, format in _TYPED.items() if start.startswith(magic)), None)


def read_records(source: InputFile, settings: BatchSettings) -> tuple[str, Iterator[Record]]:
    """The format and the rows."""
    typed = typed_format(source)
    if settings.format in _TYPED.values():
        typed = settings.format
    if not typed and _ENCRYPTED_PARQUET.match(source.stream.peek()):
        raise InputError(f"{source.name} is a Parquet file that is encrypted.")
    _refuse_flags(typed, settings)
    # Imported late, since their libraries are slow to load.
    if typed == "xlsx":
        from beamchat.chat.batch.read.workbook import read_workbook

        records = read_workbook(source.stream, source.name, settings, source.notify)
        return typed, noting_odd_rows(records, source.notify)
    if typed == "parquet":
        require_package("pyarrow", "Reading Parquet", MissingExtra)
        from beamchat.chat.batch.read.parquet import ParquetInput

        return typed, ParquetInput(source.stream, source.name).records()
    return _read_text(source, settings)


def _refuse_flags(typed: str | None, settings: BatchSettings) -> None:
    unfit = {
        "--sheet": settings.sheet is not None and typed != "xlsx",
        "--header-line": settings.header_line is not None and typed == "parquet",
        "--delimiter": settings.delimiter and typed,
        "--encoding": settings.encoding and typed,
        f"--format {settings.format}": settings.format not in (None, typed) and typed,
    }
    for flag in filter(unfit.get, unfit):
        raise UsageError(f"{flag} does not apply to this input, which is {typed or 'text'}.")


def _read_text(source: InputFile, settings: BatchSettings) -> tuple[str, Iterator[Record]]:
    pieces: Iterator[Line] = itertools.dropwhile(lambda p: not p.text.strip(), source.pieces())
    if (first := next(pieces, None)) is None:
        raise InputError(f"There are no rows in {source.name}.")
    pieces = itertools.chain([first], pieces)
    table_flags = settings.delimiter is not None or settings.header_line is not None
    fits_text = all(fold(name) in TEXT_NAMES for name in settings.named_columns)
    format = settings.format or _SUFFIXES.get(Path(source.name.lower().removesuffix(".gz")).suffix)
    if not format:
        has_header = _HEADER.fullmatch(first.text) or _names_columns(first.text, settings)
        needs_columns = settings.prompt_column or table_flags or not fits_text
        format = (
            "csv" if has_header or needs_columns or EXCEL_HINT.fullmatch(first.text) else "text"
        )
        format = "jsonl" if _JSON_START.match(first.text) else format
    if format != "text" and first.text.startswith("```"):
        raise InputError(f"Line {first.number} is a Markdown fence. Remove the lines with ```.")
    if format == "json" and first.text.lstrip().startswith(("//", "/*", "#")):
        raise InputError(f"Line {first.number} is a comment, which JSON can't have. Remove it.")
    if format in ("csv", "tsv"):
        records = read_csv_rows(whole_lines(pieces), settings, source.notify)
        return format, noting_odd_rows(records, source.notify)
    if table_flags:
        raise UsageError(f"--delimiter and --header-line are for tables, and this is {format}.")
    if format != "text":
        return format, read_json_rows(first, pieces, by_line=format == "jsonl")
    if not fits_text:
        raise UsageError("Plain text has no columns. In a template, a line is {text} or {prompt}.")
    return format, _text_records(whole_lines(pieces), settings, source.notify)


def _names_columns(line: str, settings: BatchSettings) -> bool:
    names = [name.strip('" \n') for name in re.split(f"[{DELIMITERS}]", line)]
    return is_header(names, settings)


def _text_records(
    lines: Iterator[Line], settings: BatchSettings, notify: Notify
) -> Iterator[Record]:
    """A slow pipe can't wait for us to look ahead, so a header under a title only gets a notice."""
    for line in lines:
        if len(line.text) > MAX_ROW_CHARS:
            yield Record.unreadable(line.number, line.text, TOO_LONG)
        elif line.text.strip():
            if line.number <= SAMPLE_LINES and _names_columns(line.text, settings):
                notify(
                    f"Each line is read as a prompt, but line {line.number} may name columns. "
                    "If this is a table, give --format csv."
                )
            yield Record(line.number, {"prompt": line.text.removesuffix("\n")})
