"""The input as a stream of records, whatever its format: text, JSON, or a table."""

import itertools
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any, cast

from beamchat.chat.batch.records import MAX_ROW_CHARS, TOO_LONG, Line, Record, WrittenNumber, fold
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.batch.table import DELIMITERS, EXCEL_HINT, SAMPLE_LINES, read_table
from beamchat.chat.errors import InputError, Notify, UsageError
from beamchat.chat.textfiles import decode

PIECE_CHARS = 65_536
MAX_NESTING = 100
TEXT_NAMES = ("prompt", "text")  # what a template may call a line of plain text

# Not .txt: Excel saves tab-separated tables under that name too.
_SUFFIXES = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json", ".csv": "csv", ".tsv": "tsv"}
_JSON_START = re.compile(r'\s*(\{\s*("|$)|\[\s*([{"]|$))')
_HEADER = re.compile(r'"?[\w-]*( [\w-]+)?"?([,;\t|]"?[^\W\d][\w-]*( [\w-]+)?"?)+\s*')
_JSON_TOKEN = re.compile(r'\\.?|[^\\"\[\]{},]+|.')  # an escape, a run of text, or a mark
_NOT_TEXT = {
    b"PK\x03\x04": "an Excel workbook or a ZIP archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"PAR1\x15": "a Parquet file",
    b"%PDF-": "a PDF file",
}
# Western words are mostly ASCII. Cyrillic, Greek or Chinese read as Windows-1252 are not.
_NOT_WESTERN = re.compile("[\xa1-\xff]{4}")


class InputFile:
    """A file or a pipe. Only a file can be read more than once."""

    def __init__(self, name: str, stream: BufferedReader, encoding: str | None, notify: Notify):
        self.name, self.stream, self.notify, self._encoding = name, stream, notify, encoding
        self._start = stream.tell() if stream.seekable() else None

    def pieces(self) -> Iterator[Line]:
        """The text from its start, a line at a time. A long line comes in several pieces."""
        number, stream, name = 1, self.stream, self.name
        try:
            if self._start is not None:
                stream.seek(self._start)
            for magic, kind in _NOT_TEXT.items():
                if stream.peek().startswith(magic):
                    raise InputError(f"{name} is {kind}, not text. Save it as CSV or JSONL.")
            for text in decode(
                stream, name, self._encoding, self.notify, line_chars=PIECE_CHARS, western_only=True
            ):
                yield Line(number, text)
                number += text.endswith("\n")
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
        try:
            stream = sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb"))
            if twice and not stream.seekable():
                pipe, stream = stream, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, stream)
                stream.seek(0)
        except OSError as error:
            raise InputError(f"Can't read {shown}: {error.strerror}.") from error
        yield InputFile(shown, cast(BufferedReader, stream), encoding, notify)


def read_records(
    source: InputFile, wanted: Sequence[str], settings: BatchSettings
) -> tuple[str, Iterator[Record]]:
    """The format and the rows. `wanted` names the columns that the user makes the prompt of."""
    pieces: Iterator[Line] = itertools.dropwhile(lambda p: not p.text.strip(), source.pieces())
    if (first := next(pieces, None)) is None:
        raise InputError(f"There are no rows in {source.name}.")
    pieces = itertools.chain([first], pieces)
    table_flags = settings.delimiter is not None or settings.header_line is not None
    fits_text = all(fold(name) in TEXT_NAMES for name in wanted)
    format = settings.format or _SUFFIXES.get(Path(source.name).suffix.lower())
    if not format:
        is_header = _HEADER.fullmatch(first.text) or _names_columns(first.text, wanted)
        needs_columns = settings.prompt_column or table_flags or not fits_text
        format = "csv" if is_header or needs_columns or EXCEL_HINT.fullmatch(first.text) else "text"
        format = "jsonl" if _JSON_START.match(first.text) else format
    if format != "text" and first.text.startswith("```"):
        raise InputError(f"Line {first.number} is a Markdown fence. Remove the lines with ```.")
    if format == "json" and first.text.lstrip().startswith(("//", "/*", "#")):
        raise InputError(f"Line {first.number} is a comment, which JSON can't have. Remove it.")
    if format in ("csv", "tsv"):
        return format, read_table(_whole_lines(pieces), wanted, settings, source.notify)
    if table_flags:
        raise UsageError(f"--delimiter and --header-line are for tables, and this is {format}.")
    if format != "text":
        rows = _json_rows(first, pieces, by_line=format == "jsonl")
        return format, (_json_record(*row) for row in rows if row.text.strip())
    if not fits_text:
        raise UsageError("Plain text has no columns. In a template, a line is {text} or {prompt}.")
    return format, _text_records(_whole_lines(pieces), wanted, source.notify)


