"""Rows from JSON: a value on each line, one list of rows, or indented objects in a run."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from beamchat.chat.batch.records import TOO_LONG, Record, WrittenNumber
from beamchat.chat.batch.source import MAX_ROW_CHARS, Line, whole_lines
from beamchat.chat.errors import InputError

MAX_NESTING = 100

_TOO_DEEP = f"The row is nested more than {MAX_NESTING} deep."
_STRUCTURE = re.compile(r'\\.?|["\[\]{},]')


def read_json_rows(pieces: Iterator[Line], *, by_line: bool) -> Iterator[Record]:
    """`by_line` is what the file's name promises; its content has the last word."""
    filled = (piece for piece in pieces if piece.text.strip())
    head = list(itertools.islice(filled, 1))
    if not head:
        return
    first = head[0].text.strip()
    is_list = first.startswith("[")
    if is_list and by_line and first.endswith("]") and head[0].text.endswith("\n"):
        head += itertools.islice(filled, 1)
        is_list = len(head) == 1  # else it is only the first row, and a bad one
    pieces = itertools.chain(head, pieces)
    spread = first == "{" or (not by_line and first.startswith("{") and first[-1] in ",[{")
    for number, text in _values(pieces, is_list) if is_list or spread else whole_lines(pieces):
        if text.strip():
            yield _record(number, text)


def _record(line: int, text: str) -> Record:
    if len(text) > MAX_ROW_CHARS:
        return Record.unreadable(line, text, TOO_LONG)
    try:
        value = _DECODER.decode(text)
        _check_nesting(value)
    except json.JSONDecodeError as error:
        return Record.unreadable(line, text, f"Not valid JSON: {error.msg.removesuffix(' at')}.")
    except InputError as error:
        return Record.unreadable(line, text, str(error))
    except RecursionError:
        return Record.unreadable(line, text, _TOO_DEEP)
    except ValueError:
        return Record.unreadable(line, text, "A number has too many digits.")
    if not isinstance(value, str | dict):
        return Record.unreadable(line, text, 'A row should be an object, as in {"prompt": "Hi"}.')
    return Record(line, {"prompt": value} if isinstance(value, str) else value)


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
        raise InputError(_TOO_DEEP)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_nesting(item, depth + 1)


def _values(pieces: Iterator[Line], in_list: bool) -> Iterator[Line]:
    """Cut out each row's text by its brackets, unparsed, so that a bad row spoils no other."""
    row_depth = int(in_list)
    depth = start_line = 0
    row = ""
    for number, text, is_mark in _tokens(pieces):
        mark = text if is_mark else None
        depth -= mark in ("]", "}")
        if depth < 0 or (depth < row_depth and mark not in ("[", "]") and text.strip()):
            raise InputError(f"Line {number} is not valid JSON: {text.strip()!r:.40} is astray.")
        between_rows = depth < row_depth or (depth == row_depth and mark == ",")
        if not between_rows and (row or text.strip()) and len(row) <= MAX_ROW_CHARS:
            start_line = start_line if row else number
            row += text
        if row and (between_rows or (depth == row_depth and mark in ("]", "}"))):
            yield Line(start_line, row)
            row = ""
        depth += mark in ("[", "{")
    if depth or row:
        raise InputError(
            f"The JSON is still open at its end, from line {max(start_line, 1)} on. "
            "The file is cut off, or a bracket or a quote is missing there."
        )


def _tokens(pieces: Iterator[Line]) -> Iterator[tuple[int, str, bool]]:
    """(line, text, is a mark): the brackets and commas outside strings, and all between them."""
    in_string = escaped = False
    for number, text in pieces:
        done = 0
        skip, escaped = int(escaped), False  # the last piece may have ended inside an escape
        for found in _STRUCTURE.finditer(text, skip):
            if found[0] == '"':
                in_string = not in_string
            elif found[0][0] == "\\":
                escaped = found[0] == "\\" and found.end() == len(text)
            elif not in_string:
                yield number, text[done : found.start()], False
                yield number, found[0], True
                done = found.end()
        yield number, text[done:], False
        in_string &= not text.endswith("\n")  # no string spans lines, so a lost quote ends here
