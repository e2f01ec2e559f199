"""Tells the input's format, and reads its records with the reader for it."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from beamchat.chat.batch.header import DELIMITERS
from beamchat.chat.batch.json_rows import read_json_rows
from beamchat.chat.batch.records import TOO_LONG, Record, fold
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.batch.source import MAX_ROW_CHARS, Line, Source, whole_lines
from beamchat.chat.batch.tables import EXCEL_HINT, SAMPLE_LINES, read_table
from beamchat.chat.errors import InputError, Notify, UsageError

TEXT_NAMES = ("prompt", "text")  # what a template may call a line of plain text

# Not .txt: Excel saves tab-separated tables under that name too.
_SUFFIXES = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json", ".csv": "csv", ".tsv": "tsv"}
_JSON_START = re.compile(r'\s*(\{\s*("|$)|\[\s*([{"]|$))')
_HEADER = re.compile(r'"?[\w-]*( [\w-]+)?"?([,;\t|]"?[^\W\d][\w-]*( [\w-]+)?"?)+\s*')


def read_records(
    source: Source, wanted: Sequence[str], settings: BatchSettings
) -> tuple[str, Iterator[Record]]:
    """The format and the rows. `wanted` names the columns that the user makes the prompt of."""
    pieces: Iterator[Line] = itertools.dropwhile(lambda p: not p.text.strip(), source.pieces())
    first = next(pieces, None)
    if first is None:
        raise InputError(f"There are no rows in {source.name}.")
    pieces = itertools.chain([first], pieces)
    format = (
        settings.format
        or _SUFFIXES.get(Path(source.name).suffix.lower())
        or _format_of(first.text, wanted, settings)
    )
    if format != "text" and first.text.startswith("```"):
        raise InputError(f"Line {first.number} is a Markdown fence. Remove the lines with ```.")
    if format == "json" and first.text.lstrip().startswith(("//", "/*", "#")):
        raise InputError(f"Line {first.number} is a comment, which JSON can't have. Remove it.")
    if format in ("csv", "tsv"):
        return format, read_table(whole_lines(pieces), wanted, settings, source.notify)
    if _has_table_flags(settings):
        raise UsageError(f"--delimiter and --header-line are for tables, and this is {format}.")
    if format != "text":
        return format, read_json_rows(pieces, by_line=format == "jsonl")
    if not _fits_text(wanted):
        raise UsageError("Plain text has no columns. In a template, a line is {text} or {prompt}.")
    return format, _text_records(whole_lines(pieces), wanted, source.notify)


def _format_of(first_line: str, wanted: Sequence[str], settings: BatchSettings) -> str:
    if _JSON_START.match(first_line):
        return "jsonl"
    is_header = _HEADER.fullmatch(first_line) or _names_columns(first_line, wanted)
    has_columns = settings.prompt_column or _has_table_flags(settings) or not _fits_text(wanted)
    return "csv" if is_header or has_columns or EXCEL_HINT.fullmatch(first_line) else "text"


def _names_columns(line: str, wanted: Sequence[str]) -> bool:
    names = {fold(name.strip('" \n')) for name in re.split(f"[{DELIMITERS}]", line)}
    return names >= set(map(fold, wanted or ["prompt"]))


def _has_table_flags(settings: BatchSettings) -> bool:
    return settings.delimiter is not None or settings.header_line is not None


def _fits_text(wanted: Sequence[str]) -> bool:
    return all(fold(name) in TEXT_NAMES for name in wanted)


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