def _whole_lines(pieces: Iterator[Line]) -> Iterator[Line]:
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


def _names_columns(line: str, wanted: Sequence[str]) -> bool:
    names = {fold(name.strip('" \n')) for name in re.split(f"[{DELIMITERS}]", line)}
    return names >= set(map(fold, wanted or ["prompt"]))


def _text_records(lines: Iterator[Line], wanted: Sequence[str], notify: Notify) -> Iterator[Record]:
    """A slow pipe can't wait for us to look ahead, so a header under a title only gets a notice."""
    for line in lines:
        if len(line.text) > MAX_ROW_CHARS:
            yield Record.unreadable(line.number, line.text, TOO_LONG)
        elif line.text.strip():
            if line.number <= SAMPLE_LINES and _names_columns(line.text, wanted):
                notify(
                    f"Each line is read as a prompt, but line {line.number} may name columns. "
                    "If this is a table, give --format csv."
                )
            yield Record(line.number, {"prompt": line.text.removesuffix("\n")})


def _json_rows(first: Line, pieces: Iterator[Line], by_line: bool) -> Iterator[Line]:
    """Each row's text. `by_line` is what the file's name promises; its content decides."""
    start = first.text.strip()
    is_list = start.startswith("[")
    if is_list and by_line and start.endswith("]") and first.text.endswith("\n"):
        head = list(itertools.islice((piece for piece in pieces if piece.text.strip()), 2))
        is_list = len(head) == 1  # else it is only the first row, and a bad one
        pieces = itertools.chain(head, pieces)
    indented = start == "{" or (not by_line and start.startswith("{") and start[-1] in ",[{")
    return _bracketed(pieces, int(is_list)) if is_list or indented else _whole_lines(pieces)


def _json_record(line: int, text: str) -> Record:
    if len(text) > MAX_ROW_CHARS:
        return Record.unreadable(line, text, TOO_LONG)
    try:
        value = _DECODER.decode(text)
        _check_nesting(value)
        if isinstance(value, str | dict):
            return Record(line, {"prompt": value} if isinstance(value, str) else value)
        problem = 'A row should be an object, as in {"prompt": "Hi"}.'
    except json.JSONDecodeError as error:
        problem = f"Not valid JSON: {error.msg.removesuffix(' at')}."
    except RecursionError:
        problem = f"The row is nested more than {MAX_NESTING} deep."
    except ValueError as error:
        problem = str(error) if isinstance(error, InputError) else "A number has too many digits."
    return Record.unreadable(line, text, problem)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise InputError(f"The key {key!r:.40} is there twice.")
        fields[key] = value
    return fields


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=WrittenNumber, parse_constant=WrittenNumber
)


def _check_nesting(value: Any, depth: int = 0) -> None:
    if depth > MAX_NESTING:
        raise RecursionError
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_nesting(item, depth + 1)


def _bracketed(pieces: Iterator[Line], row_depth: int) -> Iterator[Line]:
    """Cut out each row's text by its brackets, since a parser can't go on past a bad row."""
    depth = start_line = 0
    row, in_string, held = "", False, ""
    for number, piece in pieces:
        tokens = _JSON_TOKEN.findall(held + piece)
        held = tokens.pop() if tokens[-1:] == ["\\"] and not piece.endswith("\n") else ""
        for text in tokens:
            in_string ^= text == '"'
            mark = None if in_string else text
            depth -= mark in ("]", "}")
            if depth < 0 or (depth < row_depth and mark not in ("[", "]") and text.strip()):
                raise InputError(f"Line {number} is not valid JSON: {text!r:.40} is astray.")
            between_rows = depth < row_depth or (depth == row_depth and mark == ",")
            if not between_rows and (row or text.strip()) and len(row) <= MAX_ROW_CHARS:
                start_line = start_line if row else number
                row += text
            if row and (between_rows or (depth == row_depth and mark in ("]", "}"))):
                yield Line(start_line, row)
                row = ""
            depth += mark in ("[", "{")
        in_string &= not piece.endswith("\n")  # no string spans lines, so a lost quote ends here
    if depth or row:
        raise InputError(
            f"The JSON is still open at its end, from line {max(start_line, 1)} on. "
            "The file is cut off, or a bracket or a quote is missing there."
        )
