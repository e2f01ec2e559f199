"""How a row and its outcome are written, as JSONL or CSV, and recognised again when resuming.

An entry is a row's `start`, which depends on the input alone, and then its `end`. People edit
outputs, so reading one back allows for other line ends, blank lines and added notes.
"""

import codecs
import csv
import hashlib
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from beamchat.chat.batch.read.table import UNNAMED
from beamchat.chat.batch.records import as_text, fold, to_json
from beamchat.chat.batch.row import Row
from beamchat.chat.batch.verb import Outcome, Values, Verb
from beamchat.chat.display.sources import citations
from beamchat.chat.errors import BeamchatError
from beamchat.chat.openai.replies import chat_completion
from beamchat.chat.results import Result, Source
from beamchat.chat.textfiles import UNDECODED

_KEYS = {"id", "input", "answer", "answers", "usage", "error", "custom_id", "response"}
_OF_A_VOTE = ("agreement", "conclusion")
_CAME_WITH = {"think": ("reasoning",), "vote": _OF_A_VOTE}  # an answer's fields, by their option
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_SCORE = re.compile(r"-?\d+\.\d{4}")
_NUMBER = re.compile(r"\s*[+-][0-9]+([.,][0-9]+)*([eE][+-]?[0-9]+)?%?\s*")


@dataclass(frozen=True)
class Entry:
    """A row of an output, read back."""

    written: bytes  # with any blank lines before it; the file's last may lack its line end
    failed: bool  # and no one has filled in an answer since
    annotated: bool  # it has cells or keys that are not ours
    values: Values  # of the verb's columns, or of the answer's
    cells: Sequence[str] = ()


def describe_failure(row: Row, error: BeamchatError) -> str:
    return f"line {row.record.line}: {error}"


def encode(text: str) -> bytes:
    return UNDECODED.sub("\ufffd", text).encode()


def added_columns(verb: Verb, answers: int, votes: bool) -> list[str]:
    """What a table has after the input's columns. `answers` counts the runners-up too."""
    if verb.columns:
        return [*verb.columns, "error"]
    each = ["answer", *["source"] * verb.cites, *(_OF_A_VOTE if votes else ()), "score"]
    further = (f"{name}_{rank}" for rank in range(2, answers + 1) for name in each)
    return [*each, "finish_reason", "error", *further]


