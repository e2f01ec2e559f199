"""Rows from JSON: one to a line, in a list, or indented."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from beamchat.chat.batch.records import (
    MAX_ROW_CHARS,
    TOO_LONG,
    Line,
    Record,
    WrittenNumber,
    whole_lines,
)
from beamchat.chat.errors import InputError

MAX_NESTING = 100

_JSON_TOKEN = re.compile(r'\\.?|[^\\"\[\]{},]+|.')  # an escape, a run of text, or a mark


def read_json_rows(first: Line, pieces: Iterator[Line], by_line: bool) -> Iterator[Record]:
    return (_json_record(*row) for row in _json_rows(first, pieces, by_line) if row.text.strip())


def _json_rows(first: Line, pieces: Iterator[Line], by_line: bool) -> Iterator[Line]:
    """Each row's text. `by_line` is what the file's name promises; its content decides."""
    start = first.text.strip()
    is_list = start.startswith("[")
    if is_list and by_line and start.endswith("]") and first.text.endswith("\n"):
        head = list(itertools.islice((piece for piece in pieces if piece.text.strip()), 2))
        is_list = len(head) == 1  # else it is only the first row, and a bad one
        pieces = itertools.chain(head, pieces)
    indented = start == "{" or (not by_line and start.startswith("{") and start[-1] in ",[{")
    return _bracketed(pieces, int(is_list)) if is_list or indented else whole_lines(pieces)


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