def answer_values(answers: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    values = {"finish_reason": answers[0]["finish_reason"]} if answers else {}
    for rank, answer in enumerate(answers, 1):
        suffix = f"_{rank}" if rank > 1 else ""
        text = _with_calls(answer["text"], answer.get("tool_calls", ()))
        values |= {f"answer{suffix}": text, f"score{suffix}": answer["score"]}
        values |= {name + suffix: answer.get(name) for name in _OF_A_VOTE}
        for source in answer.get("sources", [])[:1]:
            values[f"source{suffix}"] = "\n".join(citations(Source(**source), answer["text"]))
    return values


def _with_calls(text: str, calls: Iterable[object]) -> str:
    """A table's cell has each call as a line of JSON, after the text."""
    return "\n".join(filter(None, [text, *map(to_json, calls)]))


def header_of(columns: Sequence[str], added: Sequence[str]) -> list[str]:
    """An input column that is named like an added one gets a prefix."""
    ours, taken = set(map(fold, added)), {fold(name) for name in (*columns, *added)}
    names = []
    for name in columns:
        if fold(name) in ours:
            while fold(name) in taken:
                name = f"input_{name}"
        names.append(name)
    return [*names, *added]


class JsonLines:
    header, line_end = b"", b"\n"

    def __init__(self, verb: Verb, openai: bool = True) -> None:
        """Without `openai`, a request of that API is written like any other row."""
        self._verb, self._openai = verb, openai

    def start(self, row: Row) -> bytes:
        return encode(to_json(self._identity(row)).removesuffix("}") + ", ")

    def end(self, row: Row, outcome: Outcome, model: str) -> bytes:
        return encode(to_json(self._outcome(row, outcome, model)).removeprefix("{") + "\n")

    def read_header(self, lines: Iterable[bytes]) -> bytes | None:
        return b""

    def entries(self, lines: Iterable[bytes]) -> Iterator[Entry]:
        """The whole entries, up to the first that is torn or damaged."""
        blank = b""
        with suppress(ValueError, RecursionError, AttributeError):
            for line in lines:
                if line.strip():
                    yield self._entry(blank + line, json.loads(line))
                blank = b"" if line.strip() else blank + line

    def may_be_torn(self, tail: bytes) -> bool:
        """Whether these bytes could be the start of an entry, rather than a spoilt one."""
        return b'{"id": '.startswith(tail[:7]) and not re.search(rb'\n|"error": null}\s*\Z', tail)

    def is_for(self, entry: Entry, row: Row) -> bool:
        if entry.written.removeprefix(codecs.BOM_UTF8).lstrip().startswith(self.start(row)):
            return True
        record, stored = row.record, json.loads(entry.written).get("input")
        if not isinstance(stored, dict) or not _same_names(list(stored), list(record.fields)):
            return False
        is_revised = bool(record.former) or list(stored) != list(record.fields)
        return is_revised and all(
            value in (json.loads(encode(to_json(each))) for each in record.readings(name))
            for name, value in zip(record.fields, stored.values(), strict=True)
        )

    def _entry(self, written: bytes, fields: dict[str, Any]) -> Entry:
        verb = self._verb
        held = (fields.get(verb.key) or {}) if verb.key else fields
        values = {name: held.get(name) for name in verb.columns or ["answer"]}
        match fields:
            case {"answer": str(text), "answers": [{"tool_calls": list(calls)}, *_]}:
                values["answer"] = _with_calls(text, calls)
        failed = fields.get("error") is not None and not any(values.values())
        notes = fields.keys() - _KEYS - {verb.key, *verb.columns}
        return Entry(written, failed, bool(notes), values)

    def _identity(self, row: Row) -> dict[str, Any]:
        given = row.record.excerpt if row.record.problem else row.record.fields
        if not (row.openai and self._openai):
            return {"id": row.id, "input": given}
        # That API's lines leave the request out, so the id is its digest, which resuming checks.
        digest = hashlib.sha256(to_json(given).encode(errors="replace")).hexdigest()[:32]
        custom_id = row.id if "custom_id" in row.record.fields else None
        return {"id": f"batch_req_{digest}", "custom_id": custom_id}

    def _outcome(self, row: Row, outcome: Outcome, model: str) -> dict[str, Any]:
        verb, openai = self._verb, row.openai and self._openai
        if isinstance(outcome, BeamchatError):
            error = describe_failure(row, outcome)
            if verb.columns:
                return dict.fromkeys([verb.key] if verb.key else verb.columns) | {"error": error}
            if openai:
                return {"response": None, "error": {"code": "invalid_request", "message": error}}
            return {"answer": None, "answers": [], "usage": None, "error": error}
        if not isinstance(outcome, Result):
            return {**({verb.key: outcome} if verb.key else outcome), "error": None}
        if openai:
            digest = self._identity(row)["id"].removeprefix("batch_req_")
            body = chat_completion(digest, model, outcome)
            response = {"status_code": 200, "request_id": f"req_{digest}", "body": body}
            return {"response": response, "error": None}
        newer = {name for option in row.younger for name in _CAME_WITH.get(option, ())}
        answers = [
            {name: value for name, value in answer.to_dict().items() if name not in newer}
            for answer in outcome.answers
        ]
        return {
            "answer": outcome.answers[0].text,
            "answers": answers,
            # Without reused_tokens, which depends on what ran before the row.
            "usage": {n: getattr(outcome.usage, n) for n in ("prompt_tokens", "completion_tokens")},
            "error": None,
        }


class Csv:
    """As Excel wants it: a byte order mark, CRLF, and no cell that it would run as a formula."""

    line_end = b"\r\n"

    def __init__(
        self, columns: Sequence[str], verb: Verb, answers: int = 1, votes: bool = False
    ) -> None:
        self._columns, self._added = columns, added_columns(verb, answers, votes)
        self._per_rank = 2 + verb.cites + len(_OF_A_VOTE) * votes
        self._answering = verb.columns or ["answer"]  # someone who fills these in mends a failure
        self._has_ranks = not verb.columns and answers > 1
        self._is_plain = not verb.columns and answers == 1
        self.header = encode("\ufeff") + _cells(header_of(columns, self._added))

    def start(self, row: Row) -> bytes:
        values = [as_text(row.record.fields.get(name)) for name in self._columns]
        return _cells([*values, ""]).removesuffix(b"\r\n") if values else b""

    def end(self, row: Row, outcome: Outcome, model: str) -> bytes:
        if isinstance(outcome, BeamchatError):
            excerpt = f" It reads: {row.record.excerpt}" if row.record.excerpt else ""
            outcome = {"error": describe_failure(row, outcome) + excerpt}
        elif isinstance(outcome, Result):
            values = answer_values([answer.to_dict() for answer in outcome.answers])
            outcome = {k: f"{v:.4f}" if isinstance(v, float) else v for k, v in values.items()}
        return _cells(as_text(outcome.get(name)) for name in self._added)

    def read_header(self, lines: Iterable[bytes]) -> bytes | None:
        """The header as written, if it begins with our columns."""
        ours = _parsed(self.header)
        written, names = next(_csv_rows(lines), (b"", []))
        is_ours = _same_names(names[: len(ours)], ours) and written.endswith(b"\n")
        return written if is_ours else None

    def entries(self, lines: Iterable[bytes]) -> Iterator[Entry]:
        """The whole entries, up to the first that is torn or damaged."""
        for written, cells in _csv_rows(lines):
            own = cells[len(self._columns) :]
            values = {name: _unguarded(cell) for name, cell in zip(self._added, own, strict=False)}
            answered, notes = any(map(values.get, self._answering)), own[len(self._added) :]
            if written.endswith(b"\n") or self._is_complete(own, answered):
                failed = bool(values.get("error") and not answered)
                yield Entry(written, failed, any(notes), values, cells)

    def _is_complete(self, own: Sequence[str], answered: bool) -> bool:
        """Whether a row that has no line end has all of our last cell."""
        if len(own) != len(self._added):
            return len(own) > len(self._added)
        if self._has_ranks:
            return not any(own[-self._per_rank :]) or bool(_SCORE.fullmatch(own[-1]))
        # An error's text may have been cut anywhere; after an answer, that cell is empty.
        return answered or any(own[:-1])

    def may_be_torn(self, tail: bytes) -> bool:
        """Whether these bytes could be the start of an entry, rather than a spoilt one."""
        if self._is_plain:
            return not re.search(rb"\.\d{4},(stop|length|tool_calls),(\r?\n|\Z)", tail)
        if b"\n" not in tail:
            return True
        # It must break off in a quoted cell, and no stray quote must have swallowed a row's end.
        closed, cells = next(_csv_rows(io.BytesIO(tail + b'"')), (b"", []))
        if not closed:  # the cut came just after a quote
            closed, cells = next(_csv_rows(io.BytesIO(tail)), (b"", []))
        if len(closed) < len(tail):
            return False
        commas = len(self._columns) + len(self._added) - 1  # in a whole row
        left = commas + 1 - len(cells)  # in the rest of this one
        return not any(
            re.search(r"(,|\.\d{4})\r?$", line)
            and line.count(",") >= left
            and (after.count(",") >= commas or cells[-1].endswith(f"{line}\n"))
            for line, after in itertools.pairwise(cells[-1].split("\n"))
        )

    def is_for(self, entry: Entry, row: Row) -> bool:
        return len(entry.cells) >= len(self._columns) and all(
            cell in (encode(_guarded(as_text(each))).decode() for each in row.record.readings(name))
            for name, cell in zip(self._columns, entry.cells, strict=False)
        )


OutputFormat = JsonLines | Csv


def _same_names(stored: Sequence[str], names: Sequence[str]) -> bool:
    """Earlier releases had no name for a column whose heading is a merged cell."""
    return len(stored) == len(names) and all(
        was in (name, f"{UNNAMED}{place}")
        for place, (was, name) in enumerate(zip(stored, names, strict=True), 1)
    )


def _csv_rows(lines: Iterable[bytes]) -> Iterator[tuple[bytes, list[str]]]:
    """Each row's bytes and cells, up to the first that breaks the rules of quoting."""
    written = bytearray()

    def texts() -> Iterator[str]:
        for line in lines:
            written.extend(line)
            yield line.decode("utf-8-sig", "replace")

    with suppress(csv.Error):
        for cells in filter(None, csv.reader(texts(), strict=True)):
            yield bytes(written), cells
            written.clear()


def _parsed(row: bytes) -> list[str]:
    return next(_csv_rows(io.BytesIO(row)))[1]


def _guarded(value: str) -> str:
    return "'" + value if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def _cells(values: Iterable[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(map(_guarded, values))
    return encode(line.getvalue())
